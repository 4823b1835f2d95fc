// Package worker joins the parts: capture.go takes each source's changes to the
// queue, apply.go takes each cache's deletes from it, and janitor.go resolves the
// dead letters that need no operator.
package worker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/letters"
	"github.com/invalidator/invalidator/internal/pause"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/system"
)

// A Role is which half of the work a replica does.
type Role string

// The roles.
const (
	All     Role = "all"
	Capture Role = "capture"
	Apply   Role = "apply"
)

// A Worker is one replica.
type Worker struct {
	*system.System
	Board *status.Board

	ledger   *letters.Ledger
	sources  []*system.Source
	appliers []*applier
	// open is the dead letters of a moment ago.
	open atomic.Pointer[[]*letters.Letter]
}

// New returns a Worker. Nothing happens until Run is called.
func New(sys *system.System, role Role, version string) *Worker {
	w := &Worker{System: sys}
	w.ledger = letters.NewLedger(sys.Letters, sys.Logger, func(s letters.Subject) { w.noteGap(s.Rule, s.Kind, "dead letters passed their cap") })
	w.open.Store(&[]*letters.Letter{})
	s := status.Status{Name: sys.Config.Name, Version: version, Queue: "embedded", Role: string(role)}
	if sys.Config.Kafka != nil {
		s.Queue = "kafka"
	}
	if role != Apply {
		for _, source := range sys.Sources {
			w.sources = append(w.sources, source)
			s.Sources = append(s.Sources, status.Source{Name: source.Name, Type: source.Type, State: status.Starting})
		}
	}
	if role != Capture {
		for _, c := range sys.Caches {
			w.appliers = append(w.appliers, newApplier(w, c))
			s.Caches = append(s.Caches, status.Cache{Name: c.Name, Type: c.Type, Nodes: []status.Node{}})
		}
	}
	for _, r := range sys.Config.Rules {
		s.Rules = append(s.Rules, status.NewRule(r.Name, r.Cache))
	}
	w.Board = status.NewBoard(s, sys.Redact)
	return w
}

// Run works until ctx ends or something fails that waiting cannot mend. Then
// it finishes what is due, within the shutdown timeout.
func (w *Worker) Run(ctx context.Context) error {
	lost, err := w.Queue.Open(ctx)
	if err != nil {
		return unlessCancelled(err)
	}
	// The front takes in work and stops first. The back finishes that work.
	front, ctx := errgroup.WithContext(ctx)
	finishing, finished := pause.Linger(ctx, w.Config.ShutdownTimeout)
	var back sync.WaitGroup
	defer back.Wait()
	defer finished()
	for _, run := range []func(context.Context) error{w.Queue.Run, w.ledger.Run, w.watchLetters} {
		back.Go(func() { _ = run(finishing) }) // only its context ends each
	}
	if lost {
		if err := await(ctx, func(stored func()) { w.raiseForAll("", "", "the checkpoints in Kafka are gone", stored) }); err != nil {
			return unlessCancelled(err)
		}
	}

	for _, a := range w.appliers {
		back.Go(func() { _ = a.engine.Run(finishing) })
		back.Go(func() { _ = a.watchBacklog(finishing) })
		front.Go(func() error { return a.watchNodes(ctx) })
		front.Go(func() error { return w.Queue.Consume(ctx, a.Name, a) })
	}
	if len(w.appliers) > 0 {
		front.Go(func() error { return w.Queue.Lead(ctx, "repair", w.repair, func() {}) })
	}
	for _, source := range w.sources {
		front.Go(func() error { return w.lead(ctx, source) })
	}
	return unlessCancelled(front.Wait())
}

func unlessCancelled(err error) error {
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// await starts something that calls back when it is done, and waits for that.
func await(ctx context.Context, start func(done func())) error {
	done := make(chan struct{})
	start(func() { close(done) })
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// stuckAfter is far longer than any call to a cache may take.
const stuckAfter = 2 * time.Minute

// Stuck returns an error if a restart might help. An outage of a server is no
// such case: every call to one ends by itself.
func (w *Worker) Stuck() error {
	for _, a := range w.appliers {
		if since := a.probing.Load(); since != nil && time.Since(*since) > stuckAfter {
			return errors.New("a call to cache " + a.Name + " does not return")
		}
	}
	w.Board.Snapshot() // never returns if the worker has deadlocked on it
	return nil
}
