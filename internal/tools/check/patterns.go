package check

import (
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// patterns says how those of a cache will be found.
func (c *checker) patterns(ctx context.Context, cache *apply.Cache, nodes []sinks.Node) {
	globs := c.Config.Patterns(cache.Name)
	if len(globs) == 0 || c.away[cache.Name] {
		return
	}
	keys := 0
	for _, n := range nodes {
		keys += n.Keys
	}
	cost := fmt.Sprintf("a scan of its %s keys takes about %.1f s", humanize.Comma(int64(keys)), float64(keys)/float64(cache.ScanRate))
	note := sources.Problem{
		Warning: true,
		Note:    true,
		What:    "each pattern needs a scan; " + cost,
		Remedy:  "for quicker deletes, use a set or a generation",
	}
	if cache.TrackPatterns {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		if err := cache.Scanner.Listens(ctx, globs); err == nil {
			note.What = "patterns are answered from memory, after one scan at each start; " + cost
			note.Remedy = "to spare the server that work on each write, set track_patterns: false"
		} else if cache.Type == config.Redis {
			note.What += "; " + err.Error()
			note.Remedy = "allow the user +client|id +client|tracking +subscribe +ping +exists &__redis__:invalidate"
		}
	}
	c.add("cache "+cache.Name, note)
}

// fewKeys is how many a cache must hold for a share of them to mean anything.
const fewKeys = 20

// checkBreadth warns of a pattern that takes most of the cache for one row.
func (c *checker) checkBreadth(ctx context.Context, s *Sample, pattern string) {
	keys, fitting := c.someKeys(ctx, s.Cache), 0
	for _, key := range keys {
		if glob.Match(pattern, key) {
			fitting++
		}
	}
	if len(keys) >= fewKeys && 2*fitting > len(keys) {
		c.add("rule "+s.Rule, sources.Problem{
			Warning: true,
			What:    fmt.Sprintf("each change would delete %d%% of cache %s by the pattern %q", 100*fitting/len(keys), s.Cache, s.Template),
			Remedy:  "narrow the pattern, or have only_changed spare most updates",
		})
	}
}

// checkSets warns of those that never expire. The worker deletes their members' keys, and leaves the sets.
func (c *checker) checkSets(ctx context.Context, s *Sample, deletes []sinks.Delete) {
	var keys []string
	for _, d := range deletes {
		keys = append(keys, d.Key)
	}
	items, _ := c.Cache(s.Cache).Sink.Read(ctx, keys) // following them reports a failure
	if slices.ContainsFunc(items, func(item sinks.Item) bool { return item.Lasting }) {
		c.add("rule "+s.Rule, sources.Problem{
			Warning: true,
			What:    fmt.Sprintf("the sets %q have no TTL, so they only grow", s.Template),
			Remedy:  "have the application renew a set's TTL whenever it adds a member, to that of its longest-lived key",
		})
	}
}
