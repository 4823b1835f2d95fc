package capture

import (
	"context"
	"time"

	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

// Retention is measured so often while the source lags, and while it does not.
const (
	retentionLagging = 5 * time.Second
	retentionSteady  = time.Minute
)

// Retention returns how much of the log lies behind a checkpoint, or nil if there is none or the source cannot tell.
func (s *Source) Retention(ctx context.Context, saved state.Checkpoint) (*status.Retention, error) {
	log, ok := s.DB.(sources.Rewinder)
	if !ok || saved.Position.IsZero() {
		return nil, nil //nolint:nilnil // there is nothing to measure
	}
	r, err := log.Retention(ctx, saved.Position, saved.AsOf)
	if err != nil {
		return nil, err
	}
	return &status.Retention{Seconds: r.Behind.Seconds(), Trimmed: r.Trimmed, Lost: r.Lost, HeldBytes: r.Held, Of: saved.AsOf}, nil
}

// keepMeasuringRetention shows how much of the log the server still has before the checkpoint. It asks more often while the source lags.
func keepMeasuringRetention(ctx context.Context, source *Source, checkpoint func() *state.Checkpoint, show func(func(*status.Source))) {
	var measured time.Time
	var last *status.Retention
	_ = wait.Every(ctx, time.Second, func() { // only ctx ends it
		saved := checkpoint()
		interval := retentionSteady
		if lags := time.Since(saved.AsOf) > 2*idleSave; lags || last == nil || last.Lost != "" {
			interval = retentionLagging
		}
		if saved.Position.IsZero() || time.Since(measured) < interval {
			return
		}
		limited, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		last, _ = source.Retention(limited, *saved) // the stream reports outages
		measured = time.Now()
		show(func(s *status.Source) { s.Retention = last })
	})
}
