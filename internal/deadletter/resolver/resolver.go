// Package resolver resolves dead letters, for the worker and for an operator alike.
package resolver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/queue/wire"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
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
	if cache != nil && !cache.Logs() {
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
	if len(gaps) > 0 {
		p := r.purgeGaps(ctx, cache, gaps, nil)
		for _, l := range gaps {
			failures[l] = p.failures[l.Rule]
		}
		r.noteObstacles(ctx, cacheName, gaps, failures)
		for rule, n := range p.Removed {
			r.Logger.Info("purged", "cache", cache.Name, "rule", rule, "keys", n)
		}
	}

	maps.DeleteFunc(failures, func(_ *deadletter.Letter, failure error) bool { return failure == nil })
	resolved := slices.DeleteFunc(slices.Clone(open), func(l *deadletter.Letter) bool { return failures[l] != nil })
	if err := r.DeadLetters.Remove(ctx, resolved...); err != nil {
		for _, l := range resolved {
			failures[l] = err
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
	deletes, unreadable := contents(l)
	return errors.Join(cache.DeleteOnce(ctx, deletes), unreadable)
}

// contents returns the deletes of a letter, and an obstacle if it has a record that cannot be read.
func contents(l *deadletter.Letter) (_ []sinks.Delete, unreadable error) {
	deletes, records := l.Contents()
	for _, record := range records {
		more, _, err := wire.ReadRecord(record)
		deletes = append(deletes, more...)
		if err != nil {
			unreadable = fmt.Errorf("a record cannot be read: %w; if it may have held keys, purge the cache's rules, then drop it", err)
		}
	}
	return deletes, scan.Obstacle(unreadable)
}
