// Package apply takes a cache's deletes from the queue and sees them through. A Pipeline makes
// each pass, and an Applier also watches the cache's nodes, and makes up for deletes that one
// has undone. It knows no database.
package apply

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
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

// An Applier is a worker's work for one cache.
type Applier struct {
	*Cache
	Options
	// pipeline is that of the present share, if there is one.
	pipeline atomic.Pointer[Pipeline]
	adopted  wait.Signal

	// nodes are those of the last probe, and probing is when the current one began.
	nodes   atomic.Pointer[[]sinks.Node]
	probing atomic.Pointer[time.Time]
	probed  wait.Signal
	// admitted is closed by letIn. Accepted says that the cache no longer keeps the worker from being ready.
	admitted chan struct{}
	letIn    func()
	accepted bool
	// doubts are those that have been logged.
	doubts []sinks.Doubt

	mu sync.Mutex
	// refused are some of the deletes that a first pass has buried for good. Their repeats need no dead letter.
	refused map[sinks.Delete]bool
}

const maxRefused = 4096

// Options are what an Applier works with.
type Options struct {
	Config      *config.Config
	Queue       queue.Queue
	Checkpoints state.Store
	DeadLetters *deadletter.Writer
	Board       *status.Board
}

// New returns an Applier. Nothing happens until Run is called.
func New(c *Cache, opts Options) *Applier {
	c.log = opts.Queue
	if !c.Kind().Unlisted {
		c.hits = newHitFinder(opts.Config, c.Name, opts.Board)
	}
	a := &Applier{
		Cache:    c,
		Options:  opts,
		adopted:  wait.NewSignal(),
		probed:   wait.NewSignal(),
		admitted: make(chan struct{}),
		refused:  map[sinks.Delete]bool{},
	}
	a.letIn = sync.OnceFunc(func() { close(a.admitted) })
	return a
}

// Run works until ctx ends. Formerly are earlier names of the cache.
func (a *Applier) Run(ctx context.Context, formerly []string) error {
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return a.watchNodes(ctx, formerly) })
	if a.TrackPatterns {
		g.Go(func() error { return a.Scanner.Track(ctx, a.Config.Patterns(a.Name), a.showTracking) })
	}
	g.Go(func() error { return wait.Every(ctx, time.Second, a.showOverdue) })
	g.Go(func() error { return a.admit(ctx) })
	g.Go(func() error {
		if err := a.AwaitAdmission(ctx); err != nil {
			return err
		}
		return a.Queue.Consume(ctx, a.Name, a.serve)
	})
	return g.Wait()
}

func (a *Applier) serve(ctx context.Context, share queue.Share) {
	a.divideRate(ctx, share)
	p := a.NewPipeline(share, a.Config.Retry, a)
	a.pipeline.Store(p)
	defer a.pipeline.Store(nil)
	a.Board.Serving(a.Name)
	p.Run(ctx)
}

// divideRate gives this worker as much of a paced cache's rate as it has of the partitions. One with none may still have to purge.
func (a *Applier) divideRate(ctx context.Context, share queue.Share) {
	paced, ok := sinks.As[sinks.Paced](a.Sink)
	if !ok {
		return
	}
	if all, err := a.Queue.Ends(ctx); err == nil && len(all) > 0 { // else it keeps the rate that it had
		paced.SetShare(float64(max(len(share.Partitions()), 1)) / float64(len(all)))
	}
}

// doubtFollowers raises their gaps when a node has served old values again, of which entries may have been made.
func (a *Applier) doubtFollowers(stored func()) {
	followers := a.Config.Followers(a.Name)
	stored = afterAll(len(followers)+1, stored)
	for _, follower := range followers {
		a.DeadLetters.RaiseForAll(follower, "", "cache "+a.Name+" came back with old keys, from which entries may have been made", stored)
	}
	stored()
}

// Progress returns how far this worker has come in a partition, unless that is not in its share.
func (a *Applier) Progress(partition int) (_ queue.Progress, own bool) {
	p := a.pipeline.Load()
	if p == nil {
		return queue.Progress{}, false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.partitions[partition]
	if t == nil {
		return queue.Progress{}, false
	}
	return t.progress(), true
}

// Adopted implements Events.
func (a *Applier) Adopted() { a.adopted.Ring() }

// Lost implements Events.
func (a *Applier) Lost(node, reason string, stored func()) {
	a.DeadLetters.RaiseForAll(a.Name, node, reason, stored)
}

// Unreadable implements Events.
func (a *Applier) Unreadable(record []byte, why error, stored func()) {
	a.Logger.Error("dead letter for a record", "error", why)
	a.DeadLetters.Add([]deadletter.Draft{{
		Subject: deadletter.Subject{Type: deadletter.Record, Cache: a.Name},
		Reason:  why.Error(),
		Record:  record,
	}}, stored)
}

// Deleted implements Events.
func (a *Applier) Deleted(first bool, r retry.Report) {
	a.Board.Deleted(a.Name, first, r)
	if r.Err != nil {
		a.Logger.Warn("waiting for the cache", "error", r.Err)
	} else if a.Logger.Enabled(context.Background(), slog.LevelDebug) {
		for _, d := range r.Batch {
			a.Logger.Debug("delete", "rule", d.Rule, "key", d.Key, "first", first)
		}
	}
}

// Bury implements Events.
func (a *Applier) Bury(first bool, dead []retry.Dead, unfinished deadletter.Missed, stored func()) {
	var all []deadletter.Draft
	indexes := map[deadletter.Subject]int{}
	buried := 0
	for _, d := range dead {
		s := deadletter.Subject{Type: deadletter.Failed, Cache: a.Name, Rule: d.Rule, Node: d.Node}
		if d.Permanent {
			s.Type = deadletter.Refused
			if a.refusedBefore(first, d.Delete) {
				continue
			}
		}
		if _, ok := indexes[s]; !ok {
			a.Logger.Error("dead letter for deletes", "rule", d.Rule, "node", d.Node, "error", d.Err)
			indexes[s] = len(all)
			all = append(all, deadletter.Draft{Subject: s, Reason: d.Err.Error()})
		}
		l := &all[indexes[s]]
		l.Deletes = append(l.Deletes, d.Delete)
		if !errors.Is(d.Err, sinks.ErrUnfitKey) {
			l.Missed = unfinished
		}
		buried++
	}
	a.Board.Cache(a.Name, func(c *status.Cache) { c.Buried += int64(buried) })
	a.DeadLetters.Add(all, stored)
}

func (a *Applier) refusedBefore(first bool, d sinks.Delete) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !first && a.refused[d] {
		return true
	}
	if len(a.refused) == maxRefused {
		clear(a.refused)
	}
	// Its texts share the memory of their page.
	d.Key = strings.Clone(d.Key)
	d.Field = strings.Clone(d.Field)
	d.Rule = strings.Clone(d.Rule)
	a.refused[d] = true
	return false
}

func (a *Applier) showTracking(tracked bool) {
	a.Board.Cache(a.Name, func(c *status.Cache) { c.Tracking = tracked })
}

func (a *Applier) showOverdue() {
	var keys, patterns time.Duration
	if p := a.pipeline.Load(); p != nil {
		keys, patterns = p.overdue()
	}
	a.Board.Cache(a.Name, func(c *status.Cache) { c.KeySeconds, c.PatternSeconds = keys.Seconds(), patterns.Seconds() })
}
