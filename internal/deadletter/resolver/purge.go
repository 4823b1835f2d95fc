package resolver

import (
	"context"
	"errors"
	"slices"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/capture/mapping"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
)

// Purged is the result of Purge.
type Purged struct {
	Rule  string `json:"rule"`
	Cache string `json:"cache"`
	Keys  int    `json:"keys"`
}

// Purge removes a rule's keys from a cache, and then the gaps that this resolves.
// If dryRun is set, it gets the keys instead.
func (r *Resolver) Purge(ctx context.Context, rule string, cache *apply.Cache, dryRun func(mapping.Key) error) (Purged, error) {
	result := Purged{Rule: rule, Cache: cache.Name}
	targets, partial := r.Planner().Targets(ctx, rule, cache.Name)
	if dryRun != nil {
		err := cache.Scanner.Find(ctx, targets, func(entries []sinks.Entry, _ []int) (err error) {
			for _, e := range entries {
				result.Keys++
				err = errors.Join(err, dryRun(mapping.Key{Rule: rule, Cache: cache.Name, Key: e.Key}))
			}
			return err
		})
		return result, errors.Join(err, partial)
	}

	open, unlisted := r.DeadLetters.List(ctx)
	open = slices.DeleteFunc(open, func(l *deadletter.Letter) bool {
		return l.Type != deadletter.Gap || l.Rule != rule || l.Cache != cache.Name
	})
	if err := wait.For(ctx, cache.LongestDelay()); err != nil {
		return result, err
	}
	defer cache.Direct(ctx, r.Checkpoints)()
	removed, err := cache.Scanner.Remove(ctx, targets)
	result.Keys = removed[rule]
	err = errors.Join(err, partial, unlisted)
	if err != nil {
		return result, err
	}
	return result, r.DeadLetters.Remove(ctx, open...)
}
