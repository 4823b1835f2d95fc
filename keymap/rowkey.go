package keymap

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A Template is one key of one rule on one table, for tools that read rows from
// the table itself. It is for one goroutine.
type Template struct {
	// Name is as in a Scope.
	Rule, Text, Name string
	Table            sources.Table
	Caches           []Cache
	IgnoreCase       bool
	// Fields are what Render needs of a row, in order, and Identity the indexes
	// of those that the key is made of.
	Fields   []string
	Identity []int
	// Audit maps paths in the cached value to indexes of Fields.
	Audit map[string]int
	// Contains are the indexes of those whose text the cached value should hold.
	Contains []int

	bound    *bound
	key      *key
	renderer renderer
}

// Templates returns the keys that the rows of t name by themselves: not
// patterns, nor those that need a lookup or the cache.
func (m *Map) Templates(t sources.Table) []*Template {
	var all []*Template
	for _, r := range m.rules {
		b, ok := r.bind(t, r.fields)
		if !ok {
			continue
		}
		for _, k := range r.keys {
			if k.joined || k.op > sinks.OpField {
				continue
			}
			template := &Template{
				Rule:       r.Name,
				Text:       k.String(),
				Name:       k.Name(),
				Table:      t,
				Caches:     r.Caches,
				Fields:     slices.Clone(r.fields),
				Audit:      map[string]int{},
				bound:      b,
				key:        k,
				IgnoreCase: k.IgnoreCase,
				renderer:   renderer{asStored: true},
			}
			for _, a := range k.axes {
				if a.from == fromRow {
					template.Identity = append(template.Identity, a.index)
				}
			}
			for _, path := range slices.Sorted(maps.Keys(k.Audit)) {
				template.Audit[path] = len(template.Fields)
				template.Fields = append(template.Fields, k.Audit[path])
			}
			for _, name := range k.AuditContains {
				template.Contains = append(template.Contains, len(template.Fields))
				template.Fields = append(template.Fields, name)
			}
			all = append(all, template)
		}
	}
	return all
}

// Render returns the keys of a row in one of t.Caches.
func (t *Template) Render(row []sources.Value, c Cache) (keys []string, err error) {
	if len(row) >= t.bound.width && !t.bound.holds(row) {
		return nil, nil
	}
	return t.Spell(row, c)
}

// Spell is Render for any row, whatever the rule's condition says of it.
func (t *Template) Spell(row []sources.Value, c Cache) (keys []string, err error) {
	if len(row) < t.bound.width {
		return nil, errShortRow
	}
	r := &t.renderer
	r.spent = budget{}
	err = r.each(t.bound, t.key, row, nil, func() error {
		err := r.render(t.key)
		if err == nil {
			key, _ := r.stored(t.key, c.Prefix)
			keys = append(keys, key)
		}
		return err
	})
	return keys, err
}

// Parse returns the texts that a key has for the fields of Identity, unless filters hide one of them.
// A key can be divided in several ways, so see that the row which they find spells it.
func (t *Template) Parse(key string, c Cache) (texts []string, ok bool) {
	var axes []int
	expression, err := regexp.Compile("(?s)^" + regexp.QuoteMeta(c.Prefix) + t.capturing(t.key.text, &axes) + "$")
	if err != nil {
		return nil, false
	}
	match := expression.FindStringSubmatch(key)
	for i, a := range t.key.axes {
		if a.from != fromRow {
			continue
		}
		group := slices.Index(axes, i)
		if match == nil || group < 0 {
			return nil, false
		}
		texts = append(texts, match[1+group])
	}
	return texts, len(texts) > 0
}

// capturing returns an expression with a group for each bare placeholder, and adds their axes to a list.
func (t *Template) capturing(parts []part, axes *[]int) string {
	var expression strings.Builder
	for _, p := range parts {
		switch {
		case p.name == "":
			expression.WriteString(regexp.QuoteMeta(p.text))
		case len(p.filters) > 0:
			expression.WriteString(".*?")
		case p.axis < 0:
			expression.WriteString(t.capturing(p.nested, axes))
		default:
			expression.WriteString("(.*?)")
			*axes = append(*axes, p.axis)
		}
	}
	return expression.String()
}

// Holds reports whether the rule's condition is true of a row.
func (t *Template) Holds(row []sources.Value) bool { return t.bound.holds(row) }

// Notices reports whether an update of one field of a row counts for the rule.
func (t *Template) Notices(row []sources.Value, field string) bool {
	return t.bound.counts(&sources.Change{After: row, Changed: []string{field}})
}
