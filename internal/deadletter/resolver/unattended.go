package resolver

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/internal/wait"
)

// Unattended resolves the dead letters that need no operator, until ctx ends. Open
// returns those of a moment ago. A long purge holds up neither the retries of its
// cache nor any other cache.
func (r *Resolver) Unattended(ctx context.Context, appliers []*apply.Applier, open func() []*deadletter.Letter) error {
	var g errgroup.Group
	for _, a := range appliers {
		for _, kind := range []func(*deadletter.Letter) bool{failed, r.purgedAtOnce} {
			s := &sweeper{Resolver: r, applier: a, kind: kind, tried: map[string]attempt{}}
			g.Go(func() error {
				return wait.Every(ctx, 500*time.Millisecond, func() {
					if slices.ContainsFunc(open(), s.due) {
						s.sweep(ctx)
					}
				})
			})
		}
	}
	return g.Wait()
}

func failed(l *deadletter.Letter) bool { return l.Type == deadletter.Failed }

func (r *Resolver) purgedAtOnce(l *deadletter.Letter) bool {
	rule := r.Config.Rule(l.Rule)
	return l.Type == deadletter.Gap && rule != nil && rule.OnGap.Purges(l.Kind)
}

// A sweeper resolves one kind of dead letter for one cache.
type sweeper struct {
	*Resolver
	applier *apply.Applier
	kind    func(*deadletter.Letter) bool
	tried   map[string]attempt // by ID
}

// An attempt is the last failure to resolve a letter.
type attempt struct {
	revisions []string
	obstacle  bool
	backoff   time.Duration
	at        time.Time
}

// due reports whether l is the sweeper's, and worth trying now.
func (s *sweeper) due(l *deadletter.Letter) bool {
	last := s.tried[l.ID]
	hopeless := last.obstacle && slices.Equal(last.revisions, l.Revisions)
	return l.Cache == s.applier.Name && s.kind(l) && s.applier.Answers(l.Node) && time.Since(last.at) >= last.backoff && !hopeless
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
			s.tried[l.ID] = attempt{l.Revisions, errors.Is(err, scan.ErrObstacle), min(2*s.tried[l.ID].backoff+time.Second, 30*time.Second), time.Now()}
		}
	}
}
