package check

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/internal/scan/inventory"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// censusKeys of a cache are looked at for the shapes that no rule covers.
const censusKeys = 200_000

// An Uncovered is the keys of one shape that no rule covers, among the Seen of a cache.
type Uncovered struct {
	Cache string `json:"cache"`
	Shape string `json:"shape"`
	Keys  int64  `json:"keys"`
	Seen  int64  `json:"seen"`
}

// coverage lists the shapes of key in a cache that no rule covers, the largest first.
func (c *checker) coverage(ctx context.Context, cache *apply.Cache) {
	if c.away[cache.Name] {
		return
	}
	planner := c.Repairer().Planner()
	ctx, cancel := context.WithTimeout(ctx, 2*patternTime)
	defer cancel()
	census := inventory.Census{Cache: cache.Name, Scanner: cache.Scanner, Planner: planner, Most: censusKeys}
	groups, _ := census.Groups(ctx) // what it has seen is worth listing, and listing has reported a failure
	var seen int64
	for _, g := range groups {
		seen += g.Keys
	}
	for _, g := range groups {
		if g.Rule == "" && !g.Excluded {
			c.Uncovered = append(c.Uncovered, Uncovered{cache.Name, g.Shape, g.Keys, seen})
		}
	}
	slices.SortStableFunc(c.Uncovered, func(a, b Uncovered) int { return cmp.Compare(b.Keys, a.Keys) })
}

var (
	// irreplaceable has the words of keys that only the cache holds.
	irreplaceable = regexp.MustCompile(`(?i)(?:^|[^a-z])(sess|lock|mutex)(?:ion)?s?(?:$|[^a-z])`)
	// eitherCase is a letter under ignore_case.
	eitherCase = regexp.MustCompile(`\[([a-z])[A-Z]\]`)
)

// checkStrangers fails a pattern that takes the keys of an unrelated shape. These are:
//   - those that look like sessions or locks, if the pattern has no such word itself;
//   - those of another kind, if the pattern starts neither with a whole word nor with a whole value that differs from row to row.
func (c *checker) checkStrangers(ctx context.Context, s *Sample, deletes []sinks.Delete) {
	var patterns []string
	for _, d := range deletes {
		patterns = append(patterns, eitherCase.ReplaceAllString(d.Key, "$1"))
	}
	if !strings.ContainsAny(patterns[0], "*?") {
		return
	}
	index := scan.NewIndex(scan.Patterns(deletes))
	var all, taken inventory.Shapes
	prefixes := map[string]bool{} // of the patterns that take any key
	for _, key := range c.someKeys(ctx, s.Cache) {
		all.Add(sinks.Entry{Key: key})
		if i := index.Find(key); i >= 0 && !c.Cache(s.Cache).Excludes(key) {
			taken.Add(sinks.Entry{Key: key})
			prefixes[wholeSegments(glob.Prefix(patterns[i]))] = true
		}
	}
	groups := taken.Groups()
	shared := sharedPrefix(all.Groups())
	pinned := len(prefixes) > 1 || inventory.IsNamed(strings.TrimPrefix(wholeSegments(glob.Prefix(patterns[0])), shared))
	for _, g := range groups {
		word := irreplaceable.FindStringSubmatch(g.Shape)
		isIrreplaceable := word != nil && !slices.ContainsFunc(patterns, func(p string) bool { return strings.Contains(strings.ToLower(p), strings.ToLower(word[1])) })
		isOtherKind := !pinned && kindOf(g.Shape, shared) != kindOf(groups[0].Shape, shared)
		if isIrreplaceable || isOtherKind {
			c.add("rule "+s.Rule, sources.Problem{
				What:   fmt.Sprintf("the pattern %q takes keys of an unrelated shape, such as the %d like %q", s.Template, g.Keys, g.Shape),
				Remedy: "narrow the pattern, give each shape that is meant a pattern of its own, or list the others in the cache's exclude_keys",
			})
			return
		}
	}
}

func wholeSegments(text string) string {
	return text[:strings.LastIndexAny(text, inventory.Separators)+1]
}

// sharedPrefix returns the whole segments with which all the keys of a cache start, if it has several shapes.
func sharedPrefix(groups []inventory.Group) string {
	const several = 3
	if len(groups) < several {
		return ""
	}
	shared := ""
	for _, segment := range inventory.Segments(groups[0].Shape) {
		if strings.ContainsAny(segment, "<*") || slices.ContainsFunc(groups, func(g inventory.Group) bool { return !strings.HasPrefix(g.Shape, shared+segment) }) {
			break
		}
		shared += segment
	}
	return shared
}

// kindOf returns the first segment of a shape that has a word, after a prefix.
func kindOf(shape, prefix string) string {
	for _, segment := range inventory.Segments(strings.TrimPrefix(shape, prefix)) {
		if inventory.IsNamed(segment) {
			return strings.TrimRight(segment, inventory.Separators)
		}
	}
	return ""
}
