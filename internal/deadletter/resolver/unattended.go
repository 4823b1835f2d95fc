package resolver

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/wait"
)

// Unattended resolves the dead letters that need no operator, until ctx ends. Open
// returns those of a moment ago. A long purge holds up neither the retries of its
// cache nor any other cache.
func (r *Resolver) Unattended(ctx context.Context, appliers []*apply.Applier, open func() []*deadletter.Letter) error {
	var g errgroup.Group
	for _, a := range appliers {
		s, h := &sweeper{Resolver: r, applier: a, tried: map[string]attempt{}}, &healer{Resolver: r, applier: a}
		g.Go(func() error { return h.heal(ctx, open) })
		g.Go(func() error {
			return wait.Every(ctx, 500*time.Millisecond, func() {
				if slices.ContainsFunc(open(), s.due) {
					s.sweep(ctx)
				}
			})
		})
	}
	return g.Wait()
}

// A sweeper retries the failed deletes of one cache.
type sweeper struct {
	*Resolver
	applier *apply.Applier
	tried   map[string]attempt // by ID
}

// An attempt is the last failure to resolve a letter.
type attempt struct {
	backoff time.Duration
	at      time.Time
}

// due reports whether l is the sweeper's, and worth trying now.
func (s *sweeper) due(l *deadletter.Letter) bool {
	last := s.tried[l.ID]
	return l.Cache == s.applier.Name && l.Type == deadletter.Failed && s.applier.Answers(l.Node) && time.Since(last.at) >= last.backoff
}

func (s *sweeper) sweep(ctx context.Context) {
	open, _ := s.DeadLetters.List(ctx) // the worker reports outages
	open = slices.DeleteFunc(open, func(l *deadletter.Letter) bool { return !s.due(l) })
	if len(open) == 0 {
		return
	}
	failures := s.Resolve(ctx, s.applier.Name, open)
	for _, l := range open {
		if err := failures[l]; err == nil {
			s.applier.Logger.Info("resolved a dead letter", "id", l.ID, "rule", l.Rule, "node", l.Node)
			delete(s.tried, l.ID)
		} else if ctx.Err() == nil {
			s.applier.Logger.Error("cannot resolve a dead letter", "id", l.ID, "rule", l.Rule, "node", l.Node, "error", err)
			s.tried[l.ID] = attempt{min(2*s.tried[l.ID].backoff+time.Second, 30*time.Second), time.Now()}
		}
	}
}
