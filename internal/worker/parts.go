package worker

import (
	"context"
	"errors"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/barrier"
	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/wait"
)

// parts is the barrier.Finisher of the work that one worker has itself.
type parts struct {
	// Leaders are by the name of their source, and appliers by that of their cache.
	leaders  map[string]*capture.Leader
	appliers map[string]*apply.Applier
}

// Finish implements barrier.Finisher.
func (own parts) Finish(ctx context.Context, p barrier.Part) error {
	if leader := own.leaders[p.Source]; leader != nil {
		return finishReading(ctx, leader, p)
	}
	if applier := own.appliers[p.Cache]; applier != nil {
		return finishDeleting(ctx, applier, p)
	}
	return barrier.ErrElsewhere
}

// finishReading waits until a source's changes are durable in the queue: all that are committed, or just those that have been read.
func finishReading(ctx context.Context, leader *capture.Leader, p barrier.Part) error {
	finish := leader.CatchUp
	if p.OnlyRead {
		finish = leader.Drain
	}
	err := finish(ctx)
	if errors.Is(err, capture.ErrNotLeading) {
		return barrier.ErrElsewhere
	}
	return err
}

// finishDeleting waits until a cache's progress in a partition is past the part's end.
func finishDeleting(ctx context.Context, applier *apply.Applier, p barrier.Part) error {
	return wait.Eagerly(ctx, func() (bool, error) {
		progress, own := applier.Progress(p.Partition)
		if !own {
			return false, barrier.ErrElsewhere
		}
		return p.DoneBy(progress), nil
	})
}
