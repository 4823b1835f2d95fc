// Package apply takes a cache's deletes from the queue and sees them through:
// engine.go makes each pass, and undone.go makes up for deletes that a node has
// undone. It knows no database.
package apply

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
)

// An Applier is the queue.Consumer of one cache.
type Applier struct {
	*Cache
	Options
	engine *Engine
	// keys and patterns are its unfinished jobs.
	keys, patterns pending

	// nodes are those of the last probe, and probing is when the current one began.
	nodes   atomic.Pointer[[]sinks.Node]
	probing atomic.Pointer[time.Time]
	// assignments counts how often the cache's work has been shared out.
	assignments atomic.Int64
	// doubts are those that have been logged.
	doubts []sinks.Doubt
}

// Options are what an Applier works with.
type Options struct {
	Retry       config.Retry
	Queue       queue.Queue
	Checkpoints state.Store
	DeadLetters *deadletter.Writer
	Board       *status.Board
	// Shared says that other replicas may take part of the cache's work.
	Shared bool
}

// New returns an Applier. Nothing happens until Consume and Finish are called.
func New(c *Cache, opts Options) *Applier {
	a := &Applier{Cache: c, Options: opts}
	a.engine = c.NewEngine(opts.Retry, a.bury, a.observe)
	full := &overflow{engine: a.engine.engines[patternLane], patience: maxStall + min(c.LongestDelay(), 5*maxStall), bury: a.bury}
	submit := &a.engine.submit
	submit[keyLane], submit[namedLane] = a.keys.track(submit[keyLane]), a.keys.track(submit[namedLane])
	submit[patternLane] = a.patterns.track(full.submit)
	c.recent = &recent{}
	c.recent.forget()
	return a
}

// Consume takes in work until ctx ends. Formerly are earlier names of the cache.
func (a *Applier) Consume(ctx context.Context, formerly []string) error {
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return a.watchNodes(ctx, formerly) })
	g.Go(func() error { return a.Queue.Consume(ctx, a.Name, a) })
	return g.Wait()
}

// Finish does that work until ctx ends, which should be later.
func (a *Applier) Finish(ctx context.Context) error {
	var g errgroup.Group
	g.Go(func() error { return a.engine.Run(ctx) })
	g.Go(func() error { return a.watchBacklog(ctx) })
	g.Go(func() error { return wait.Every(ctx, time.Second, a.showPending) })
	return g.Wait()
}

// Assigned implements queue.Consumer.
func (a *Applier) Assigned() {
	a.assignments.Add(1)
	a.recent.forget() // another replica may have done deletes that this one cannot repeat
	a.Board.Cache(a.Name, func(c *status.Cache) { c.Consuming = true })
}

// Submit implements queue.Consumer.
func (a *Applier) Submit(ctx context.Context, job retry.Job) error { return a.engine.Submit(ctx, job) }

// Lost implements queue.Consumer.
func (a *Applier) Lost(reason string, stored func()) {
	a.DeadLetters.RaiseForAll(a.Name, "", reason, stored)
}

// Unreadable implements queue.Consumer.
func (a *Applier) Unreadable(record []byte, why error, stored func()) {
	a.Logger.Error("dead letter for a record", "error", why)
	a.DeadLetters.Add([]deadletter.Draft{{Subject: deadletter.Subject{Type: deadletter.Record, Cache: a.Name}, Reason: why.Error(), Record: record}}, stored)
}

func (a *Applier) observe(r retry.Report) {
	a.Board.Deleted(a.Name, r)
	if r.Err != nil {
		a.Logger.Warn("waiting for the cache", "error", r.Err)
		return
	}
	if r.Pass == len(a.DeleteAgainAfter) { // the engine itself repeats the others
		a.recent.add(r.Batch)
	}
	if a.Logger.Enabled(context.Background(), slog.LevelDebug) {
		for _, d := range r.Batch {
			a.Logger.Debug("delete", "rule", d.Rule, "key", d.Key, "pass", r.Pass)
		}
	}
}

func (a *Applier) bury(dead []retry.Dead, stored func()) {
	var all []deadletter.Draft
	indexes := map[deadletter.Subject]int{}
	for _, d := range dead {
		s := deadletter.Subject{Type: deadletter.Failed, Cache: a.Name, Rule: d.Rule, Node: d.Node}
		if d.Permanent {
			s.Type = deadletter.Refused
		}
		if _, ok := indexes[s]; !ok {
			a.Logger.Error("dead letter for deletes", "rule", d.Rule, "node", d.Node, "error", d.Err)
			indexes[s] = len(all)
			all = append(all, deadletter.Draft{Subject: s, Reason: d.Err.Error()})
		}
		l := &all[indexes[s]]
		l.Deletes = append(l.Deletes, d.Delete)
	}
	a.Board.Cache(a.Name, func(c *status.Cache) { c.Buried += int64(len(dead)) })
	a.DeadLetters.Add(all, stored)
}

func (a *Applier) watchBacklog(ctx context.Context) error {
	return wait.Every(ctx, 3*time.Second, func() {
		if b, err := a.Queue.Backlog(ctx, a.Name); err == nil { // the consumer reports outages
			a.Board.Cache(a.Name, func(c *status.Cache) { c.Backlog, c.StalledSeconds = b.Records, a.overdue(b.Stalled) })
		}
	})
}

func (a *Applier) showPending() {
	a.Board.Cache(a.Name, func(c *status.Cache) {
		c.KeySeconds, c.PatternSeconds = a.overdue(a.keys.oldest()), a.overdue(a.patterns.oldest())
	})
}

// overdue returns by how many seconds work of some age has outlasted its last delay.
func (a *Applier) overdue(age time.Duration) float64 { return max(age-a.LongestDelay(), 0).Seconds() }
