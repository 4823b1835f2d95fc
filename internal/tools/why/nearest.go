package why

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/config"
)

// A Near is a template that comes close to the key.
type Near struct {
	Rule     string `json:"rule"`
	Template string `json:"template"`

	// distance counts the bytes that differ, and length those that the template spells itself.
	distance, length int
}

// worstSlip is the greatest distance of a misspelling.
const worstSlip = 3

// isSlip reports whether the two differ so little that they were meant to be the same.
func (n Near) isSlip() bool { return n.distance <= min(n.length/3, worstSlip) }

func (q *inquiry) nearest() Near {
	if len(q.Nearest) == 0 {
		return Near{distance: math.MaxInt}
	}
	return q.Nearest[0]
}

// nearestTemplates returns the few of a cache's templates that a key comes closest to, with or without the cache's prefix.
func nearestTemplates(cfg *config.Config, cache, key string) (all []Near) {
	const (
		shown      = 3
		longestKey = 500
	)
	key = strings.ToLower(key[:min(len(key), longestKey)])
	prefix := cfg.Caches[cache].Prefix
	for _, r := range cfg.RulesFor(cache) {
		for i, shape := range cfg.Sources[r.Source].Map.Outlines(r.Name, cache) {
			outline := strings.ToLower(strings.ReplaceAll(shape.Glob, `\`, ""))
			near := Near{Rule: r.Name, Template: prefix + r.Spec.Keys[i].String(), length: len(strings.ReplaceAll(outline, "*", "")) - len(prefix)}
			near.distance = min(distance(outline, key), distance(outline, strings.ToLower(prefix)+key))
			all = append(all, near)
		}
	}
	slices.SortStableFunc(all, func(a, b Near) int { return cmp.Compare(a.distance, b.distance) })
	return all[:min(len(all), shown)]
}

// distance counts the bytes to change, add or remove for a key to fit an outline, in which * is any text up to the next separator.
func distance(outline, key string) int {
	// Each row has the distances from the outline so far to every start of the key.
	above := make([]int, len(key)+1)
	row := make([]int, len(key)+1)
	for i := range above {
		above[i] = i
	}
	cost := func(free bool) int {
		if free {
			return 0
		}
		return 1
	}
	for _, wanted := range []byte(outline) {
		row[0] = above[0] + 1
		wild := wanted == '*'
		for i, got := range []byte(key) {
			separates := isSeparator(got)
			fitsWildcard := wild && !separates
			changed := above[i] + cost(wanted == got || fitsWildcard)
			removed := above[i+1] + 1
			added := row[i] + cost(fitsWildcard)
			if separates && i > 0 && !isSeparator(key[i-1]) { // a part that the template lacks makes it another kind of key
				added += worstSlip
			}
			if separates && wild {
				changed += worstSlip
			}
			row[i+1] = min(changed, removed, added)
		}
		above, row = row, above
	}
	return above[len(key)]
}

func isSeparator(c byte) bool { return c == ':' || c == '/' || c == '|' }
