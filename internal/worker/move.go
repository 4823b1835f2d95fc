package worker

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/checkpoint"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/sources"
)

// Moved is the result of Move.
type Moved struct {
	Position string `json:"position"`
	Gap      bool   `json:"gap"`
}

// Move sets the checkpoint of a stopped source. Unless that is known to skip
// nothing, it first stores a gap.
func Move(ctx context.Context, sys *system.System, source *system.Source, to sources.Target) (Moved, error) {
	if to.Time.After(time.Now()) {
		return Moved{}, errors.New("that time lies in the future, and changes until then would be skipped")
	}
	if err := sys.Queue.Exclude(ctx, duty(source.Name)); err != nil {
		return Moved{}, err
	}
	old, err := checkpoint.Load(ctx, sys.Queue.Checkpoints(), source.Name)
	unreadable := errors.Is(err, checkpoint.ErrUnreadable)
	if err != nil && !unreadable {
		return Moved{}, err
	}
	p, err := source.DB.Locate(ctx, to)
	if err != nil {
		return Moved{}, err
	}
	back := source.DB.Reached(old.Position, p) || !to.Time.IsZero() && to.Time.Before(old.AsOf)
	moved := Moved{Position: p.Text, Gap: unreadable || !old.Position.IsZero() && !back}
	if moved.Gap {
		if err := storeGap(ctx, sys, source); err != nil {
			return moved, err
		}
	}
	return moved, checkpoint.Save(ctx, sys.Queue.Checkpoints(), source.Name, checkpoint.Checkpoint{Position: p, AsOf: to.Time})
}

func storeGap(ctx context.Context, sys *system.System, source *system.Source) error {
	w := New(sys, Capture, "")
	mapper := source.Map.NewMapper()
	mapper.AddGap(sources.Gap{Kind: sources.GapHistory, Reason: "the checkpoint was moved forward"})
	_, gaps := mapper.Take()

	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	var writing sync.WaitGroup
	defer writing.Wait()
	defer cancel()
	writing.Go(func() { _ = w.ledger.Run(ctx) }) // only ctx ends it
	return await(ctx, func(stored func()) { w.raise(gaps, stored) })
}
