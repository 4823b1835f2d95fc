package worker

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/invalidator/invalidator/internal/checkpoint"
	"github.com/invalidator/invalidator/internal/pause"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
)

// watchNodes probes the cache, and makes up for deletes that a node has undone.
func (a *applier) watchNodes(ctx context.Context) error {
	var saved []byte
	store := a.w.Queue.Checkpoints()
	report := func(err error) { a.logger.Warn("waiting for the checkpoints", "error", err) }
	if err := pause.Persist(ctx, report, func() (err error) { saved, err = checkpoint.LoadMemo(ctx, store, a.Name); return err }); err != nil {
		return err
	}
	var mending sync.WaitGroup
	defer mending.Wait()
	var unmended atomic.Int32
	first := saved
	return pause.Until(ctx, time.Second, func() (bool, error) {
		health := a.probe(ctx, first)
		for _, lapse := range health.Lapses {
			// Mending may wait for a node that only the next probe can find well.
			unmended.Add(1)
			mending.Go(func() {
				if a.mend(ctx, lapse) == nil {
					unmended.Add(-1)
				}
			})
		}
		// Until the memo is saved, the next process notices the same lapses.
		if health.Memo != nil && !bytes.Equal(health.Memo, saved) && unmended.Load() == 0 {
			limited, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			if checkpoint.SaveMemo(limited, store, a.Name, health.Memo) == nil {
				saved = health.Memo
			}
		}
		return false, nil
	})
}

func (a *applier) probe(ctx context.Context, memo []byte) sinks.Health {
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
			a.logger.Warn("a node of the cache is away", "node", n.Name, "error", n.Err)
			nodes[i].Error = a.w.Redact(n.Err.Error())
		}
	}
	a.w.Board.Cache(a.Name, func(c *status.Cache) { c.Nodes = nodes })
	return health
}

// answers reports whether a node, or with no name every node, is not known to be away.
func (a *applier) answers(node string) bool {
	nodes := a.nodes.Load()
	return nodes != nil && !slices.ContainsFunc(*nodes, func(n sinks.Node) bool { return n.Err != nil && (node == "" || node == n.Name) })
}

// mend repeats the deletes since a lapse if it has them all, and else raises a gap.
func (a *applier) mend(ctx context.Context, lapse sinks.Lapse) error {
	pages, whole := a.recent.since(lapse.Since)
	a.logger.Warn("repeating recent deletes", "node", lapse.Node, "reason", lapse.Reason)
	if !whole {
		if err := await(ctx, func(stored func()) { a.w.raiseForAll(a.Name, lapse.Node, lapse.Reason, stored) }); err != nil {
			return err
		}
	}
	var left atomic.Int32
	for _, p := range pages {
		left.Add(1)
		if err := a.Submit(ctx, retry.Job{Deletes: p.Unpack(nil), Done: func() { left.Add(-1) }}); err != nil {
			return err
		}
	}
	return pause.Until(ctx, 100*time.Millisecond, func() (bool, error) { return left.Load() == 0, nil })
}
