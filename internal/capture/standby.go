package capture

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/queue/checkpoint"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

const (
	// givingWayAfter is how long a leader fails before it leaves the lead to a fit standby.
	givingWayAfter = 10 * time.Second
	// askTimeout bounds a standby's question to the database.
	askTimeout = 5 * time.Second
)

// A replica is this process's part in one source, as its leader or a standby.
type replica struct {
	*Source
	Options
	rules   []*config.Rule
	ruleSet checkpoint.RuleSet

	// fit says that it could read the source now, and proven that it once could.
	fit, proven atomic.Bool
	// failingSince is the first of the leader's failures since its last batch, or nil.
	failingSince atomic.Pointer[time.Time]
	leading      atomic.Bool
	// seen is the checkpoint as of the last look at the store.
	seen checkpoint.Checkpoint
}

func (r *replica) failed(err error) {
	leading := r.leading.Load()
	now := time.Now()
	r.failingSince.CompareAndSwap(nil, &now)
	if since := r.failingSince.Load(); !leading || since != nil && now.Sub(*since) > givingWayAfter {
		r.fit.Store(false)
	}
	r.Board.Source(r.Name, func(s *status.Source) {
		s.Error = err.Error()
		if leading {
			s.State = status.Connecting
		}
	})
}

// succeeded notes that the source could be read.
func (r *replica) succeeded() {
	r.failingSince.Store(nil)
	r.fit.Store(true)
	r.proven.Store(true)
}

// standBy keeps this replica fit to take over, and sees to it that its rules count
// meanwhile. It is ready once it has done both.
func (r *replica) standBy(ctx context.Context) error {
	r.Board.Source(r.Name, func(s *status.Source) {
		s.State, s.Problems = status.Starting, nil
		if r.proven.Load() {
			s.State = status.Standby
		}
	})
	var helpers sync.WaitGroup
	defer helpers.Wait()
	helpers.Go(func() { _ = wait.Every(ctx, 3*time.Second, func() { r.prove(ctx) }) }) // only ctx ends it
	for interval := 100 * time.Millisecond; ; {
		if err := r.follow(ctx); err != nil && ctx.Err() == nil {
			r.Logger.Warn("waiting for the checkpoint", "error", err)
		}
		if r.proven.Load() && !r.seen.Position.IsZero() {
			r.Board.Source(r.Name, func(s *status.Source) { s.State = status.Standby })
			interval = time.Second
		}
		if err := wait.For(ctx, interval); err != nil {
			return err
		}
	}
}

var errProven = errors.New("the stream works")

// prove opens a stream, which takes every right and setting that capturing does.
// While that has worked, a question is enough.
func (r *replica) prove(ctx context.Context) {
	var err error
	if r.fit.Load() {
		limited, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		_, err = r.DB.Locate(limited, sources.Target{})
	} else {
		err = r.DB.Stream(ctx, sources.Range{}, func(sources.Batch) error { return errProven })
	}
	switch {
	case err == nil, errors.Is(err, errProven):
		r.succeeded()
		r.Board.Source(r.Name, func(s *status.Source) { s.Error = "" })
	case ctx.Err() == nil:
		r.OnError(err)
	}
}

// follow looks at what the leader has stored.
func (r *replica) follow(ctx context.Context) error {
	state, saved, err := r.load(ctx)
	if err != nil || saved.Position.IsZero() {
		return err
	}
	if err := r.claim(ctx, state, saved); err != nil {
		return err
	}
	r.Board.Source(r.Name, func(s *status.Source) {
		s.Saved(saved.Position.Text, saved.AsOf, nil)
		s.RulesBehind = state.RulesBehind(r.Name, r.rules)
	})
	return nil
}

func (r *replica) load(ctx context.Context) (checkpoint.State, checkpoint.Checkpoint, error) {
	state, err := r.Checkpoints.Load(ctx)
	if err != nil {
		return nil, checkpoint.Checkpoint{}, err
	}
	saved, err := checkpoint.State(state).Checkpoint(r.Name)
	return state, saved, err
}
