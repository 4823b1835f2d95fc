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
	// Both are by name.
	leaders  map[string]*capture.Leader
	appliers map[string]*apply.Applier
}

func (own parts) Finish(ctx context.Context, p barrier.Part) error {
	if leader := own.leaders[p.Source]; leader != nil {
		return finishReading(ctx, leader, p)
	}
	if applier := own.appliers[p.Cache]; applier != nil {
		return finishDeleting(ctx, applier, p)
	}
	return barrier.ErrElsewhere
}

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

func finishDeleting(ctx context.Context, applier *apply.Applier, p barrier.Part) error {
	return wait.Eagerly(ctx, func() (bool, error) {
		progress, own := applier.Progress(p.Partition)
		if !own {
			return false, barrier.ErrElsewhere
		}
		return p.DoneBy(progress), nil
	})
}
