package resolver

import (
	"context"
	"errors"
	"slices"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/capture/mapping"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
)

// Purged is the result of Purge.
type Purged struct {
	Rule  string `json:"rule"`
	Cache string `json:"cache"`
	Keys  int    `json:"keys"`
}

// Purge removes the keys of some rules from a cache, in one scan, and then the gaps
// that this resolves. If dryRun is set, it gets the keys instead.
func (r *Resolver) Purge(ctx context.Context, rules []string, cache *apply.Cache, dryRun func(mapping.Key) error) ([]Purged, error) {
	var targets []scan.Target
	var whole []string // the rules that have a shape for every key
	var partial error
	planner := r.Planner()
	for _, rule := range rules {
		more, err := planner.Targets(ctx, rule, cache.Name)
		targets = append(targets, more...)
		partial = errors.Join(partial, err)
		if err == nil {
			whole = append(whole, rule)
		}
	}

	var counts map[string]int
	var err error
	if dryRun != nil {
		counts, err = list(ctx, cache, targets, dryRun)
	} else {
		counts, err = r.remove(ctx, cache, targets, whole)
	}
	results := make([]Purged, len(rules))
	for i, rule := range rules {
		results[i] = Purged{Rule: rule, Cache: cache.Name, Keys: counts[rule]}
	}
	return results, errors.Join(err, partial)
}

func list(ctx context.Context, cache *apply.Cache, targets []scan.Target, show func(mapping.Key) error) (map[string]int, error) {
	counts := map[string]int{}
	return counts, cache.Scanner.Find(ctx, targets, func(entries []sinks.Entry, fitted []int) (err error) {
		for i, e := range entries {
			d := targets[fitted[i]].Delete(e)
			counts[d.Rule]++
			err = errors.Join(err, show(mapping.KeyOf(cache.Name, d)))
		}
		return err
	})
}

// remove deletes the targets, and resolves the gaps that some rules had before.
func (r *Resolver) remove(ctx context.Context, cache *apply.Cache, targets []scan.Target, rules []string) (map[string]int, error) {
	open, unlisted := r.DeadLetters.List(ctx)
	open = slices.DeleteFunc(open, func(l *deadletter.Letter) bool {
		return l.Type != deadletter.Gap || !slices.Contains(rules, l.Rule) || l.Cache != cache.Name
	})
	if err := wait.For(ctx, cache.LongestDelay()); err != nil {
		return nil, err
	}
	defer cache.Direct(ctx, r.Checkpoints)()
	removed, err := cache.Scanner.Remove(ctx, targets)
	if err := errors.Join(err, unlisted); err != nil {
		return removed, err
	}
	return removed, r.DeadLetters.Remove(ctx, open...)
}
