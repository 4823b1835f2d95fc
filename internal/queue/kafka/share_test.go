package kafka

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/testbed/golden"
)

func TestResumeNoticesLostRecords(t *testing.T) {
	for name, c := range map[string]struct {
		partition       int
		committed, next int64
		held            broker.Span
		lost            bool
	}{
		"at the first":            {0, 5, 5, broker.Span{First: 5, End: 9}, false},
		"at the end":              {0, 9, 9, broker.Span{First: 5, End: 9}, false},
		"expired":                 {0, 4, 5, broker.Span{First: 5, End: 9}, true},
		"truncated":               {0, 10, 5, broker.Span{First: 5, End: 9}, true},
		"recreated":               {0, -1, 0, broker.Span{First: 0, End: 9}, true},
		"added partition":         {7, -1, 0, broker.Span{First: 0, End: 9}, false},
		"added, and then expired": {7, -1, 5, broker.Span{First: 5, End: 9}, true},
	} {
		p, lost := resume(c.partition, readProgress(c.committed, "").Progress, c.held)
		require.Equal(t, []any{c.next, c.next, c.lost}, []any{p.Done, p.First, lost != ""}, name)
	}
}

func TestVersion1OfProgressCountsOnlyBesideItsOwnOffset(t *testing.T) {
	metadata := string(golden.Read(t, "progress.v1.json"))
	require.Equal(t, queue.Progress{Done: 5, First: 8, Marker: "invalidator:a", Nodes: []string{"b"}}, readProgress(5, metadata).Progress)
	require.Equal(t, queue.Progress{Done: 2, First: 2}, readProgress(2, metadata).Progress)
}

func TestVersion1OfProgressMayNameItsLastRecord(t *testing.T) {
	stored := readProgress(5, string(golden.Read(t, "progress-sealed.v1.json")))
	require.Equal(t, seal{Offset: 7, Time: 1700000000000, Sum: 99, Epoch: 2}, stored.Last)
}
