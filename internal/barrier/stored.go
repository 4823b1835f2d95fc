package barrier

import (
	"context"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

// Stored is a Finisher that goes by the saved checkpoints and progress. It needs no worker, and is up to a second behind one.
type Stored struct {
	Queue       queue.Queue
	Checkpoints state.Store
	// Databases are by source.
	Databases map[string]sources.Source
}

// Finish implements Finisher.
func (s Stored) Finish(ctx context.Context, p Part) error {
	if p.Source != "" {
		return s.awaitCheckpoint(ctx, p.Source)
	}
	return wait.Eagerly(ctx, func() (bool, error) {
		saved, err := s.Queue.Saved(ctx, p.Cache)
		return p.DoneBy(saved[p.Partition]), err
	})
}

func (s Stored) awaitCheckpoint(ctx context.Context, source string) error {
	passed, err := sources.Fence(ctx, s.Databases[source])
	if err != nil {
		return err
	}
	return wait.Eagerly(ctx, func() (bool, error) {
		saved, err := state.LoadCheckpoint(ctx, s.Checkpoints, source)
		return err == nil && !saved.Position.IsZero() && passed(saved.Position), err
	})
}
