package apply

import (
	"context"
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

func TestAServerThatHasNeitherAProcessNorAMarkerIsNotSavedAsKnown(t *testing.T) {
	n := newKnownNodes(queue.Progress{})
	n.remember([]sinks.Node{{Name: "a", Markers: map[string]string{}}})
	require.Empty(t, n.digests)
	n.remember([]sinks.Node{{Name: "a", Err: errAway}})
	require.Empty(t, n.digests, "a probe that fails tells nothing new")
	n.remember([]sinks.Node{markedNode(n, "", marker{At: time.Now()})})
	require.Equal(t, []string{digestOf("a")}, n.digests)
}

// markedNode is a server that holds one marker of a partition.
func markedNode(n knownNodes, process string, m marker) sinks.Node {
	return sinks.Node{Name: "a", Process: process, Markers: map[string]string{n.marker: m.String()}}
}

func TestAMarkerFromAWorkerThatLagsIsNoSignOfOlderData(t *testing.T) {
	now := time.Now()
	own := marker{Done: 9, At: now}
	n := newKnownNodes(queue.Progress{})
	n.remember([]sinks.Node{markedNode(n, "1", own)})
	n.noteMarked("a", own)

	lagging := marker{Done: 5, At: now.Add(time.Second)}
	require.True(t, n.unchanged(markedNode(n, "1", lagging)), "a worker that was frozen has stored it since")
	require.False(t, n.unchanged(markedNode(n, "2", lagging)), "another process may have lost what came after")
	earlier := marker{Done: 5, At: now.Add(-time.Second)}
	require.False(t, n.unchanged(markedNode(n, "1", earlier)))
}

func TestAPartitionThatIsGivenUpLeavesItsMarkerToTheNextWorker(t *testing.T) {
	own := marker{Done: 9, At: time.Now()}
	ctx, giveUp := context.WithCancel(t.Context())
	partition := newPartitionState(ctx, 0, queue.Progress{})
	partition.nodes.remember([]sinks.Node{markedNode(partition.nodes, "1", own)})
	partition.nodes.noteMarked("a", own)

	errJudged := errors.New("the node was judged")
	c := comparison{
		Pipeline:    &Pipeline{},
		all:         []sinks.Node{markedNode(partition.nodes, "1", marker{Done: 5, At: own.At.Add(-time.Millisecond)})},
		directUntil: func(context.Context) (time.Time, error) { return time.Time{}, errJudged },
	}
	require.ErrorIs(t, c.run(t.Context(), []*partitionState{partition}), errJudged)
	giveUp()
	require.NoError(t, c.run(t.Context(), []*partitionState{partition}))
}

func TestAPurgeSinceTheMarkerIsInDoubtIfNothingElseIdentifiesTheServer(t *testing.T) {
	marked := time.Now().Add(-time.Minute)
	before, after := marked.Add(-time.Second), marked.Add(time.Second)
	for name, tc := range map[string]struct {
		process           string
		connected, purged time.Time
		gaps              int
	}{
		"a purge after the marker":  {"", after, after, 1},
		"a purge before the marker": {"", after, before, 0},
		"the same process":          {"1", after, after, 0},
		"an unbroken connection":    {"", before, after, 0},
	} {
		t.Run(name, func(t *testing.T) {
			saved := queue.Progress{Done: 5, First: 9, Marker: "m"}
			node := markedNode(newKnownNodes(saved), tc.process, marker{Done: 5, At: marked})
			saved.Nodes = []string{digestOfNode(node)}
			partition := newPartitionState(t.Context(), 0, saved)
			var events gapCounter
			c := comparison{
				Pipeline:    &Pipeline{on: &events},
				all:         []sinks.Node{node},
				links:       links{"a": {since: tc.connected}},
				directUntil: func(context.Context) (time.Time, error) { return tc.purged, nil },
				undone:      func(stored func()) { stored() },
			}
			for range 2 { // only the first sight is in doubt
				c.raised = map[string]bool{}
				require.NoError(t, c.compare(t.Context(), partition))
			}
			require.Equal(t, tc.gaps, events.gaps)
			require.Empty(t, partition.pending, "it has all the logged deletes")
		})
	}
}

type gapCounter struct {
	Events
	gaps int
}

func (c *gapCounter) Lost(_, _ string, stored func()) {
	c.gaps++
	stored()
}

var errAway = errors.New("away")
