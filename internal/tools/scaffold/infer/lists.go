package infer

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/invalidator/invalidator/internal/scan/inventory"
	"github.com/invalidator/invalidator/sources"
)

// A key that no row spells, such as that of a menu or of a page of all products, is
// explained by its value: it goes with any change to a table whose rows that lists.

const (
	// minListed rows of one table make a value a list.
	minListed = 3
	// maxSiblings keys may differ in their last word alone. With more, that word is probably a value.
	maxSiblings = 8
)

var (
	// A listKey has words and, before those or as a version, small numbers.
	listKey   = regexp.MustCompile(`^[^A-Za-z0-9]*([0-9][^A-Za-z0-9]+)?(([A-Za-z]{1,24}|v[0-9]{1,3})([^A-Za-z0-9]+|$))*$`)
	printable = regexp.MustCompile(`^[ -~]*$`)
	ranking   = regexp.MustCompile(`(?i)top|best|popular|trending|hot`)
)

// findLists returns a finding for each table of each list among some keys, and the keys that are left.
func (n *Inference) findLists(ctx context.Context, keys []string) (found []Finding, left []string, err error) {
	lists := map[string]*candidate{}
	members := map[string][]string{}
	siblings := map[string]int{}
	head := func(template string) string { return strings.TrimRightFunc(template, unicode.IsLetter) }
	for _, key := range keys {
		if len(key) > maxKeyBytes || !listKey.MatchString(pageNumber.ReplaceAllString(key, ":")) || !printable.MatchString(key) {
			continue
		}
		c := newCandidate(nil, anchor{}, []spelling{{text: key, field: -1}})
		if lists[c.template] == nil {
			lists[c.template] = c
			siblings[head(c.template)]++
		}
		members[c.template] = append(members[c.template], key)
	}
	left = keys
	for _, template := range slices.Sorted(maps.Keys(lists)) {
		c := lists[template]
		c.compile()
		crowded := siblings[head(template)] > maxSiblings && strings.ContainsFunc(head(template), unicode.IsLetter)
		if crowded || n.namesRow(c.literal()) || inventory.NoCacheWord(template) != "" || c.overreaches(keys) {
			continue
		}
		tables, counts, err := n.listed(ctx, members[template])
		if err != nil {
			return nil, nil, err
		}
		if tables == nil {
			continue
		}
		f := Finding{Key: keyOf(c.parts), Listed: true, Counts: counts}
		var explained []int
		explained, left = divide(left, []*candidate{c})
		f.Keys = explained[0]
		for _, t := range n.around(tables, counts || ranking.MatchString(template)) {
			f.Family = t.Family
			found = append(found, f)
		}
	}
	return found, left, nil
}

// namesRow reports whether a word of a key is the text of a row, and so a value that the file must not show.
func (n *Inference) namesRow(key string) bool {
	words := strings.FieldsFunc(strings.ToLower(key), func(r rune) bool { return !unicode.IsLetter(r) })
	return slices.ContainsFunc(words[min(len(words), 1):], func(word string) bool { return n.texts[word] })
}

// listed returns the tables whose rows the values of some keys show, if they are lists, and whether they hold other numbers too.
func (n *Inference) listed(ctx context.Context, keys []string) (tables []*table, counts bool, err error) {
	s := newSampler(n.Cache)
	if err := s.read(ctx, keys[:min(len(keys), samplesPerShape)]); err != nil {
		return nil, false, err
	}
	isList := false
	for _, one := range s.all {
		rows := map[*table]map[*knownRow]bool{}
		known := row{{Text: one.text}}
		for _, found := range n.known.in(one) {
			if rows[found.table] == nil {
				rows[found.table] = map[*knownRow]bool{}
			}
			rows[found.table][found.knownRow] = true
			known = append(known, sources.Value{Text: found.numbers})
			isList = isList || len(rows[found.table]) >= minListed
			if !slices.Contains(tables, found.table) {
				tables = append(tables, found.table)
			}
		}
		explained := numbersOf(known)
		text, readable := one.value.Spelt()
		for number := range numbersOf(row{{Text: string(text)}}) {
			counts = counts || !explained[number]
		}
		counts = counts || !readable
	}
	if !isList {
		return nil, false, nil
	}
	return tables, counts, nil
}

// around returns the tables that a list shows, and those that it may show without a known text:
//   - a table that ties two of them together,
//   - a child of one, if the value counts something,
//   - a child or a parent that was too large to read.
func (n *Inference) around(shown []*table, counts bool) (all []*table) {
	for _, t := range n.tables {
		shownParents := 0
		isParent := false
		for _, ref := range n.references {
			if ref.child == t && slices.Contains(shown, ref.parent) {
				shownParents++
			}
			if ref.parent == t && slices.Contains(shown, ref.child) {
				isParent = true
			}
		}
		isChild := shownParents > 0
		switch {
		case slices.Contains(shown, t),
			shownParents > 1,
			isChild && counts,
			n.known.partly[t] && (isChild || isParent):
			all = append(all, t)
		}
	}
	return all
}
