package state

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/golden"
)

func TestTheStoredResultsOfCommandsOpen(t *testing.T) {
	stored := Snapshot{auditKey("a b"): golden.Read(t, "audit.v1.json"), TriedKey + "c": golden.Read(t, "tried.v1.json")}
	require.Equal(t, Audit{1, "a b", time.Date(2026, 3, 1, 22, 30, 0, 0, time.UTC), 3}, stored.Audit("a b"))
	require.Zero(t, stored.Audit("other"))
	require.Equal(t, map[string]string{"b": "no retry can resolve it"}, stored.Tried("c"))
}
