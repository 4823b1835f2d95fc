package worker

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/checkpoint"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/letters"
	"github.com/invalidator/invalidator/internal/pause"
	"github.com/invalidator/invalidator/internal/repair"
	"github.com/invalidator/invalidator/internal/status"
)

// watchLetters keeps up with what any replica or command stores.
func (w *Worker) watchLetters(ctx context.Context) error {
	return pause.Until(ctx, time.Second, func() (bool, error) {
		open, err := w.Letters.List(ctx)
		if err == nil {
			w.open.Store(&open)
		}
		w.Board.Letters(repair.Describe(ctx, w.System, open), err)
		if len(w.sources) > 0 && w.Config.Kafka != nil {
			w.watchStandbys(ctx)
		}
		return false, nil
	})
}

func (w *Worker) watchStandbys(ctx context.Context) {
	for _, source := range w.Board.Snapshot().Sources {
		if source.State != status.Standby {
			continue
		}
		if saved, err := checkpoint.Load(ctx, w.Queue.Checkpoints(), source.Name); err == nil {
			w.Board.Source(source.Name, func(s *status.Source) { s.Position = saved.Position.Text })
		}
	}
}

// repair resolves the letters that need no operator. A long purge holds up
// neither the retries of its cache nor any other cache.
func (w *Worker) repair(ctx context.Context) error {
	var g errgroup.Group
	for _, a := range w.appliers {
		g.Go(func() error {
			return a.sweep(ctx, func(l *letters.Letter) bool { return l.Type == letters.Failed && a.answers(l.Node) })
		})
		g.Go(func() error {
			return a.sweep(ctx, func(l *letters.Letter) bool {
				rule := w.Config.Rule(l.Rule)
				return l.Type == letters.Gap && rule != nil && rule.OnGap == config.Purge && a.answers(l.Node)
			})
		})
	}
	return g.Wait()
}

// An attempt is the last failure to resolve a letter.
type attempt struct {
	revisions []string
	obstacle  bool
	wait      time.Duration
	at        time.Time
}

// due reports whether it is worth trying l again.
func (t attempt) due(l *letters.Letter) bool {
	return time.Since(t.at) >= t.wait && (!t.obstacle || !slices.Equal(t.revisions, l.Revisions))
}

func (a *applier) sweep(ctx context.Context, mine func(*letters.Letter) bool) error {
	tried := map[string]attempt{}
	idle := func(l *letters.Letter) bool { return l.Cache != a.Name || !mine(l) || !tried[l.ID].due(l) }
	return pause.Until(ctx, 500*time.Millisecond, func() (bool, error) {
		if len(slices.DeleteFunc(slices.Clone(*a.w.open.Load()), idle)) == 0 {
			return false, nil
		}
		open, _ := a.w.Letters.List(ctx) // watchLetters reports outages
		open = slices.DeleteFunc(open, idle)
		if len(open) == 0 {
			return false, nil
		}
		failures := repair.Resolve(ctx, a.w.System, a.Name, open)
		a.recent.forget()
		for _, l := range open {
			if err := failures[l]; err == nil {
				a.logger.Info("resolved a dead letter", "id", l.ID, "rule", l.Rule, "node", l.Node)
				delete(tried, l.ID)
			} else if ctx.Err() == nil {
				a.logger.Error("cannot resolve a dead letter", "id", l.ID, "rule", l.Rule, "node", l.Node, "error", err)
				tried[l.ID] = attempt{l.Revisions, errors.Is(err, repair.ErrObstacle), min(2*tried[l.ID].wait+time.Second, 30*time.Second), time.Now()}
			}
		}
		return false, nil
	})
}
