package apply

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/testbed/golden"
	"github.com/invalidator/invalidator/sinks"
)

func TestVersion1OfAMarkerAndOfADigestIsReadAndWritten(t *testing.T) {
	text := string(golden.Read(t, "marker.v1.json"))
	m, ok := parseMarker(text)
	require.True(t, ok)
	require.Equal(t, marker{1, 5, time.Date(2026, 3, 1, 22, 30, 0, 0, time.UTC)}, m)
	require.Equal(t, text, m.String())
	require.Equal(t, "ungWv4", digestOf("abc"))
}

func TestANodeThatWasNoMemberForAWhileHasChanged(t *testing.T) {
	a, b := sinks.Node{Name: "a", Process: "1"}, sinks.Node{Name: "b", Process: "2"}
	n := newKnownNodes(queue.Progress{})
	n.remember([]sinks.Node{a, b})
	n.remember([]sinks.Node{a, {Name: "b", Err: errAway}})
	require.True(t, n.unchanged(b), "its deletes were dead letters")
	next := newKnownNodes(queue.Progress{Nodes: n.digests})
	require.True(t, next.unchanged(b), "for the next worker too")
	n.remember([]sinks.Node{a})
	require.False(t, n.unchanged(b))
}

var errAway = errors.New("away")
