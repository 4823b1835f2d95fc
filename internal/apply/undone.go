package apply

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
)

// probation is how long after a lapse the other replicas are given to notice it and repeat
// their own deletes, or else to be missed by their group.
const probation = 30 * time.Second

// watchNodes probes the cache, and makes up for deletes that a node has undone.
func (a *Applier) watchNodes(ctx context.Context, formerly []string) error {
	stored, err := a.loadState(ctx)
	if err != nil {
		return err
	}
	first := stored.Identities(append([]string{a.Name}, formerly...)...)
	saved := stored.Identities(a.Name)
	var redoing sync.WaitGroup
	defer redoing.Wait()
	var undone atomic.Int32
	return wait.Every(ctx, time.Second, func() {
		health := a.probe(ctx, first)
		for _, lapse := range health.Undos {
			// Repeating may wait for a node that only the next probe can find well.
			undone.Add(1)
			redoing.Go(func() {
				if a.redo(ctx, lapse) == nil {
					undone.Add(-1)
				}
			})
		}
		// Until the memo is saved, the next process notices the same lapses.
		if health.Identities != nil && !bytes.Equal(health.Identities, saved) && undone.Load() == 0 {
			limited, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			if state.SaveIdentities(limited, a.Checkpoints, a.Name, health.Identities) == nil {
				saved = health.Identities
			}
		}
	})
}

func (a *Applier) loadState(ctx context.Context) (stored state.Snapshot, err error) {
	report := func(err error) { a.Logger.Warn("waiting for the checkpoints", "error", err) }
	err = wait.Retry(ctx, report, func() (err error) {
		stored, err = a.Checkpoints.Load(ctx)
		return err
	})
	return stored, err
}

func (a *Applier) probe(ctx context.Context, memo []byte) sinks.Health {
	a.probing.Store(new(time.Now()))
	health := a.Sink.Probe(ctx, memo)
	a.probing.Store(nil)
	if ctx.Err() != nil {
		return sinks.Health{}
	}
	a.nodes.Store(&health.Nodes)
	nodes := make([]status.Node, len(health.Nodes))
	for i, n := range health.Nodes {
		nodes[i].Name = n.Name
		if n.Err != nil {
			a.Logger.Warn("a node of the cache is away", "node", n.Name, "error", n.Err)
			nodes[i].Error = n.Err.Error()
		}
	}
	for _, doubt := range health.Doubts {
		if !slices.Contains(a.doubts, doubt) {
			a.doubts = append(a.doubts, doubt)
			a.Logger.Warn(doubt.What, "remedy", doubt.Remedy)
		}
	}
	a.Board.Nodes(a.Name, nodes)
	return health
}

// Answers reports whether a node, or with no name every node, is not known to be away.
func (a *Applier) Answers(node string) bool {
	nodes := a.nodes.Load()
	return nodes != nil && !slices.ContainsFunc(*nodes, func(n sinks.Node) bool { return n.Err != nil && (node == "" || node == n.Name) })
}

// redo repeats the deletes since a lapse, and raises a gap unless it has them all.
func (a *Applier) redo(ctx context.Context, lapse sinks.Undo) error {
	assignments := a.assignments.Load()
	pages, whole := a.recent.since(lapse.Since)
	a.Logger.Warn("repeating recent deletes", "node", lapse.Node, "reason", lapse.Reason)
	var left atomic.Int32
	for _, p := range pages {
		left.Add(1)
		if err := a.Submit(ctx, retry.Job{Deletes: p.Unpack(nil), Done: func() { left.Add(-1) }}); err != nil {
			return err
		}
	}
	stored, err := a.loadState(ctx)
	whole = whole && lapse.Since.After(stored.DirectUntil(a.Name))
	if err == nil && whole && a.Shared {
		whole, err = a.noneLeaves(ctx, assignments)
	}
	if err == nil && !whole {
		err = wait.Callback(ctx, func(stored func()) { a.DeadLetters.RaiseForAll(a.Name, lapse.Node, lapse.Reason, stored) })
	}
	if err != nil {
		return err
	}
	return wait.Until(ctx, 100*time.Millisecond, func() (bool, error) { return left.Load() == 0, nil })
}

// noneLeaves reports whether the work stays shared out as it was for the probation. A
// replica that leaves before it has noticed a lapse takes its recent deletes with it.
func (a *Applier) noneLeaves(ctx context.Context, assignments int64) (stayed bool, err error) {
	started := time.Now()
	err = wait.Until(ctx, 100*time.Millisecond, func() (bool, error) {
		stayed = a.assignments.Load() == assignments
		return !stayed || time.Since(started) > probation, nil
	})
	return stayed, err
}

// Stuck reports whether a call to the cache has taken far longer than any may.
func (a *Applier) Stuck() bool {
	since := a.probing.Load()
	return since != nil && time.Since(*since) > 2*time.Minute
}
