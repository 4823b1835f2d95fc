package check

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/repair"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// strangersTime bounds the scan of a cache, and the reading of its tables, for all of its purge_matches.
const strangersTime = 20 * time.Second

// listing reports a cache that cannot list its keys. One that is slow to begin is taken to be able to.
func (c *checker) listing(ctx context.Context, cache *apply.Cache) {
	if c.away[cache.Name] {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patternTime)
	defer cancel()
	nodes, _ := cache.Sink.Nodes(ctx, "") // the probe has reported a failure
	for _, node := range nodes {
		err := cache.Sink.Scan(ctx, sinks.Listing{Prefix: sinks.OwnPrefix, Nodes: []string{node}}, func([]sinks.Entry) error { return errEnough })
		if err != nil && !errors.Is(err, errEnough) && !errors.Is(err, sinks.ErrChanged) && ctx.Err() == nil {
			c.add("cache "+cache.Name, sources.Problem{
				What:   "its keys cannot be listed, so no gap can heal and no pattern can be deleted: " + err.Error(),
				Remedy: "name the servers themselves in addresses; allow a Redis user +scan, and start Memcached without -X and no_lru_crawler",
			})
		}
	}
}

// purgeMatches warns of those that would have a purge take keys which may be another program's.
func (c *checker) purgeMatches(ctx context.Context, cache *apply.Cache) {
	if c.away[cache.Name] {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, strangersTime)
	defer cancel()
	for _, found := range c.Repairer().CountStrangers(ctx, cache) {
		under := fmt.Sprintf("under the purge_match %q in cache %s", found.Key.PurgeMatch, cache.Name)
		switch {
		case errors.Is(found.Err, repair.ErrObstacle): // the check of its shape has said why
		case found.Err != nil:
			c.add("rule "+found.Rule, sources.Problem{
				Warning: true,
				Note:    true,
				What:    fmt.Sprintf("the keys %s were not compared with the rows: %v", under, found.Err),
				Remedy:  "see what a purge would take with `invalidator purge --dry-run --rule " + found.Rule + "`",
			})
		case found.Count > 0:
			c.add("rule "+found.Rule, sources.Problem{
				Warning: true,
				What:    fmt.Sprintf("no row spells %d of the keys %s, and a purge would delete them too", found.Count, under),
				Remedy:  "if they are not all the keys of deleted rows, narrow the purge_match, or list the others in the cache's exclude_keys",
			})
		}
	}
}

// checkExcluded warns of a template whose own keys are excluded.
func (c *checker) checkExcluded(s *Sample, deletes []sinks.Delete) {
	excluded := 0
	for _, d := range deletes {
		if (d.Op == sinks.OpKey || d.Op == sinks.OpField) && c.Cache(s.Cache).Excludes(d.Key) {
			excluded++
		}
	}
	if excluded > 0 {
		c.add("rule "+s.Rule, sources.Problem{
			Warning: true,
			What:    fmt.Sprintf("%d of %d keys of %q fit the exclude_keys of cache %s, and so are never deleted", excluded, len(deletes), s.Template, s.Cache),
			Remedy:  "if they can be stale, narrow exclude_keys",
		})
	}
}
