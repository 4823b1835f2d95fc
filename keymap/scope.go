package keymap

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/keymap/template"
	"github.com/invalidator/invalidator/sources"
)

// Shapes returns what a purge of a rule removes from a cache: the keys that agree with a scope. A template
// whose keys cannot be told from their neighbours has no shape, and the error names it.
func (m *Map) Shapes(ruleName, cache string, known *Columns, scope Scope) ([]Shape, error) {
	return m.shapes(ruleName, cache, known, scope, func(_ shaper, _ string, failure error) ([]Shape, error) { return nil, failure })
}

// LooseShapes is Shapes, but a template with free text gets a Loose shape, and another for the forms that its fields have been seen to have.
func (m *Map) LooseShapes(ruleName, cache string, known *Columns, scope Scope) ([]Shape, error) {
	return m.shapes(ruleName, cache, known, scope, func(s shaper, prefix string, failure error) (shapes []Shape, _ error) {
		if s.key.PurgeMatch != "" || s.key.Field != "" {
			return nil, failure
		}
		s.standIn = func(p part, _ template.Form) (template.Form, bool) {
			seen := known.seenForm(ruleName, s.key, p)
			return seen, seen.Closed()
		}
		if seen, err := s.whole(prefix); err == nil {
			shapes = append(shapes, seen)
		}
		s.standIn = func(_ part, f template.Form) (template.Form, bool) { return f, true }
		loose, err := s.whole(prefix)
		if err != nil {
			loose.Prefix = glob.Prefix(loose.Glob)
			loose.Fits = globShape(loose.Glob).Fits
			loose.Given = nil
		}
		loose.Loose = &s.key.Key
		return append(shapes, loose), nil
	})
}

// shapes leaves it to otherwise what becomes of a template that has none.
func (m *Map) shapes(ruleName, cache string, known *Columns, scope Scope, otherwise func(shaper, string, error) ([]Shape, error)) (all []Shape, err error) {
	r, prefix, err := m.find(ruleName, cache)
	if err != nil {
		return nil, err
	}
	for _, k := range r.keysIn(scope) {
		s := shaper{rule: r, key: k, columns: known.rules[r.Name], fixed: r.fix(k, scope)}
		shape, failure := s.whole(prefix)
		shapes := []Shape{shape}
		if failure != nil {
			shapes, failure = otherwise(s, prefix, failure)
		}
		all = append(all, shapes...)
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("%q cannot be purged: %w; give it a purge_match", k, failure))
		}
	}
	return all, err
}

// keysIn returns the templates that a scope concerns. If the rule no longer has the one that it names, any may have taken its place.
func (r *rule) keysIn(scope Scope) []*key {
	named := slices.DeleteFunc(slices.Clone(r.keys), func(k *key) bool { return k.Name() != scope.Template })
	if len(named) == 0 {
		return r.keys
	}
	return named
}

// Split returns a scope for each template that another concerns, by a text that stands for its keys.
// Scopes that differ only in what their template does not show have the same text.
func (m *Map) Split(ruleName string, scope Scope) map[string]Scope {
	r, split := m.named[ruleName], map[string]Scope{}
	for _, k := range r.keysIn(scope) {
		fixed := r.fix(k, scope)
		id := strconv.Quote(k.Name())
		for _, name := range slices.Sorted(maps.Keys(fixed)) {
			id += fmt.Sprintf(" %q=%q", name, sources.RowID([]sources.Value{fixed[name]}))
		}
		scope.Template = k.Name()
		split[id] = scope
	}
	return split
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
		if t.DB == "" || !t.Fits(pattern) {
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
	agreeing := s.agreeing(prefix)
	return Shape{Prefix: shape.Prefix, Fits: func(key string) bool { return shape.Fits(key) && glob.Match(agreeing, key) }}
}

// agreeing returns the glob in which each placeholder that is not fixed is any text.
func (s shaper) agreeing(prefix string) string {
	parts := slices.Clone(s.key.text)
	for i, p := range parts {
		if _, ok := s.fixed[p.name]; ok && !s.key.IgnoreCase {
			if f := s.form(p); len(f.Items) == 1 {
				parts[i] = part{text: f.Items[0].Text}
				if s.key.Pattern != "" {
					parts[i].text = glob.Escape(parts[i].text)
				}
			}
		}
	}
	return glob.Escape(prefix) + outline(parts, s.key.Pattern != "")
}
