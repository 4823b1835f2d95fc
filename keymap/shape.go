package keymap

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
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
				if c.Name == cache && k.Pattern != "" {
					globs = append(globs, glob.Widen(glob.Escape(c.Prefix)+outline(k.text, true)))
				}
			}
		}
	}
	return globs
}

func (m *Map) find(ruleName, cache string) (r *rule, prefix string, err error) {
	if i := slices.IndexFunc(m.rules, func(r *rule) bool { return r.Name == ruleName }); i >= 0 {
		for _, c := range m.rules[i].Caches {
			if c.Name == cache {
				return m.rules[i], c.Prefix, nil
			}
		}
	}
	return nil, "", fmt.Errorf("there is no rule %q for cache %q", ruleName, cache)
}

func globShape(pattern string) Shape {
	return Shape{Prefix: glob.Prefix(pattern), Fits: func(key string) bool { return glob.Match(pattern, key) }}
}

type shaper struct {
	rule    *rule
	key     *key
	columns map[string]column
	// fixed holds the placeholders that have one value.
	fixed map[string]sources.Value
	// values gives those of a cached var whose key is the same for every row.
	values func(p part) []string
	// free, if set, gives the form that stands in for a placeholder of free text.
	free func(p part) template.Form
}

// whole is shape with all that a purge must know.
func (s shaper) whole(prefix string) (Shape, error) {
	shape, err := s.shape(prefix)
	shape.Glob = s.agreeing(prefix)
	if op := s.key.op.Base(); op == sinks.OpMembers || op == sinks.OpBump {
		shape.Follow = &sinks.Delete{Op: op, Field: s.key.MemberPrefix}
	}
	if !waits(s.key.text) && (s.key.match == nil || !waits(s.key.match.text)) {
		return shape, err
	}
	shape.Given = func(cached func(key string) []string) (func(string) bool, error) {
		var failure error
		given := s
		given.values = func(p part) []string {
			p.filters = nil
			draft, _ := new(renderer).draftOf(&p) // it has no placeholder that could fail
			values, err := finish(placePrefix(string(draft), prefix), false, cached)
			failure = cmp.Or(failure, err)
			return values
		}
		shape, err := given.shape(prefix)
		return shape.Fits, cmp.Or(failure, err)
	}
	return shape, err
}

// constant reports whether parts use nothing of a row.
func constant(parts []part) bool {
	return !slices.ContainsFunc(parts, func(p part) bool { return p.axis >= 0 || !constant(p.nested) })
}

func (s shaper) shape(prefix string) (Shape, error) {
	switch k := s.key; {
	case k.PurgeMatch != "":
		shape, err := s.matchShape(prefix)
		return s.narrowed(shape, prefix), err
	case k.Field != "":
		return s.fieldShape(prefix)
	}
	return s.keyShape(prefix)
}

func (s shaper) fieldShape(prefix string) (Shape, error) {
	shape, err := s.keyShape(prefix)
	if err != nil {
		return shape, err
	}
	pattern, err := s.pattern(s.key.field, false)
	if err != nil {
		return shape, err
	}
	shape.Fields, err = matcher(pattern)
	return shape, err
}

func matcher(pattern string) (func(string) bool, error) {
	re, err := regexp.Compile("(?s)^" + pattern + "$")
	if err != nil {
		return nil, errors.New("its shape is too large")
	}
	return re.MatchString, nil
}

func (s shaper) keyShape(prefix string) (Shape, error) {
	wild := s.key.Pattern != ""
	pattern, err := s.pattern(s.key.text, wild)
	if err != nil {
		return Shape{}, err
	}
	fits, err := matcher(regexp.QuoteMeta(prefix) + pattern)
	if first := s.key.text[0].text; wild {
		prefix += glob.Prefix(first)
	} else {
		prefix += first
	}
	return Shape{Prefix: prefix, Fits: fits}, err
}

func (s shaper) pattern(parts []part, wild bool) (string, error) {
	var pattern strings.Builder
	for _, p := range parts {
		switch {
		case p.name != "":
			f := s.form(p)
			if f.Free && s.free != nil {
				f = s.free(p)
			}
			if f.Free {
				return "", fmt.Errorf("{%s} is free text, or of a type that is not known", p.name)
			}
			pattern.WriteString(f.Regexp())
		case !wild:
			pattern.WriteString(regexp.QuoteMeta(p.text))
		default:
			expression, ok := glob.Regexp(p.text)
			if !ok {
				return "", errors.New("its pattern uses more than * and classes of letters and digits")
			}
			pattern.WriteString(expression)
		}
	}
	return pattern.String(), nil
}

func (s shaper) form(p part) template.Form {
	f := template.FreeForm
	if p.cached {
		f = s.cachedForm(p)
	} else if p.axis < 0 {
		if pattern, err := s.pattern(p.nested, false); err == nil {
			f = template.Fitting(pattern)
		}
	} else if a := s.key.axes[p.axis]; a.from == fromList {
		f = template.Form{Items: a.items}
	} else if a.from == fromLookup {
		f = s.columns[s.rule.lookupColumn(a.index)].form()
	} else if v, ok := s.fixed[a.name]; ok {
		f = template.Form{}
		if v.Kind != sources.Null {
			f.Items = []sources.Value{v}
		}
	} else if c, ok := s.columns[a.name]; ok {
		f = c.form()
	}
	for _, step := range p.filters {
		f = f.Through(step)
	}
	return f
}

func (s shaper) cachedForm(p part) (f template.Form) {
	if !constant(p.nested) {
		return template.FreeForm
	}
	if s.values != nil {
		for _, value := range s.values(p) {
			f.Items = append(f.Items, text(value))
		}
	}
	return f
}
