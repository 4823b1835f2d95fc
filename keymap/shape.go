package keymap

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/keymap/template"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A Shape fits every key that one template can render in one cache.
type Shape struct {
	// Prefix starts each of them.
	Prefix string
	Fits   func(key string) bool
	// Glob fits all of them, and perhaps more.
	Glob string
	// Fields, if set, says which fields of such a key are meant. The key itself stays.
	Fields func(field string) bool
	// Loose, if set, is a template with free text, and so Fits may take keys for its own that are not.
	Loose *Key

	// Follow, if set, is what to do with such a key instead of deleting it: it is a counter or a set.
	Follow *sinks.Delete
	// Given, if set, returns Fits for what the cache holds now; cached is as for Complete.
	// Without those values, no key fits.
	Given func(cached func(key string) []string) (fits func(key string) bool, err error)
}

// A Shapeless is a template whose keys cannot be told from their neighbours, and why.
type Shapeless struct {
	Template string
	Why      error
}

// A ShapelessError lists all those of a rule.
type ShapelessError []Shapeless

func (e ShapelessError) Error() string {
	lines := make([]string, len(e))
	for i, s := range e {
		lines[i] = fmt.Sprintf("%q cannot be purged: %v; give it a purge_match", s.Template, s.Why)
	}
	return strings.Join(lines, "\n")
}

// Outlines returns a loose shape for each template of a rule, in which any
// placeholder is any text. They serve to explain keys, never to delete them.
func (m *Map) Outlines(ruleName, cache string) []Shape {
	r, prefix, err := m.find(ruleName, cache)
	if err != nil {
		return nil
	}
	shapes := make([]Shape, len(r.keys))
	for i, k := range r.keys {
		shapes[i] = globShape(glob.Escape(prefix) + outline(k.text, k.Pattern != ""))
	}
	return shapes
}

// Patterns returns, for each pattern of the rules in a cache, a glob that covers all that it can render.
func (m *Map) Patterns(cache string) (globs []string) {
	for _, r := range m.rules {
		for _, c := range r.Caches {
			for _, k := range r.keys {
				if c.Name == cache && (k.Pattern != "" || k.IgnoreCase) {
					globs = append(globs, glob.Widen(glob.Escape(c.Prefix)+outline(k.text, k.Pattern != "")))
				}
			}
		}
	}
	return globs
}

func globShape(pattern string) Shape {
	return Shape{Prefix: glob.Prefix(pattern), Glob: pattern, Fits: func(key string) bool { return glob.Match(pattern, key) }}
}

// Shapes returns what a purge of a rule removes from a cache: the keys that agree with a scope. A template
// whose keys cannot be told from their neighbours has no shape, and the error names it.
func (m *Map) Shapes(ruleName, cache string, known *Columns, scope Scope) ([]Shape, error) {
	return m.shapes(ruleName, cache, known, scope, func(_ shaper, _ string, failure error) ([]Shape, error) { return nil, failure })
}

// LooseShapes is Shapes, but a template with free text gets two:
//   - one for the forms that its fields have been seen to have, if there are any;
//   - a Loose one, in which the free text may be anything.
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

// A fallback gives the shapes of a template that has no exact one, for some reason.
type fallback func(s shaper, prefix string, why error) ([]Shape, error)

// shapes returns those of the templates in a scope, and lists the ones for which even the fallback has none.
func (m *Map) shapes(ruleName, cache string, known *Columns, scope Scope, otherwise fallback) (all []Shape, err error) {
	r, prefix, err := m.find(ruleName, cache)
	if err != nil {
		return nil, err
	}
	var shapeless ShapelessError
	for _, k := range r.keysIn(scope) {
		s := shaper{rule: r, key: k, columns: known.rules[r.Name], fixed: r.fix(k, scope)}
		shape, failure := s.whole(prefix)
		shapes := []Shape{shape}
		if failure != nil {
			shapes, failure = otherwise(s, prefix, failure)
		}
		all = append(all, shapes...)
		if failure != nil {
			shapeless = append(shapeless, Shapeless{k.String(), failure})
		}
	}
	if shapeless != nil {
		return all, shapeless
	}
	return all, nil
}

// Split returns a scope for each template within a scope, by a text that stands for its keys.
// Two scopes that differ only in what their template does not show get the same text.
func (m *Map) Split(ruleName string, scope Scope) map[string]Scope {
	r := m.named[ruleName]
	split := map[string]Scope{}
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

// placeIn returns the value of a placeholder that comes from a table's name, such as {$1}.
// It reports false if t lacks that part of a name, or if those of the rule's globs that fit t disagree on the value.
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
		} else if a.from == fromTable || (a.from == fromCapture && a.index >= len(b.captures)) {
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
