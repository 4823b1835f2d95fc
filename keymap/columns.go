package keymap

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/keymap/template"
	"github.com/invalidator/invalidator/sources"
)

const columnsVersion = 1

// Columns remembers what the placeholders of each rule have been able to hold.
// A purge needs that after the table is dropped, and without a database login,
// so it is stored, as JSON. The zero value knows nothing.
type Columns struct {
	rules map[string]map[string]column
	// labels holds, for each rule and placeholder, its Labels as a set.
	labels map[[2]string]map[string]bool
	// seen holds, for each rule and placeholder, the closed kinds that its values have had.
	seen map[string]map[string][]sources.Kind
}

type column struct {
	Kind   sources.Kind `json:"kind"`
	Labels []string     `json:"labels,omitempty"`
	Set    bool         `json:"set,omitempty"`
	Size   int          `json:"size,omitempty"`
	// element says that these are the elements of an array.
	element bool
}

// columnFor returns what a placeholder can hold that names c.
func columnFor(c sources.Column) column {
	if c.Element != nil {
		elements := columnFor(*c.Element)
		elements.element = true
		return elements
	}
	return column{Kind: c.Kind, Labels: c.Labels, Set: c.Set, Size: c.Size}
}

func (c column) form() template.Form {
	return template.ColumnForm(sources.Column{Kind: c.Kind, Labels: c.Labels, Set: c.Set, Size: c.Size})
}

type storedColumns struct {
	Version int                                  `json:"v"`
	Rules   map[string]map[string]column         `json:"rules"`
	Seen    map[string]map[string][]sources.Kind `json:"seen,omitempty"`
}

// MarshalJSON implements json.Marshaler.
func (c *Columns) MarshalJSON() ([]byte, error) {
	return json.Marshal(storedColumns{Version: columnsVersion, Rules: c.rules, Seen: c.seen})
}

// UnmarshalJSON implements json.Unmarshaler.
func (c *Columns) UnmarshalJSON(data []byte) error {
	var stored storedColumns
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	if stored.Version != columnsVersion {
		return fmt.Errorf("column types have version %d, not %d", stored.Version, columnsVersion)
	}
	*c = Columns{rules: stored.Rules, seen: stored.Seen}
	return nil
}

// Add has c know what another does, too.
func (c *Columns) Add(other *Columns) {
	for rule, columns := range other.rules {
		for name, next := range columns {
			c.add(rule, name, next)
		}
	}
	for rule, columns := range other.seen {
		for name, kinds := range columns {
			for _, kind := range kinds {
				c.see(rule, name, sources.Value{Kind: kind})
			}
		}
	}
}

// Learn adds the tables as they are now to known. It never narrows: keys from
// before an ALTER may still be in the cache.
func (m *Map) Learn(known *Columns, tables []sources.TableInfo) {
	for _, r := range m.rules {
		for _, t := range tables {
			b, ok := r.bind(t.Table, nil)
			if !ok {
				continue
			}
			for _, k := range r.keys {
				for _, a := range k.allAxes() {
					switch a.from {
					case fromList, fromLookup:
					case fromRow:
						for _, c := range r.columns(t, a.name) {
							known.learn(r.Name, a.name, c)
						}
					default:
						known.add(r.Name, a.name, b.placeColumn(a, t))
					}
				}
			}
		}
	}
}

// LearnLookups adds the columns of the rules' lookups to known. Describe gives those of
// one query, or none if it cannot.
func (m *Map) LearnLookups(known *Columns, tables []sources.TableInfo, describe func(q sources.Query, args []sources.Value) []sources.Column) {

	for _, r := range m.rules {
		described := map[sources.Table]bool{}
		for _, t := range tables {
			b, ok := r.bind(t.Table, nil)
			if !ok || r.lookup == nil {
				continue
			}
			q := b.queryOf()
			if described[q.Table] {
				continue
			}
			described[q.Table] = true
			found := sources.TableInfo{Columns: describe(q, slices.Repeat(nullValue, len(r.lookup.args)))}
			for i, field := range q.Fields {
				for _, c := range r.columns(found, field) {
					known.learn(r.Name, r.lookupColumn(i), c)
				}
			}
		}
	}
}

func (c *Columns) learn(rule, name string, from sources.Column) {
	if from.Usual {
		c.see(rule, name, sources.Value{Kind: from.Kind})
		from = sources.Column{Kind: sources.Text}
	}
	c.add(rule, name, columnFor(from))
}

// add widens what a placeholder can hold. Types that disagree make it any text.
func (c *Columns) add(rule, name string, next column) {
	if c.rules == nil {
		c.rules = map[string]map[string]column{}
	}
	if c.labels == nil {
		c.labels = map[[2]string]map[string]bool{}
	}
	if c.rules[rule] == nil {
		c.rules[rule] = map[string]column{}
	}
	old, known := c.rules[rule][name]
	switch {
	case !known, old.Kind == sources.Unknown, old.Kind == sources.List && next.element: // a type that was not known then
	case old.Kind != next.Kind || old.Set != next.Set || old.Size != next.Size || (old.Labels == nil) != (next.Labels == nil):
		next = column{Kind: sources.Text}
	default:
		old.Labels = c.unite([2]string{rule, name}, old.Labels, next.Labels)
		next = old
	}
	c.rules[rule][name] = next
}

// unite appends the labels that are new. The names of tables make long lists of them.
func (c *Columns) unite(id [2]string, labels, more []string) []string {
	has := c.labels[id]
	if has == nil {
		has = map[string]bool{}
		c.labels[id] = has
		labels = slices.Clone(labels)
		for _, label := range labels {
			has[label] = true
		}
	}
	for _, label := range more {
		if !has[label] {
			has[label] = true
			labels = append(labels, label)
		}
	}
	return labels
}

// Observe adds to known which closed kinds of value some rows of a table hold, where no type says so.
func (m *Map) Observe(known *Columns, t sources.Table, rows ...[]sources.Value) {
	watch, _ := m.Watches().For(t)
	for _, r := range m.rules {
		if !r.covers(t) {
			continue
		}
		for _, k := range r.keys {
			for _, a := range k.axes {
				i := slices.Index(watch.Fields, a.name)
				for _, row := range rows {
					if a.from == fromRow && i >= 0 && row != nil {
						known.see(r.Name, a.name, append([]sources.Value{row[i]}, row[i].Items...)...)
					}
				}
			}
		}
	}
}

// see notes the kinds of some values of a placeholder, unless they are free text.
func (c *Columns) see(rule, name string, values ...sources.Value) {
	for _, v := range values {
		if (column{Kind: v.Kind}).form().Free || slices.Contains(c.seen[rule][name], v.Kind) {
			continue
		}
		if c.seen == nil {
			c.seen = map[string]map[string][]sources.Kind{}
		}
		if c.seen[rule] == nil {
			c.seen[rule] = map[string][]sources.Kind{}
		}
		c.seen[rule][name] = append(c.seen[rule][name], v.Kind)
	}
}

// seenForm returns the form of the values that a placeholder has been seen to give. It is free if there are none.
func (c *Columns) seenForm(rule string, k *key, p part) template.Form {
	if p.cached || p.axis < 0 {
		return template.FreeForm
	}
	var patterns []string
	for _, kind := range c.seen[rule][k.axes[p.axis].name] {
		f := column{Kind: kind}.form()
		for _, step := range p.filters {
			f = f.Through(step)
		}
		if !f.Free {
			patterns = append(patterns, f.Regexp())
		}
	}
	if len(patterns) == 0 {
		return template.FreeForm
	}
	return template.Fitting(strings.Join(patterns, "|"))
}
