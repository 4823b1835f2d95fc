package infer

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/keymap/template"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/sources"
)

// A candidate is a template by which the rows of one table spell some samples.
type candidate struct {
	*table
	// template is that of the key, and of any field of a hash.
	template string
	parts    []spelling
	// unique says that the template names one row.
	unique bool
	// byText says that it names that row by more than a number.
	byText bool
	// rows are those that spell each sample.
	rows map[*sample][]row
	// spelt has the texts that each placeholder has had.
	spelt map[string]map[string]bool
	// member is the table of the family in which the first row was found.
	member sources.Table
	// evidence has each sample that a row spells, with the texts of that row that its value holds.
	evidence map[*sample][]clue

	// whole fits a sample's key and field, and ofKey the key alone. Compile sets them, and the next two.
	whole, ofKey *regexp.Regexp
	// head is the fixed text that starts the keys, and longest the longest fixed text in them.
	head, longest string

	// confirmed are the samples whose values tell their row from the others. Weigh sets it, and the rest.
	confirmed []*sample
	// columns are those whose texts did so, and strength is the length of those texts together.
	columns  []string
	strength int
	// doubt, if set, is why the template must not become a rule.
	doubt string
}

// A clue is the text of a column, found in a cached value.
type clue struct {
	column, text string
	number       bool
}

func (w clue) in(s *sample) bool {
	if w.number {
		return s.value.Textual && s.value.HoldsNumber(w.text)
	}
	return s.value.Holds(w.text)
}

func newCandidate(t *table, a anchor, parts []spelling) *candidate {
	c := &candidate{
		table:    t,
		parts:    vary(parts),
		unique:   a.unique,
		evidence: map[*sample][]clue{},
		rows:     map[*sample][]row{},
		spelt:    map[string]map[string]bool{},
	}
	c.template = c.write(template.Escape, func(s spelling) string { return s.placeholder + s.wild })
	return c
}

// write joins the parts, each as one of two functions writes it.
func (c *candidate) write(literal func(string) string, placeholder func(spelling) string) (text string) {
	for _, s := range c.parts {
		if s.literal() {
			text += literal(s.text)
		} else {
			text += placeholder(s)
		}
	}
	return text
}

// literal returns the template's text, with a line break in place of each placeholder.
func (c *candidate) literal() string {
	return c.write(func(s string) string { return s }, func(spelling) string { return "\n" })
}

func (c *candidate) compile() {
	if c.whole != nil {
		return
	}
	pattern := c.write(regexp.QuoteMeta, func(s spelling) string { return cmp.Or(s.form, `[^:\x00]+`) })
	ofKey, _, _ := strings.Cut(pattern, inField)
	// All text in the pattern is quoted UTF-8, so it compiles.
	c.whole = regexp.MustCompile("^" + pattern + "$")
	c.ofKey = regexp.MustCompile("^" + ofKey + "$")

	literal, _, _ := strings.Cut(c.literal(), inField)
	fixed := strings.Split(literal, "\n")
	c.head = fixed[0]
	c.longest = slices.MaxFunc(fixed, func(a, b string) int { return cmp.Compare(len(a), len(b)) })
}

// mayFit rules out most keys at far less cost than an expression has. It needs compile.
func (c *candidate) mayFit(key string) bool {
	return strings.HasPrefix(key, c.head) && strings.Contains(key, c.longest)
}

func (c *candidate) fits(text string) bool {
	c.compile()
	return c.mayFit(text) && c.whole.MatchString(text)
}

// divide gives each key to the first of some candidates that explains it. It returns how many each has got, and the other keys.
func divide(keys []string, candidates []*candidate) (counts []int, left []string) {
	byHead := map[string][]int{}
	var lengths []int
	for i, c := range candidates {
		c.compile()
		byHead[c.head] = append(byHead[c.head], i)
		lengths = append(lengths, len(c.head))
	}
	slices.Sort(lengths)
	lengths = slices.Compact(lengths)

	counts = make([]int, len(candidates))
	for _, key := range keys {
		first := len(candidates)
		for _, length := range lengths {
			if length > len(key) {
				break
			}
			for _, i := range byHead[key[:length]] {
				if c := candidates[i]; i < first && c.mayFit(key) && c.ofKey.MatchString(key) {
					first = i
				}
			}
		}
		if first < len(candidates) {
			counts[first]++
		} else {
			left = append(left, key)
		}
	}
	return counts, left
}

// example returns one of the keys that it spells, or "".
func (c *candidate) example() (key string) {
	for one := range c.evidence {
		key, _, _ = strings.Cut(one.text, inField)
	}
	return key
}

// overreaches reports whether c's wildcards would take a key that it does not explain.
func (c *candidate) overreaches(keys []string) bool {
	pattern := c.write(regexp.QuoteMeta, func(s spelling) string {
		return cmp.Or(strings.Replace(s.wild, "*", ".*", 1), s.form, `[^:\x00]+`)
	})
	ofKey, _, _ := strings.Cut(pattern, inField)
	wide := regexp.MustCompile("^" + ofKey + "$") // all text in it is quoted UTF-8
	return slices.ContainsFunc(keys, func(key string) bool {
		return c.mayFit(key) && wide.MatchString(key) && !c.ofKey.MatchString(key)
	})
}

// keyFields lists the fields that its key shows.
func (c *candidate) keyFields() (fields []int) {
	for _, s := range c.parts {
		if s.literal() && strings.Contains(s.text, inField) {
			break
		}
		if s.field >= 0 {
			fields = append(fields, s.field)
		}
	}
	return fields
}

// finding returns the candidate as its caller sees it. One in doubt does not show what looks like a generation.
func (c *candidate) finding() Finding {
	f := Finding{
		Family:       c.Family,
		Key:          keyOf(c.parts),
		Tried:        len(c.evidence),
		Confirmed:    len(c.confirmed),
		ColumnsFound: c.columns,
		Doubt:        c.doubt,
	}
	f.Glob, _, _ = strings.Cut(c.write(glob.Escape, func(s spelling) string { return cmp.Or(s.wild, "*") }), inField)
	f.Columns = c.names(c.keyFields())
	if c.doubt != "" {
		f.Key.Key = generation.ReplaceAllString(f.Key.Key, "…")
		f.Key.Pattern = generation.ReplaceAllString(f.Key.Pattern, "…")
	}
	return f
}

// columnsVary reports whether each of its columns has more than one value among its samples. A part that is
// the same in every key, such as Django's ":1:", only happens to equal some column.
func (c *candidate) columnsVary() bool {
	for _, s := range c.parts {
		if s.field >= 0 && len(c.spelt[s.placeholder]) < 2 {
			return false
		}
	}
	return true
}
