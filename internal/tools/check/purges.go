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
				Warning: true, Note: true, What: fmt.Sprintf("the keys %s were not compared with the rows: %v", under, found.Err),
				Remedy: "see what a purge would take with `invalidator purge --dry-run --rule " + found.Rule + "`",
			})
		case found.Count > 0:
			c.add("rule "+found.Rule, sources.Problem{
				Warning: true, What: fmt.Sprintf("no row spells %d of the keys %s, and a purge would delete them too", found.Count, under),
				Remedy: "if they are not all the keys of deleted rows, narrow the purge_match, or list the others in the cache's exclude_keys",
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
			Warning: true, What: fmt.Sprintf("%d of %d keys of %q fit the exclude_keys of cache %s, and so are never deleted", excluded, len(deletes), s.Template, s.Cache),
			Remedy: "if they can be stale, narrow exclude_keys",
		})
	}
}
