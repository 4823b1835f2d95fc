// Package resolver resolves dead letters, for the worker and for an operator alike.
package resolver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/queue/wire"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

// A Resolver works on the dead letters of one deployment.
type Resolver struct {
	Config      *config.Config
	Logger      *slog.Logger
	DeadLetters *deadletter.Store
	Checkpoints state.Store
	Caches      map[string]*apply.Cache
	// Databases are those that are open, by source.
	Databases map[string]sources.Source
}

// Planner returns a planner that also asks the databases.
func (r *Resolver) Planner() *scan.Planner {
	return &scan.Planner{Config: r.Config, Checkpoints: r.Checkpoints, Databases: r.Databases}
}

// Resolve does what the letters of one cache call for, and removes those for
// which that succeeded. It returns why each of the others stays.
func (r *Resolver) Resolve(ctx context.Context, cacheName string, open []*deadletter.Letter) map[*deadletter.Letter]error {
	failures := map[*deadletter.Letter]error{}
	cache := r.Caches[cacheName]
	purges := slices.ContainsFunc(open, func(l *deadletter.Letter) bool { return l.Type == deadletter.Gap })
	if cache != nil && (purges || !cache.Logs()) {
		defer cache.Direct(ctx, r.Checkpoints)()
	}
	var gaps []*deadletter.Letter
	for _, l := range open {
		switch {
		case cache == nil:
			failures[l] = scan.Obstacle(noCache(l))
		case l.Type == deadletter.Gap:
			gaps = append(gaps, l)
		default:
			failures[l] = redo(ctx, cache, l)
		}
	}
	if cache == nil {
		return failures
	}
	// A reader may be about to store what it read before the gap, or before redo.
	if len(gaps) > 0 || !cache.Logs() {
		err := wait.For(ctx, cache.LongestDelay())
		for l, failure := range failures {
			if failure == nil && cache.LongestDelay() > 0 {
				failures[l] = errors.Join(err, redo(ctx, cache, l))
			}
		}
	}
	r.purgeGaps(ctx, cache, gaps, failures)

	for l, failure := range failures {
		if failure == nil {
			failure = r.DeadLetters.Remove(ctx, l)
		}
		failures[l] = failure
		if failure == nil {
			delete(failures, l)
		}
	}
	return failures
}

func noCache(l *deadletter.Letter) error {
	if l.Type == deadletter.Damaged {
		return errors.New("what it was about is not known; purge the rules, then drop it")
	}
	return fmt.Errorf("cache %q is no longer configured", l.Cache)
}

func redo(ctx context.Context, cache *apply.Cache, l *deadletter.Letter) error {
	deletes, records := l.Contents()
	var unreadable error
	for _, record := range records {
		more, _, err := wire.ReadRecord(record)
		deletes = append(deletes, more...)
		if err != nil {
			unreadable = fmt.Errorf("a record cannot be read: %w; if it may have held keys, purge the cache's rules, then drop it", err)
		}
	}
	return errors.Join(cache.DeleteOnce(ctx, deletes), scan.Obstacle(unreadable))
}

func (r *Resolver) purgeGaps(ctx context.Context, cache *apply.Cache, gaps []*deadletter.Letter, failures map[*deadletter.Letter]error) {
	var all []scan.Target
	planner := r.Planner()
	for _, l := range gaps {
		var targets []scan.Target
		targets, failures[l] = planner.Targets(ctx, l.Rule, cache.Name, l.Scopes()...)
		all = append(all, targets...)
	}
	var err error
	if len(all) > 0 {
		var removed map[string]int
		removed, err = cache.Scanner.Remove(ctx, all)
		if err == nil {
			for rule, n := range removed {
				r.Logger.Info("purged", "cache", cache.Name, "rule", rule, "keys", n)
			}
		}
	}
	for _, l := range gaps {
		failures[l] = cmp.Or(err, failures[l])
	}
}

// Describe says of each letter what an operator can do about it.
func (r *Resolver) Describe(ctx context.Context, open []*deadletter.Letter) []status.Letter {
	described := make([]status.Letter, len(open))
	planner := &scan.Planner{Config: r.Config, Checkpoints: r.Checkpoints}
	for i, l := range open {
		var err error
		verb := "retry"
		switch {
		case r.Caches[l.Cache] == nil:
			verb = "drop"
			err = scan.Obstacle(noCache(l))
		case l.Type == deadletter.Gap && l.Rule != "" && r.Config.Rule(l.Rule) == nil:
			verb = "drop"
			err = scan.Obstacle(fmt.Errorf("rule %q is no longer configured; if its keys are still read, put it back first", l.Rule))
		case l.Type == deadletter.Gap:
			// Planning a thousand scopes each second would be dear, and one tells as a rule.
			_, err = planner.Targets(ctx, l.Rule, l.Cache, l.Scopes()[0])
		}
		described[i] = status.Letter{Summary: l.Summary, Verb: verb, Command: "invalidator dead-letters " + verb + " " + l.ID}
		if errors.Is(err, scan.ErrObstacle) {
			described[i].Obstacle = err.Error()
		}
	}
	return described
}
