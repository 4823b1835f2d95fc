package capture

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/invalidator/invalidator/internal/queue/checkpoint"
	"github.com/invalidator/invalidator/internal/queue/inherit"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

// idleSave is how often a position that has not moved is saved, for its time.
const idleSave = 10 * time.Second

// A leader is one term of this replica as the one that reads a source.
type leader struct {
	*flow
	inspector *inspector

	saving *semaphore.Weighted // a mutex whose wait can be cancelled
	saved  checkpoint.Checkpoint
	// stored is saved, for other goroutines.
	stored atomic.Pointer[checkpoint.Checkpoint]
}

// A rememberer is a source that can lose changes after they were read, and can
// note in a position how far that was.
type rememberer interface {
	Remember(p, read sources.Position) sources.Position
}

func (r *replica) lead(ctx context.Context) error {
	r.leading.Store(true)
	defer r.leading.Store(false)
	r.failingSince.Store(nil)
	saved, err := r.takeOver(ctx)
	if err != nil {
		return err
	}
	from := saved
	from.Rules = r.ruleSet.ID()
	if saved.Position.IsZero() {
		from.AsOf = time.Now()
		r.Logger.Info("first start: beginning at the present; keys that are stale already stay so")
	} else {
		r.Logger.Info("resuming", "position", saved.Position.Text)
	}
	r.Board.Source(r.Name, func(s *status.Source) {
		s.State = status.Connecting
		s.Saved(saved.Position.Text, saved.AsOf, nil)
		s.ReadUpTo(cmp.Or(saved.AsOf, time.Now()), false)
	})
	l := &leader{flow: r.newFlow(from), inspector: newInspector(r), saving: semaphore.NewWeighted(1), saved: saved}
	l.saved.AsOf = cmp.Or(saved.AsOf, time.Now())
	l.stored.Store(new(l.saved))
	return l.serve(ctx)
}

// takeOver returns the checkpoint, once it is stored which rules this term has and lacks.
func (r *replica) takeOver(ctx context.Context) (saved checkpoint.Checkpoint, err error) {
	report := func(err error) {
		r.Logger.Warn("waiting for the checkpoint", "error", err)
		r.Board.Source(r.Name, func(s *status.Source) { s.Error = "the checkpoint cannot be saved, or read: " + err.Error() })
	}
	err = wait.Retry(ctx, report, func() (err error) {
		var state checkpoint.State
		state, saved, err = r.load(ctx)
		if errors.Is(err, checkpoint.ErrUnreadable) {
			return wait.Final(err)
		}
		if err == nil && saved.Position.IsZero() {
			state, saved, err = r.inherit(ctx, state)
		}
		if err != nil {
			return err
		}
		return r.declare(ctx, state, saved)
	})
	return saved, err
}

// inherit carries on from the checkpoint of a source that this one may have been.
func (r *replica) inherit(ctx context.Context, state checkpoint.State) (checkpoint.State, checkpoint.Checkpoint, error) {
	found, err := inherit.Source(ctx, r.Checkpoints, state, r.Config, r.Name, r.DB)
	if errors.Is(err, inherit.ErrUnfit) {
		gaps := lostHistory(r.Map.NewMapper(), err.Error())
		err = wait.Callback(ctx, func(stored func()) { r.DeadLetters.Raise(gaps, "", stored) })
	}
	if err != nil || found.Position.IsZero() {
		return state, found, err
	}
	r.Logger.Info("carrying on from a source that is no longer configured", "formerly", found.Formerly)
	return r.load(ctx)
}

func (l *leader) serve(ctx context.Context) error {
	// What has been read is seen through even after ctx ends.
	finishing, finished := wait.Linger(ctx, l.Config.ShutdownTimeout)
	serving, stop := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() { l.keepSaving(finishing) })
	helpers.Go(func() { l.inspector.run(serving) })
	helpers.Go(func() { l.keepCatchingUp(serving) })
	helpers.Go(func() { l.keepShowingWaits(finishing) })
	helpers.Go(func() { l.keepMeasuringRetention(serving) })
	if l.Observer != nil {
		helpers.Go(func() { l.Observer.Run(serving) })
	}

	err := l.run(ctx, finishing, sources.Position{}, l.take)
	stop()
	finished()
	helpers.Wait()
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	l.save(last)
	l.seen = l.saved
	return err
}

func (l *leader) take(ctx context.Context, b sources.Batch) error {
	l.succeeded()
	l.inspector.note(ctx, b)
	first := l.latest.Position.IsZero()
	if err := l.handle(ctx, b); err != nil {
		return err
	}
	if l.Observer != nil {
		l.Observer.Offer(b.Changes)
	}
	if first {
		l.save(ctx)
	}
	l.Board.Source(l.Name, func(s *status.Source) {
		s.State, s.Error = status.Streaming, ""
		s.Changes += int64(len(b.Changes))
		s.ReadUpTo(b.AsOf, b.CaughtUp)
	})
	return nil
}

func (l *leader) keepSaving(ctx context.Context) {
	for wait.For(ctx, time.Second) == nil {
		l.save(ctx)
	}
}

// save stores the safe position if it has moved, and now and then for its time.
func (l *leader) save(ctx context.Context) {
	if l.saving.Acquire(ctx, 1) != nil {
		return
	}
	defer l.saving.Release(1)
	next := l.next()
	unchanged := bytes.Equal(next.Position.State, l.saved.Position.State) && next.Rules == l.saved.Rules
	if next.Position.IsZero() || unchanged && next.AsOf.Sub(l.saved.AsOf) < idleSave {
		return
	}
	err := checkpoint.Save(ctx, l.Checkpoints, l.Name, next)
	switch {
	case errors.Is(err, context.Canceled):
		return
	case err != nil:
		l.Logger.Error("cannot save the checkpoint; a restart would repeat deletes", "error", err)
	default:
		l.saved = next
		l.stored.Store(&next)
	}
	l.Board.Source(l.Name, func(s *status.Source) { s.Saved(l.saved.Position.Text, l.saved.AsOf, err) })
}

// next returns the checkpoint that could be saved now.
func (l *leader) next() checkpoint.Checkpoint {
	next := l.saved
	if safe := l.safe.Safe(); safe != nil {
		next = *safe
	}
	source, remembers := l.DB.(rememberer)
	if read := l.read.Safe(); remembers && read != nil && !next.Position.IsZero() {
		next.Position = source.Remember(next.Position, *read)
	}
	return next
}
