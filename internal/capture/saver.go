package capture

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
)

// idleSave is how often a position that has not moved is saved, for its time.
const idleSave = 10 * time.Second

// A saver stores the checkpoint of a leader's flow.
type saver struct {
	source string
	store  state.Store
	flow   *Flow
	show   func(func(*status.Source))
	logger *slog.Logger
	// leavesTrail says that the source cannot go back, so that a replay must find its deletes in their log.
	leavesTrail bool

	saving *semaphore.Weighted // a mutex whose wait can be cancelled
	saved  atomic.Pointer[state.Checkpoint]
}

func (s *saver) run(ctx context.Context) {
	for wait.For(ctx, time.Second) == nil {
		s.save(ctx)
	}
}

// save stores the safe position if it has moved, and now and then for its time.
func (s *saver) save(ctx context.Context) {
	if wait.Acquire(ctx, s.saving, 1) != nil {
		return
	}
	defer s.saving.Release(1)
	saved := *s.saved.Load()
	next := s.flow.checkpoint(saved)
	unchanged := bytes.Equal(next.Position.State, saved.Position.State) && next.Rules == saved.Rules
	isRecent := next.AsOf.Sub(saved.AsOf) < idleSave
	if next.Position.IsZero() || (unchanged && isRecent) {
		return
	}
	next.Trail = saved.Trail
	if s.leavesTrail {
		next.Trail = saved.Trail.With(state.Step{Position: next.Position.Text, ReadAt: next.ReadAt.UTC(), Rules: next.Rules})
	}
	err := state.SaveCheckpoint(ctx, s.store, s.source, next)
	switch {
	case errors.Is(err, context.Canceled):
		return
	case err != nil:
		s.logger.Error("cannot save the checkpoint; a restart would repeat deletes", "error", err)
	default:
		saved = next
		s.saved.Store(&next)
	}
	s.show(func(shown *status.Source) { shown.Saved(saved.Position.Text, saved.AsOf, err) })
}
