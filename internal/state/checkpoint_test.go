package state

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/internal/testbed/golden"
)

func TestVersion1IsReadAndWritten(t *testing.T) {
	store, text := &testbed.Store{}, golden.Read(t, "source.v1.json")
	require.NoError(t, store.Write(t.Context(), map[string][]byte{"source.old": text}))
	c, err := LoadCheckpoint(t.Context(), store, "old")
	require.NoError(t, err)
	require.Equal(t, "binlog.000002:158", c.Position.Text)
	require.NoError(t, SaveCheckpoint(t.Context(), store, "new", c))
	all, err := store.Load(t.Context())
	require.NoError(t, err)
	require.Equal(t, map[string][]byte{"source.old": text, "source.new": text}, all)
}

func TestADamagedCheckpointIsNotAFirstStart(t *testing.T) {
	store := &testbed.Store{}
	for _, text := range []string{"", "{", `{"v":1}`, `{"v":2,"state":{}}`} {
		require.NoError(t, store.Write(t.Context(), map[string][]byte{"source.db": []byte(text)}))
		_, err := LoadCheckpoint(t.Context(), store, "db")
		require.ErrorIs(t, err, ErrUnreadable, text)
	}
}
