package state

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/internal/testbed/golden"
)

func TestVersion1OfTheProgressOfRepairsAndOfTheIDIsReadAndWritten(t *testing.T) {
	stored := map[string][]byte{"repair.c": golden.Read(t, "repair.v1.json"), "deployment": golden.Read(t, "deployment.v1.json")}
	old, fresh := &testbed.Store{}, &testbed.Store{}
	require.NoError(t, old.Write(t.Context(), stored))

	progress, err := LoadRepair(t.Context(), old, "c")
	require.NoError(t, err)
	at := time.Date(2026, 3, 1, 22, 30, 0, 0, time.UTC)
	require.Equal(t, Purged{Began: at.Add(10 * time.Second), Whole: at, InDoubt: 2}, progress.Scopes["0123456789abcdef"])
	id, err := LoadDeployment(t.Context(), old)
	require.NoError(t, err)
	require.Equal(t, "shop", id)

	require.NoError(t, SaveRepair(t.Context(), fresh, "c", progress))
	require.NoError(t, SaveDeployment(t.Context(), fresh, id))
	written, _ := fresh.Load(t.Context())
	require.Equal(t, stored, written)
}
