package state

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/internal/testbed/golden"
)

func TestEachVersionOfACachesRecordIsRead(t *testing.T) {
	for file, listed := range map[string][]string{
		"cache.v1.redis.json": {"aaaa"}, "cache.v1.replication.json": {"aaaa", "aaaa 1111"}, "cache.v1.memcached.json": {"127.0.0.1:11211"}, "cache.v2.json": nil,
	} {
		stored := Snapshot{"cache.old": golden.Read(t, file)}
		require.Equal(t, listed, stored.ListedNodes("new", "old"), file)
		require.Equal(t, listed == nil, stored.Applied("old"), file)
	}
	store := &testbed.Store{}
	require.NoError(t, SaveApplied(t.Context(), store, "c"))
	written, _ := store.Get(t.Context(), "cache.c")
	require.Equal(t, golden.Read(t, "cache.v2.json"), written)
}

func TestVersion1OfHealingIsReadAndWrittenAndKeepsTheLatest(t *testing.T) {
	text, store := golden.Read(t, "healing.v1.json"), &testbed.Store{}
	h := Snapshot{"healing.c": text}.Healing("c")
	require.NoError(t, SaveHealing(t.Context(), store, "c", h))
	written, _ := store.Get(t.Context(), "healing.c")
	require.Equal(t, string(text), string(written))
	for n := range 2 * keptHealed {
		h.Add(Healed{Keys: n})
	}
	require.Len(t, h.Healed, keptHealed)
	require.Equal(t, 2*keptHealed-1, h.Healed[0].Keys)
}

func TestTheSettingsThatReachedACacheKeepTheirForm(t *testing.T) {
	stored, err := os.ReadFile("testdata/reached-v1.json")
	require.NoError(t, err)
	require.Equal(t, []string{"0a1b2c3d4e5f", "f5e4d3c2b1a0"}, Snapshot{ReachedKey + "c": stored}.Reached("c"))
}
