package worker

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/invalidator/invalidator/internal/letters"
	"github.com/invalidator/invalidator/internal/pause"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
)

// An applier is the queue.Consumer of one cache.
type applier struct {
	w *Worker
	*system.Cache
	logger *slog.Logger
	engine *system.Engine
	recent recent

	// nodes are those of the last probe, and probing is when the current one began.
	nodes   atomic.Pointer[[]sinks.Node]
	probing atomic.Pointer[time.Time]
}

func newApplier(w *Worker, c *system.Cache) *applier {
	a := &applier{w: w, Cache: c, logger: w.Logger.With("cache", c.Name)}
	a.engine = w.NewEngine(c, a.bury, a.observe)
	a.recent.forget()
	return a
}

func (a *applier) Assigned() {
	a.recent.forget() // another replica may have done deletes that this one cannot repeat
	a.w.Board.Cache(a.Name, func(c *status.Cache) { c.Consuming = true })
}

func (a *applier) Submit(ctx context.Context, job retry.Job) error { return a.engine.Submit(ctx, job) }

func (a *applier) Lost(reason string, stored func()) { a.w.raiseForAll(a.Name, "", reason, stored) }

func (a *applier) Unreadable(record []byte, why error, stored func()) {
	a.logger.Error("dead letter for a record", "error", why)
	a.w.store([]letters.Draft{{Subject: letters.Subject{Type: letters.Record, Cache: a.Name}, Reason: why.Error(), Record: record}}, stored)
}

func (a *applier) observe(r retry.Report) {
	a.w.Board.Deleted(a.Name, r)
	if r.Err != nil {
		a.logger.Warn("waiting for the cache", "error", r.Err)
		return
	}
	if r.Pass == len(a.DeleteAgainAfter) { // the engine itself repeats the others
		a.recent.add(r.Batch)
	}
	if a.logger.Enabled(context.Background(), slog.LevelDebug) {
		for _, d := range r.Batch {
			a.logger.Debug("delete", "rule", d.Rule, "key", d.Key, "pass", r.Pass)
		}
	}
}

func (a *applier) bury(dead []retry.Dead, stored func()) {
	var all []letters.Draft
	indexes := map[letters.Subject]int{}
	for _, d := range dead {
		s := letters.Subject{Type: letters.Failed, Cache: a.Name, Rule: d.Rule, Node: d.Node}
		if d.Permanent {
			s.Type = letters.Refused
		}
		if _, ok := indexes[s]; !ok {
			a.logger.Error("dead letter for deletes", "rule", d.Rule, "node", d.Node, "error", d.Err)
			indexes[s] = len(all)
			all = append(all, letters.Draft{Subject: s, Reason: d.Err.Error()})
		}
		l := &all[indexes[s]]
		l.Deletes = append(l.Deletes, d.Delete)
	}
	a.w.Board.Cache(a.Name, func(c *status.Cache) { c.Buried += int64(len(dead)) })
	a.w.store(all, stored)
}

func (a *applier) watchBacklog(ctx context.Context) error {
	return pause.Until(ctx, 3*time.Second, func() (bool, error) {
		if n, err := a.w.Queue.Backlog(ctx, a.Name); err == nil { // the consumer reports outages
			a.w.Board.Cache(a.Name, func(c *status.Cache) { c.Backlog = n })
		}
		return false, nil
	})
}
