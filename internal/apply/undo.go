package apply

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/invalidator/invalidator/sinks"
)

const (
	// clockSlack allows for the clocks of the workers that appended to the log.
	clockSlack = 5 * time.Second
	// A node that has no marker is given the deletes since it started, if that is no longer ago than maxCatchUp.
	// Otherwise it is a gap, and gets those of the last unmarkedCatchUp.
	maxCatchUp      = 2 * time.Hour
	unmarkedCatchUp = time.Minute
)

// An undo is what a node lacks of one partition.
type undo struct {
	node, reason string
	// from is the offset to go back to. Gap says that even that may leave keys.
	from int64
	gap  bool
	// older says that it has gone back to data from which keys had been deleted.
	older bool
}

// A comparison holds the partitions of a pipeline against the nodes that one probe found.
type comparison struct {
	*Pipeline
	all   []sinks.Node
	links links
	// directUntil is state.Snapshot.DirectUntil, as of now.
	directUntil func(context.Context) (time.Time, error)
	// undone is told that a node may have served keys that had been deleted.
	undone func(stored func())
	// raised holds the nodes for which this comparison has stored a gap, which serves every partition.
	raised map[string]bool
}

// run makes up for what any node has undone, and then stores new markers.
// It leaves out the partitions that are given up, whose markers the next worker is already writing.
func (c comparison) run(ctx context.Context, partitions []*partitionState) error {
	partitions = slices.DeleteFunc(slices.Clone(partitions), (*partitionState).isGivenUp)
	for _, t := range partitions {
		if err := c.compare(ctx, t); err != nil {
			return err
		}
	}
	c.mark(ctx, partitions)
	return nil
}

// compare mends what each node that has changed may lack of a partition's deletes, and then remembers the nodes as they are.
func (c comparison) compare(ctx context.Context, t *partitionState) error {
	c.mu.Lock()
	known := t.nodes
	c.mu.Unlock()
	for _, node := range c.all {
		// Keys that were stale before the first sight of a cache are left to the gap of the start.
		if node.Err != nil || known.isEmpty() || node.Empty {
			continue
		}
		if known.unchanged(node) && !known.unwatched(node, c.links[node.Name].since) {
			continue
		}
		u, ok, err := c.judge(ctx, t, known, node)
		if err != nil {
			return err
		}
		if ok {
			c.mend(t, u)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t.nodes.remember(c.all)
	return nil
}

// judge works out how far a node may have gone back.
func (c comparison) judge(ctx context.Context, t *partitionState, known knownNodes, node sinks.Node) (u undo, lacks bool, err error) {
	u = undo{node: node.Name}
	m, marked := markerOf(node, known.marker)
	since := m.At
	whole := true
	switch {
	case known.unchanged(node): // it has all the logged deletes, so only a purge can have been undone
		u.from = math.MaxInt64
		u.reason = "it does not tell its process, so it may have undone a purge while no worker watched it"
	case marked:
		u.from = m.Done
		u.reason = "it answers with older data, as after a failover or a restart"
		u.older = true
	case node.Migrated && known.areAllAmong(c.all):
		return u, false, nil
	case time.Since(node.StartedEmpty) < maxCatchUp:
		since = node.StartedEmpty
		u.reason = "it holds keys from a time when it got no deletes"
		u.from, whole, err = c.share.Seek(ctx, t.partition, since.Add(-c.cache.LongestDelay()-clockSlack))
	default:
		u.gap = true
		u.reason = "it answers with keys of unknown age, and holds no marker of the worker's"
		u.from, _, err = c.share.Seek(ctx, t.partition, time.Now().Add(-unmarkedCatchUp))
	}
	if err != nil {
		return u, false, err
	}
	direct, err := c.directUntil(ctx)
	u.gap = u.gap || !whole || direct.After(since)
	return u, true, err
}

func (c comparison) mend(t *partitionState, u undo) {
	rewound := c.rewind(t, u.from, u.reason)
	if rewound {
		c.cache.Logger.Warn("repeating recent deletes", "node", u.node, "reason", u.reason)
	}
	servedDeletedKeys := u.older && rewound
	if u.gap || servedDeletedKeys {
		c.undone(c.holdSaves(t))
	}
	if u.gap && !c.raised[u.node] {
		c.raised[u.node] = true
		c.raise(t, u.node, u.reason)
	}
}

// mark leaves the markers of partitions whose gaps are not stored yet, since those are the evidence.
// Nor does it make one whose name is not saved, which the next worker would leave behind.
func (c comparison) mark(ctx context.Context, partitions []*partitionState) {
	values := map[string]string{}
	markers := map[*partitionState]marker{}
	c.mu.Lock()
	for _, t := range partitions {
		if t.unstored == 0 && t.saved.Marker == t.nodes.marker {
			markers[t] = marker{Done: t.progress().Done, At: time.Now()}
			values[t.nodes.marker] = markers[t].String()
		}
	}
	c.mu.Unlock()
	if len(values) == 0 {
		return
	}
	took := c.cache.Sink.Mark(ctx, values)
	c.mu.Lock()
	defer c.mu.Unlock()
	for t, m := range markers {
		for _, name := range took {
			t.nodes.noteMarked(name, m)
		}
	}
}
