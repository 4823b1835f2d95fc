package infer

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/scan/inventory"
	"github.com/invalidator/invalidator/sources"
)

const (
	// minConfirmed values must hold the text of their rows, for a template to become a rule.
	minConfirmed = 2
	// minGuessed keys must be spelt by a template in doubt, for it to be worth a comment.
	minGuessed = 3
)

var (
	// generation is literal text that will be another tomorrow.
	generation = regexp.MustCompile(`[0-9a-f]{12,}|[0-9]{6,}`)
	// escapedMark is punctuation that the filter urlencode escapes, and the filter rails does not.
	escapedMark = regexp.MustCompile(`%(2[1-46-9A-F]|3[A-F]|40|5[B-E]|60|7[B-E])`)
)

// weigh finds the samples whose values tell their row from the others'. Small ids fit
// every table, and a text such as "active" or a menu's is in many values.
func (c *candidate) weigh() {
	allowed := (len(c.evidence) - 1) / 4
	telling := func(w clue, own *sample) bool {
		others := 0
		for other := range c.evidence {
			if other != own && w.in(other) {
				others++
			}
		}
		return others <= allowed
	}
	for one, clues := range c.evidence {
		var found []clue
		for _, w := range clues {
			isNewColumn := !slices.ContainsFunc(found, func(other clue) bool { return other.column == w.column })
			if isNewColumn && telling(w, one) {
				found = append(found, w)
				c.columns = append(c.columns, w.column)
				c.strength += len(w.text)
			}
		}
		if len(found) > 0 {
			c.confirmed = append(c.confirmed, one)
		}
	}
	c.columns = slices.Compact(slices.Sorted(slices.Values(c.columns)))

	literal := c.literal()
	switch doubt := Doubt(literal, c.Table); {
	case doubt != "":
		c.doubt = doubt
	case !c.convinces(len(c.confirmed)):
		c.doubt = unconfirmed
	case strings.Contains(c.template, "|urlencode") && !slices.ContainsFunc(c.confirmed, func(s *sample) bool { return escapedMark.MatchString(s.text) }):
		c.doubt = "the filter rails fits the sampled keys as well as urlencode"
	}
}

// Doubt says why a key with some literal text must get no rule, though its value shows rows of some tables, or "".
// A session is no cached row even where a table holds sessions.
func Doubt(literal string, shown ...sources.Table) string {
	word := inventory.NoCacheWord(literal)
	isTable := slices.ContainsFunc(shown, func(t sources.Table) bool { return (&table{Family: &Family{Table: t}}).namedIn(word) })
	switch {
	case strings.HasPrefix(word, "sess"), word != "" && !isTable:
		return "it looks like no cache, so deleting it may do harm"
	case generation.MatchString(literal):
		return "part of it looks like a generation, which needs a cached var"
	}
	return ""
}

const unconfirmed = "the cached values were not seen to hold the text of their rows"

// convinces reports whether so many of its samples are enough.
func (c *candidate) convinces(samples int) bool {
	return samples >= minConfirmed && 2*samples > len(c.evidence)
}

// rank orders templates, the better first. Its parts count in their order.
func (c *candidate) rank() []int {
	var columns, places, filters, late, wildcards int
	for _, s := range c.parts {
		switch {
		case s.field >= 0:
			columns++
			filters += strings.Count(s.placeholder, "|")
			late += s.field
		case s.placeholder != "":
			places++
		case s.wild != "":
			wildcards++
		}
	}
	lacks := func(has bool) int {
		if has {
			return 0
		}
		return 1
	}
	return []int{
		// What the cached values say.
		-len(c.confirmed), lacks(c.unique), -c.strength, lacks(c.namedIn(c.literal())),
		// Of two that those cannot tell apart, the plainer.
		wildcards, -len(c.evidence), columns, -places, filters, late,
	}
}

// judge returns the templates to believe, and those that are worth a comment. Each sample goes to the best that explains it.
func judge(candidates []*candidate) (sure, doubts []*candidate) {
	candidates = slices.DeleteFunc(candidates, func(c *candidate) bool {
		// A field that is the same for all rows is part of a value that goes whole.
		_, field, inHash := strings.Cut(c.literal(), inField)
		hasFixedField := inHash && !strings.Contains(field, "\n")
		return len(c.evidence) < minConfirmed || !c.columnsVary() || hasFixedField
	})
	ranks := map[*candidate][]int{}
	for _, c := range candidates {
		c.weigh()
		ranks[c] = c.rank()
	}
	slices.SortFunc(candidates, func(a, b *candidate) int {
		return cmp.Or(slices.Compare(ranks[a], ranks[b]), cmp.Compare(a.Table.Name, b.Table.Name), cmp.Compare(a.template, b.template))
	})
	taken := map[string]bool{}
	for i, c := range candidates {
		fresh := 0
		for one := range c.evidence {
			if !taken[one.text] {
				fresh++
			}
		}
		if rival := rivalOf(c, candidates[i+1:], ranks); c.doubt == "" && rival != nil {
			c.doubt = "the rows of " + rival.Table.Name + " fit it as well"
		}
		switch {
		case 2*fresh <= len(c.evidence):
			continue
		case c.doubt == "":
			sure = append(sure, c)
		case c.isWorthAComment():
			doubts = append(doubts, c)
		default:
			continue
		}
		for one := range c.evidence {
			key, _, _ := strings.Cut(one.text, inField)
			taken[one.text] = true
			taken[key] = true
		}
	}
	return sure, doubts
}

// isWorthAComment reports whether a template in doubt is more likely than chance.
func (c *candidate) isWorthAComment() bool {
	mostlyConfirmed := 2*len(c.confirmed) > len(c.evidence)
	return len(c.evidence) >= minGuessed && (c.namedIn(c.literal()) || c.byText || mostlyConfirmed)
}

// rivalOf returns a template of another table that no evidence tells from c.
func rivalOf(c *candidate, worse []*candidate, ranks map[*candidate][]int) *candidate {
	const evidential = 4 // the leading parts of a rank
	for _, other := range worse {
		if !slices.Equal(ranks[c][:evidential], ranks[other][:evidential]) {
			break
		}
		if other.table != c.table && other.literal() == c.literal() {
			return other
		}
	}
	return nil
}
