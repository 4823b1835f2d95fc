package capture

import (
	"context"
	"time"

	"github.com/invalidator/invalidator/internal/queue/checkpoint"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
)

// Retention is measured so often while the source lags, and while it does not.
const retentionLagging, retentionSteady = 5 * time.Second, time.Minute

// Retention returns how much of the log lies behind a checkpoint, or nil if there is none.
func (s *Source) Retention(ctx context.Context, saved checkpoint.Checkpoint) (*status.Retention, error) {
	if saved.Position.IsZero() {
		return nil, nil //nolint:nilnil // nothing has been promised yet
	}
	r, err := s.DB.Retention(ctx, saved.Position, saved.AsOf)
	if err != nil {
		return nil, err
	}
	return &status.Retention{Seconds: r.Behind.Seconds(), Trimmed: r.Trimmed, Lost: r.Lost, Of: saved.AsOf}, nil
}

func (l *leader) keepMeasuringRetention(ctx context.Context) {
	var measured time.Time
	var last *status.Retention
	_ = wait.Every(ctx, time.Second, func() { // only ctx ends it
		saved := l.stored.Load()
		worrying := time.Since(saved.AsOf) > 2*idleSave || last == nil || last.Lost != ""
		if since := time.Since(measured); saved.Position.IsZero() || since < retentionLagging || since < retentionSteady && !worrying {
			return
		}
		limited, cancel := context.WithTimeout(ctx, inspectTimeout)
		defer cancel()
		last, _ = l.Retention(limited, *saved) // the stream reports outages
		measured = time.Now()
		l.Board.Source(l.Name, func(s *status.Source) { s.Retention = last })
	})
}

// keepShowingWaits tells the board how long the work beside the stream has waited.
func (l *leader) keepShowingWaits(ctx context.Context) {
	defer l.Board.Source(l.Name, func(s *status.Source) { s.LookupSeconds, s.ReplicaSeconds, s.Retention = nil, 0, nil })
	_ = wait.Every(ctx, time.Second, func() { // only ctx ends it
		lookups := map[string]float64{}
		if running := l.lookups.Load(); running != nil {
			for rule, since := range running.Oldest() {
				if waited := time.Since(since); waited > time.Second {
					lookups[rule] = waited.Seconds()
				}
			}
		}
		var replicas time.Duration
		if l.replicas != nil {
			replicas = l.replicas.waited()
		}
		l.Board.Source(l.Name, func(s *status.Source) { s.LookupSeconds, s.ReplicaSeconds = lookups, replicas.Seconds() })
	})
}
