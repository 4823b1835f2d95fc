package infer

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/keymap"
)

// A candidate is a template by which rows spell some samples.
type candidate struct {
	*table
	key    keymap.Key
	parts  []spelling
	unique bool
	// evidence has each of those samples, with what its value holds of its rows.
	evidence map[*sample][]witness

	// whole fits the text of its samples and ofKey their keys. Each has the text longest in it.
	whole, ofKey *regexp.Regexp
	longest      string

	// These are set by weigh.
	confirmed []*sample
	columns   []string
	strength  int
	doubt     string
}

// A witness is the text of a column, found in a cached value.
type witness struct {
	column, text string
	number       bool
}

func (w witness) in(s *sample) bool {
	if w.number {
		return s.value.Textual && s.value.HoldsNumber(w.text)
	}
	return s.value.Holds(w.text)
}

var braces = strings.NewReplacer("{", "{{", "}", "}}")

func newCandidate(t *table, a anchor, parts []spelling) *candidate {
	c := &candidate{table: t, parts: parts, unique: a.unique, evidence: map[*sample][]witness{}}
	c.key.Key, c.key.Field, _ = strings.Cut(c.write(braces.Replace, func(s spelling) string { return s.placeholder }), inField)
	return c
}

func (c *candidate) write(literal func(string) string, placeholder func(spelling) string) (text string) {
	for _, s := range c.parts {
		if s.placeholder == "" {
			text += literal(s.text)
		} else {
			text += placeholder(s)
		}
	}
	return text
}

// literal returns its text without the placeholders.
func (c *candidate) literal() string {
	return c.write(func(s string) string { return s }, func(spelling) string { return "\n" })
}

func (c *candidate) compile() {
	if c.whole != nil {
		return
	}
	pattern := c.write(regexp.QuoteMeta, func(s spelling) string { return cmp.Or(s.form, `[^:\x00]+`) })
	ofKey, _, _ := strings.Cut(pattern, inField)
	c.whole, c.ofKey = regexp.MustCompile("^"+pattern+"$"), regexp.MustCompile("^"+ofKey+"$") // all in them is quoted UTF-8
	literal, _, _ := strings.Cut(c.literal(), inField)
	c.longest = slices.MaxFunc(strings.Split(literal, "\n"), func(a, b string) int { return cmp.Compare(len(a), len(b)) })
}

func (c *candidate) fits(text string) bool {
	c.compile()
	return strings.Contains(text, c.longest) && c.whole.MatchString(text)
}

// without returns the keys that c does not explain, and how many it does.
func (c *candidate) without(keys []string) (left []string, n int) {
	c.compile()
	left = slices.DeleteFunc(keys, func(key string) bool { return strings.Contains(key, c.longest) && c.ofKey.MatchString(key) })
	return left, len(keys) - len(left)
}

func (c *candidate) finding() Finding {
	f := Finding{Family: c.Family, Key: c.key, Tried: len(c.evidence), Confirmed: len(c.confirmed), Witnesses: c.columns, Doubt: c.doubt}
	f.Glob, _, _ = strings.Cut(c.write(glob.Escape, func(spelling) string { return "*" }), inField)
	for _, s := range c.parts {
		if s.field >= 0 {
			f.Columns = append(f.Columns, c.fields[s.field])
		}
	}
	if c.doubt != "" {
		f.Key.Key, f.Key.Field = generation.ReplaceAllString(f.Key.Key, "…"), generation.ReplaceAllString(f.Key.Field, "…")
	}
	return f
}
