package keymap

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/invalidator/invalidator/sources"
)

const columnsVersion = 1

// Columns remembers what the placeholders of each rule have been able to hold.
// A purge needs that after the table is dropped, and without a database login,
// so it is stored, as JSON. The zero value knows nothing.
type Columns struct {
	rules map[string]map[string]column
}

type column struct {
	Kind   sources.Kind `json:"kind"`
	Labels []string     `json:"labels,omitempty"`
	Set    bool         `json:"set,omitempty"`
	Size   int          `json:"size,omitempty"`
}

type storedColumns struct {
	Version int                          `json:"v"`
	Rules   map[string]map[string]column `json:"rules"`
}

// MarshalJSON implements json.Marshaler.
func (c *Columns) MarshalJSON() ([]byte, error) {
	return json.Marshal(storedColumns{Version: columnsVersion, Rules: c.rules})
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
	c.rules = stored.Rules
	return nil
}

// Learn adds the tables as they are now to known. It never narrows: keys from
// before an ALTER may still be in the cache.
func (m *Map) Learn(known *Columns, tables []sources.TableInfo) {
	if known == nil {
		panic("keymap.Learn: known is nil")
	}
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
							known.add(r.Name, a.name, column{Kind: c.Kind, Labels: c.Labels, Set: c.Set, Size: c.Size})
						}
					default:
						known.add(r.Name, a.name, column{Kind: sources.Text, Labels: []string{b.place(a)}})
					}
				}
			}
		}
	}
}

// columns returns a column or, once for each of its kinds, a field.
func (r *rule) columns(t sources.TableInfo, name string) []sources.Column {
	return slices.DeleteFunc(slices.Concat(t.Columns, t.Fields), func(c sources.Column) bool { return !r.sameName(c.Name, name) })
}

func (r *rule) column(t sources.TableInfo, name string) (sources.Column, bool) {
	if found := r.columns(t, name); len(found) > 0 {
		return found[0], true
	}
	return sources.Column{}, false
}

func (c *Columns) add(rule, name string, next column) {
	if c.rules == nil {
		c.rules = map[string]map[string]column{}
	}
	if c.rules[rule] == nil {
		c.rules[rule] = map[string]column{}
	}
	old, known := c.rules[rule][name]
	switch {
	case !known, old.Kind == sources.Unknown: // a type that was not known then
	case old.Kind != next.Kind || old.Set != next.Set || old.Size != next.Size || (old.Labels == nil) != (next.Labels == nil):
		next = column{Kind: sources.Text}
	default:
		for _, label := range next.Labels {
			if !slices.Contains(old.Labels, label) {
				old.Labels = append(slices.Clip(old.Labels), label)
			}
		}
		next = old
	}
	c.rules[rule][name] = next
}
