package state

import (
	"bytes"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/internal/testbed/golden"
	"github.com/invalidator/invalidator/sources"
)

func TestTheSchemaStoreKeepsWhatPositionsNeed(t *testing.T) {
	store := &testbed.Store{}
	schemas := Schemas{Store: store, Source: "db"}
	values := map[string][]byte{"id1": []byte("old"), "id2": bytes.Repeat([]byte("large"), 1<<18), "id3": []byte("not yet in a checkpoint")}
	for id, value := range values {
		require.NoError(t, schemas.Put(t.Context(), id, value))
		got, err := schemas.Get(t.Context(), id)
		require.NoError(t, err)
		require.True(t, bytes.Equal(value, got), id)
	}
	require.NoError(t, SaveCheckpoint(t.Context(), store, "db", Checkpoint{Position: sources.Position{Text: "x", State: []byte(`{"schema":["id2"]}`)}}))
	state, err := store.Load(t.Context())
	require.NoError(t, err)
	require.Equal(t, golden.Read(t, "shelf.v1.json"), state["shelf.db.id1-0"])

	require.NoError(t, ClearSchemas(t.Context(), store, state, "db"))
	state, err = store.Load(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"shelf.db.id2-0", "shelf.db.id3-0", "source.db"}, slices.Sorted(maps.Keys(state)))
}

func TestDefinitionsThatAReleaseHasCutIntoPartsAreReadWhole(t *testing.T) {
	store := &testbed.Store{}
	schemas := Schemas{Store: store, Source: "db"}
	require.NoError(t, store.Write(t.Context(), map[string][]byte{
		"shelf.db.id2-0": []byte(`{"v":1,"parts":2,"data":"b25lIA=="}`),
		"shelf.db.id2-1": []byte(`{"v":1,"parts":2,"data":"dHdv"}`),
	}))
	got, err := schemas.Get(t.Context(), "id2")
	require.NoError(t, err)
	require.Equal(t, "one two", string(got))

	require.NoError(t, store.Write(t.Context(), map[string][]byte{"shelf.db.id2-1": nil}))
	got, err = schemas.Get(t.Context(), "id2")
	require.NoError(t, err)
	require.Nil(t, got, "a value that lacks a part is missing")
}
