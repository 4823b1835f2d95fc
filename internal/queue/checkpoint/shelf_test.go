package checkpoint

import (
	"bytes"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/queue/embedded"
	"github.com/invalidator/invalidator/internal/testbed/golden"
	"github.com/invalidator/invalidator/sources"
)

func TestTheShelfKeepsWhatPositionsNeed(t *testing.T) {
	store := embedded.New(t.TempDir(), nil).Checkpoints()
	shelf := Shelf{Store: store, Source: "db"}
	values := map[string][]byte{"id1": []byte("old"), "id2": bytes.Repeat([]byte("large"), maxPartBytes/4), "id3": []byte("not yet in a checkpoint")}
	for id, value := range values {
		require.NoError(t, shelf.Put(t.Context(), id, value))
		got, err := shelf.Get(t.Context(), id)
		require.NoError(t, err)
		require.True(t, bytes.Equal(value, got), id)
	}
	require.NoError(t, Save(t.Context(), store, "db", Checkpoint{Position: sources.Position{Text: "x", State: []byte(`{"schema":["id2"]}`)}}))
	state, err := store.Load(t.Context())
	require.NoError(t, err)
	require.Equal(t, golden.Read(t, "shelf.v1.json"), state["shelf.db.id1-0"])

	require.NoError(t, ClearShelf(t.Context(), store, state, "db"))
	state, err = store.Load(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"shelf.db.id2-0", "shelf.db.id2-1", "shelf.db.id3-0", "source.db"}, slices.Sorted(maps.Keys(state)))

	require.NoError(t, store.Write(t.Context(), map[string][]byte{"shelf.db.id2-1": nil}))
	got, err := shelf.Get(t.Context(), "id2")
	require.NoError(t, err)
	require.Nil(t, got, "a value that lacks a part is missing")
}
