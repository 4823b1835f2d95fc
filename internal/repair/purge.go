package repair

import (
	"context"
	"errors"
	"slices"

	"github.com/invalidator/invalidator/internal/letters"
	"github.com/invalidator/invalidator/internal/mapping"
	"github.com/invalidator/invalidator/internal/pause"
	"github.com/invalidator/invalidator/internal/system"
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
func Purge(ctx context.Context, sys *system.System, rule string, cache *system.Cache, dryRun func(mapping.Key) error) (Purged, error) {
	result := Purged{Rule: rule, Cache: cache.Name}
	targets, partial := NewPlanner(sys, true).Targets(ctx, rule, cache.Name)
	if dryRun != nil {
		err := cache.Scanner.Find(ctx, targets, func(entries []sinks.Entry, _ []int) (err error) {
			for _, e := range entries {
				result.Keys = result.Keys + 1
				err = errors.Join(err, dryRun(mapping.Key{Rule: rule, Cache: cache.Name, Key: e.Key}))
			}
			return err
		})
		return result, errors.Join(err, partial)
	}

	open, unlisted := sys.Letters.List(ctx)
	open = slices.DeleteFunc(open, func(l *letters.Letter) bool { return l.Type != letters.Gap || l.Rule != rule || l.Cache != cache.Name })
	if err := pause.For(ctx, cache.LongestDelay()); err != nil {
		return result, err
	}
	removed, err := cache.Scanner.Remove(ctx, targets)
	result.Keys = removed[rule]
	err = errors.Join(err, partial, unlisted)
	if err != nil {
		return result, err
	}
	return result, sys.Letters.Remove(ctx, open...)
}
