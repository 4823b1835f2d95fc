// Package worker is one worker: it starts capture, apply and repair,
// and stops them in an order that loses nothing.
package worker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/barrier"
	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/repair"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/tools/audit"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A Role is which half of the work a worker does.
type Role string

// The roles.
const (
	All     Role = "all"
	Capture Role = "capture"
	Apply   Role = "apply"
)

// A Worker is one worker.
type Worker struct {
	*system.System
	Board *status.Board

	role     Role
	writer   *deadletter.Writer
	repairer *repair.Repairer
	appliers []*apply.Applier
	parts    parts
	exchange *barrier.Exchange
	barrier  *barrier.Barrier
	// stopped is closed when Run has returned.
	stopped chan struct{}
	letters atomic.Pointer[letters]
	// watcher is that of the checkpoints. The dead letters are read with them.
	watcher *state.Watcher
	// announced says that the worker has been ready, and has reported that.
	announced atomic.Bool
}

// New returns a Worker. Nothing happens until Run is called.
func New(sys *system.System, role Role, version string) *Worker {
	w := &Worker{System: sys, role: role, repairer: sys.Repairer(), watcher: state.NewWatcher(sys.Checkpoints), stopped: make(chan struct{})}
	w.Board = status.NewBoard(w.firstStatus(version), sys.Config)
	w.writer = deadletter.NewWriter(sys.DeadLetters, sys.Checkpoints, sys.Config, sys.Logger, monitor{w.Board, w.watcher})
	w.letters.Store(&letters{})
	for _, c := range w.applied() {
		w.appliers = append(w.appliers, apply.New(c, apply.Options{
			Config:      sys.Config,
			Queue:       sys.Queue,
			Checkpoints: sys.Checkpoints,
			DeadLetters: w.writer,
			Board:       w.Board,
		}))
	}
	w.setUpBarrier()
	return w
}

func (w *Worker) setUpBarrier() {
	w.parts = parts{leaders: map[string]*capture.Leader{}, appliers: map[string]*apply.Applier{}}
	w.exchange = barrier.NewExchange(w.parts, w.Backend)
	w.barrier = w.Barrier(w.exchange)
	for _, source := range w.captured() {
		w.parts.leaders[source.Name] = &capture.Leader{DB: source.DB, Queue: w.Queue}
	}
	for _, a := range w.appliers {
		w.parts.appliers[a.Name] = a
		if a.After != "" {
			a.Order = w.barrier.Follower(a.Name)
		}
	}
}

// captured returns the sources of w's role.
func (w *Worker) captured() []*capture.Source {
	if w.role == Apply {
		return nil
	}
	return w.Sources
}

// applied returns the caches of w's role.
func (w *Worker) applied() []*apply.Cache {
	if w.role == Capture {
		return nil
	}
	return w.Caches
}

func (w *Worker) captureOptions(source *capture.Source) capture.Options {
	sinksByName := map[string]sinks.Sink{}
	for _, c := range w.Caches {
		sinksByName[c.Name] = c.Sink
	}
	return capture.Options{
		Queue:       w.Queue,
		Election:    w.Backend.Election(),
		Checkpoints: w.Checkpoints,
		DeadLetters: w.writer,
		Board:       w.Board,
		Logger:      w.Logger,
		Watcher:     w.watcher,
		Config:      w.Config,
		Sinks:       sinksByName,
		Leader:      w.parts.leaders[source.Name],
		Observer:    audit.NewSampler(w.System, source, w.Board),
	}
}

// Run works until ctx ends or something fails that waiting cannot mend. Then
// it stores what it has read, within the shutdown timeout, and leaves the rest to the next worker.
func (w *Worker) Run(ctx context.Context) error {
	defer close(w.stopped)
	// The front takes in work and stops first. The back finishes that work.
	front, ctx := errgroup.WithContext(ctx)
	finishing, finished := wait.Linger(ctx, w.Config.ShutdownTimeout)
	var back sync.WaitGroup
	defer back.Wait()
	defer finished()
	for _, run := range []func(context.Context) error{w.Queue.Run, w.writer.Run, w.watchStores} {
		back.Go(func() { _ = run(finishing) }) // only its context ends each
	}
	for _, source := range w.captured() { // also while the queue is away
		if holder, holds := source.DB.(sources.Holder); holds {
			back.Go(func() { holder.KeepLimiting(finishing) })
		}
	}
	formerly, err := w.start(ctx)
	if err != nil {
		return unlessCancelled(err)
	}

	back.Go(func() { w.keepReporting(finishing) })
	back.Go(func() { w.awaitStop(ctx) })

	front.Go(func() error { return w.watchIdentity(ctx) })
	front.Go(func() error { return w.exchange.Run(ctx) })
	for _, c := range w.Caches {
		front.Go(func() error { return w.watchBacklog(ctx, c) })
	}
	for _, a := range w.appliers {
		w.Board.Cache(a.Name, func(c *status.Cache) { c.Formerly = formerly[a.Name] })
		front.Go(func() error { return a.Run(ctx, formerly[a.Name]) })
		if a.Type == config.Redis { // Memcached lists only all of its keys
			front.Go(func() error { return w.sampleCoverage(ctx, a.Cache) })
		}
	}
	if len(w.appliers) > 0 {
		front.Go(func() error { return w.repair(ctx) })
	}
	for _, source := range w.captured() {
		front.Go(func() error { return capture.Run(ctx, source, w.captureOptions(source)) })
	}
	return unlessCancelled(front.Wait())
}

// Await is barrier.Barrier's. It gives up when the worker stops, so that the caller can ask the next.
func (w *Worker) Await(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- w.barrier.Await(ctx) }()
	select {
	case err := <-result:
		return err
	case <-w.stopped:
		return status.ErrStopped
	}
}

// ExpectSuccessor says that another worker starts as soon as Run has returned.
func (w *Worker) ExpectSuccessor() {
	if backend, ok := w.Backend.(queue.Handover); ok {
		backend.ExpectSuccessor()
	}
}

// awaitStop shows a stop once it is known which workers are left.
func (w *Worker) awaitStop(ctx context.Context) {
	_ = wait.Closed(ctx, ctx.Done())
	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), 500*time.Millisecond)
	defer cancel()
	w.readStores(limited)
	w.Board.Stopping()
}

func (w *Worker) repair(ctx context.Context) error {
	for _, a := range w.appliers { // the leader of the repairs must reach every cache
		if err := a.AwaitAdmission(ctx); err != nil {
			return err
		}
	}
	open := func() []*deadletter.Letter { return w.letters.Load().open }
	return w.repairer.Unattended(ctx, repair.Worker{Appliers: w.appliers, Election: w.Backend.Election(), Writer: w.writer, Open: open})
}

// Move is capture.Move, for a Worker that does not run.
func (w *Worker) Move(ctx context.Context, source *capture.Source, to sources.Target) (capture.Moved, error) {
	return capture.Move(ctx, source, to, w.captureOptions(source))
}

func unlessCancelled(err error) error {
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}
