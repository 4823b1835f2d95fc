package derive

import (
	"slices"

	"github.com/invalidator/invalidator/sources"
)

// maxWays bounds those of one use, each of which costs a query for every change.
const maxWays = 16

// A way leads from a row that matters to the keys that it matters to.
type way struct {
	// anchor is the use whose rows spell the keys. A placeholder without a binding may be anything.
	anchor   *use
	bindings map[string]binding
	// links lead from the anchor out to the use itself, unless that is the anchor.
	links []link
}

// A link is one step away from the anchor, as in depends_on.
type link struct {
	use, from              *use
	match                  map[string]string
	ancestors, descendants string
}

// findWays gives each use the best that it can. Each improvement rests only on what was known before, so none is circular.
func findWays(uses []*use) {
	for _, u := range uses {
		u.ways = []way{{anchor: u}}
	}
	for improved := true; improved; {
		improved = false
		for _, u := range uses {
			found := u.bestWays(u.restriction, nil)
			if u.tree != nil {
				found = better(found, extended(*u.tree))
			}
			if !u.whole && isBetter(found, u.ways) {
				u.ways = found
				improved = true
			}
		}
	}
}

// bestWays returns those for the rows of which a restriction is true, and some further ties too.
func (u *use) bestWays(r restriction, further []tie) []way {
	ties := slices.Concat(further, r.ties)
	best := []way{{anchor: u, bindings: bindingsOf(ties)}}
	for _, l := range u.linksOf(ties) {
		best = better(best, extended(l))
	}
	for _, choice := range r.choices {
		var all []way
		for i := 0; i < len(choice) && len(all) <= maxWays; i++ {
			all = append(all, u.bestWays(choice[i], ties)...)
		}
		if len(all) <= maxWays {
			best = better(best, all)
		}
	}
	return best
}

// bindingsOf returns the placeholders that a row spells by itself: those that it is tied to, and those
// that it has from another row. The latter holds only for kinds whose equal values are spelt alike.
func bindingsOf(ties []tie) map[string]binding {
	bindings := map[string]binding{}
	for _, t := range ties {
		if t.to.use == nil {
			continue
		}
		isSpeltAlike := t.column.Kind == sources.Integer || t.column.Kind == sources.UUID
		if t.column.Kind != t.to.Kind || !isSpeltAlike {
			continue
		}
		if ways := t.to.use.ways; len(ways) == 1 && ways[0].links == nil {
			for placeholder, b := range ways[0].bindings {
				if b.column == t.to.Attribute {
					bindings[placeholder] = t.binding
				}
			}
		}
	}
	for _, t := range ties {
		if t.placeholder != "" {
			bindings[t.placeholder] = t.binding
		}
	}
	return bindings
}

// linksOf returns one for each other use that some ties lead to.
func (u *use) linksOf(ties []tie) (links []link) {
	for _, t := range ties {
		if t.to.use == nil || t.to.use == u {
			continue
		}
		i := slices.IndexFunc(links, func(l link) bool { return l.from == t.to.use })
		if i < 0 {
			i = len(links)
			links = append(links, link{use: u, from: t.to.use, match: map[string]string{}})
		}
		links[i].match[t.column.Name] = t.to.Name
	}
	return links
}

// extended returns the ways that end with a link.
func extended(l link) (ways []way) {
	for _, w := range l.from.ways {
		w.links = append(slices.Clip(w.links), l)
		ways = append(ways, w)
	}
	return ways
}

func better(a, b []way) []way {
	if isBetter(b, a) {
		return b
	}
	return a
}

// isBetter prefers the ways whose worst spells more placeholders, and then those that need fewer queries.
func isBetter(a, b []way) bool {
	spelt := func(ways []way) int {
		least := len(ways[0].bindings)
		for _, w := range ways {
			least = min(least, len(w.bindings))
		}
		return least
	}
	cost := func(ways []way) (steps int) {
		for _, w := range ways {
			steps += 1 + len(w.links)
		}
		return steps
	}
	switch {
	case len(a) == 0:
		return false
	case spelt(a) != spelt(b):
		return spelt(a) > spelt(b)
	}
	return cost(a) < cost(b)
}
