package capture

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

// Moved is the result of Move.
type Moved struct {
	Position string `json:"position"`
	Gap      bool   `json:"gap"`
}

// Move sets the checkpoint of a stopped source. Unless that is known to skip
// nothing, it first stores a gap, for which it runs opts.DeadLetters itself.
func Move(ctx context.Context, source *Source, to sources.Target, opts Options) (Moved, error) {
	if to.Time.After(time.Now()) {
		return Moved{}, errors.New("that time lies in the future, and changes until then would be skipped")
	}
	if err := opts.Election.Exclude(ctx, job(source.Name)); err != nil {
		return Moved{}, err
	}
	old, err := state.LoadCheckpoint(ctx, opts.Checkpoints, source.Name)
	unreadable := errors.Is(err, state.ErrUnreadable)
	if err != nil && !unreadable {
		return Moved{}, err
	}
	p, err := source.Locate(ctx, to)
	if err != nil {
		return Moved{}, err
	}
	toEarlierTime := !to.Time.IsZero() && to.Time.Before(old.AsOf)
	maySkip := !old.Position.IsZero() && !toEarlierTime && !source.DB.Reached(old.Position, p)
	moved := Moved{Position: p.Text, Gap: unreadable || maySkip}
	err = withWriter(ctx, opts.DeadLetters, func(ctx context.Context) (err error) {
		switch {
		case moved.Gap:
			err = raiseLost(ctx, opts.DeadLetters, source.Settings.Map.NewMapper(), "", "the checkpoint was moved forward")
		case old.Position.IsZero():
			err = wait.Callback(ctx, func(stored func()) { moved.Gap = raiseStart(ctx, source, opts, stored) })
		}
		return err
	})
	if err != nil {
		return moved, err
	}
	return moved, state.SaveCheckpoint(ctx, opts.Checkpoints, source.Name, state.Checkpoint{Position: p, AsOf: to.Time})
}

// withWriter runs a Writer for as long as raise takes.
func withWriter(ctx context.Context, deadLetters *deadletter.Writer, raise func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	var writing sync.WaitGroup
	defer writing.Wait()
	defer cancel()
	writing.Go(func() { _ = deadLetters.Run(ctx) }) // only ctx ends it
	return raise(ctx)
}
