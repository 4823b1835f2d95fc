package keymap

import (
	"errors"
	"fmt"
	"slices"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/sources"
)

// Shapes returns what a purge of a rule removes from a cache: the keys that agree with a scope. A
// template whose keys cannot be told from their neighbours has no shape, and the error names it.
func (m *Map) Shapes(ruleName, cache string, known *Columns, scope Scope) ([]Shape, error) {
	r, prefix, err := m.find(ruleName, cache)
	if err != nil {
		return nil, err
	}
	var shapes []Shape
	for _, k := range r.keys {
		s := shaper{rule: r, key: k, columns: known.rules[r.Name], fixed: r.fix(k, scope)}
		shape, failure := s.whole(prefix)
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("%q cannot be purged: %w; give it a purge_match", k, failure))
			continue
		}
		shapes = append(shapes, shape)
	}
	return shapes, err
}

// fix returns the placeholders of k whose value a scope tells, by name.
func (r *rule) fix(k *key, scope Scope) map[string]sources.Value {
	fixed := map[string]sources.Value{}
	for _, a := range k.allAxes() {
		var v sources.Value
		var ok bool
		switch a.from {
		case fromList, fromLookup:
		case fromRow:
			v, ok = scope.Known.Value(a.name)
		default:
			v, ok = r.placeIn(a, scope.Table)
		}
		if ok {
			fixed[a.name] = v
		}
	}
	return fixed
}

// placeIn returns the value of an axis that comes from a table's name, if t has
// that part of it, and all of the rule's tables that fit t agree.
func (r *rule) placeIn(a axis, t sources.Table) (sources.Value, bool) {
	var values []string
	for _, pattern := range r.Tables {
		if t.DB == "" || !(sources.Watch{Table: pattern}).Matches(t) {
			continue
		}
		b := bound{table: t}
		b.captures, _ = glob.Captures(pattern.DB, t.DB)
		if t.Name != "" {
			inName, _ := glob.Captures(pattern.Name, t.Name)
			b.captures = append(b.captures, inName...)
		} else if a.from == fromTable || a.from == fromCapture && a.index >= len(b.captures) {
			return sources.Value{}, false
		}
		values = append(values, b.place(a))
	}
	values = slices.Compact(values)
	if len(values) != 1 {
		return sources.Value{}, false
	}
	return text(values[0]), true
}

// narrowed returns the part of a purge_match's shape that agrees with the fixed placeholders.
func (s shaper) narrowed(shape Shape, prefix string) Shape {
	if len(s.fixed) == 0 {
		return shape
	}
	parts := slices.Clone(s.key.text)
	for i, p := range parts {
		if _, ok := s.fixed[p.name]; ok {
			if f := s.form(p); len(f.Items) == 1 {
				parts[i] = part{text: f.Items[0].Text}
				if s.key.Pattern != "" {
					parts[i].text = glob.Escape(parts[i].text)
				}
			}
		}
	}
	agreeing := glob.Escape(prefix) + outline(parts, s.key.Pattern != "")
	return Shape{Prefix: shape.Prefix, Fits: func(key string) bool { return shape.Fits(key) && glob.Match(agreeing, key) }}
}
