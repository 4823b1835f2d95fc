package keymap

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/keymap/template"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A shaper works out the Shape of one template.
type shaper struct {
	rule    *rule
	key     *key
	columns map[string]column
	// fixed holds the placeholders that have one value.
	fixed map[string]sources.Value
	// values gives those of a cached var whose key is the same for every row.
	values func(p part) []string
	// standIn, if set, gives the form that takes the place of one that is not closed. It reports false if it has none.
	standIn func(p part, f template.Form) (template.Form, bool)
}

// whole is shape with all that a purge must know.
func (s shaper) whole(prefix string) (Shape, error) {
	shape, err := s.shape(prefix)
	shape.Glob = s.agreeing(prefix)
	if op := s.key.op.Base(); op == sinks.OpMembers || op == sinks.OpBump {
		shape.Follow = &sinks.Delete{Op: op, Field: s.key.fixedField()}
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

var errNoMatch = errors.New("its purge_match fits none of its keys, and must not repeat the cache's prefix")

// matchShape returns the shape of a key's purge_match. One that can fit no key of
// the template would let a purge find nothing, and call that a success.
func (s shaper) matchShape(prefix string) (Shape, error) {
	k := s.key
	pattern := k.PurgeMatch
	if k.match != nil {
		pattern = outline(k.match.text, true)
	}
	switch {
	case !glob.Overlap(pattern, outline(k.text, k.Pattern != "")):
		return Shape{}, errNoMatch
	case k.match == nil:
		return globShape(glob.Escape(prefix) + pattern), nil
	}
	s.key = k.match
	shape, err := s.shape(prefix)
	if err != nil {
		err = fmt.Errorf("in its purge_match, %w", err)
	}
	return shape, err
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

func (s shaper) fieldShape(prefix string) (Shape, error) {
	shape, err := s.keyShape(prefix)
	if err != nil {
		return shape, err
	}
	fields, err := s.matcher(s.key.field, false)
	shape.Fields = fields.fits
	return shape, err
}

func (s shaper) keyShape(prefix string) (Shape, error) {
	wild := s.key.Pattern != ""
	keys, err := s.matcher(s.key.text, wild)
	if err != nil {
		return Shape{}, err
	}
	head := keys.head()
	if wild && head == "" {
		head = glob.Prefix(s.key.text[0].text)
	}
	return Shape{Prefix: prefix + head, Fits: func(key string) bool {
		rest, ok := strings.CutPrefix(key, prefix)
		return ok && keys.fits(rest)
	}}, nil
}

// matcher returns that of a template. With wild, its literal text is a glob.
func (s shaper) matcher(parts []part, wild bool) (m matcher, err error) {
	m.pieces, err = s.pieces(parts, wild)
	if err != nil {
		return m, err
	}
	for axis := range s.key.axes {
		if t, ok := s.tie(m.pieces, axis); ok {
			m.ties = append(m.ties, t)
		}
	}
	return m, nil
}

// pieces returns the pieces that a key must be made of to fit some parts. With wild, their literal text is a glob.
func (s shaper) pieces(parts []part, wild bool) (all []piece, err error) {
	for i, p := range parts {
		var more []piece
		switch {
		case p.name == "" && !wild:
			more = []piece{{text: p.text}}
		case p.name == "" && i < len(parts)-1 && !glob.Complete(p.text):
			err = errors.New("its pattern has a placeholder within a class, or after a backslash")
		case p.name == "":
			more = []piece{{fits: func(text string) bool { return glob.Match(p.text, text) }}}
		case p.axis < 0 && !p.cached && len(p.filters) == 0:
			more, err = s.pieces(p.nested, false)
		default:
			more, err = s.placeholder(&parts[i])
		}
		if err != nil {
			return nil, err
		}
		all = append(all, more...)
	}
	return all, nil
}

// placeholder returns the piece that fits all the texts of a placeholder, or fails if those could be anything.
func (s shaper) placeholder(p *part) ([]piece, error) {
	f := s.form(*p)
	usable := f.Closed()
	if !usable && s.standIn != nil {
		f, usable = s.standIn(*p, f)
	}
	switch {
	case !usable && f.Opaque:
		return nil, fmt.Errorf("{%s} is a digest that hides text of the template, so it looks like the digests of other keys", p.name)
	case !usable:
		return nil, fmt.Errorf("{%s} is free text, or of a type that is not known", p.name)
	}
	if s.key.IgnoreCase {
		fits, err := matcherInAnyCase(f)
		return []piece{{fits: fits}}, err
	}
	if f.Finite() && len(f.Items) == 1 {
		return []piece{{text: f.Items[0].Text}}, nil
	}
	fits, err := f.Matcher()
	return []piece{{fits: fits, part: p}}, err
}

func matcherInAnyCase(f template.Form) (func(string) bool, error) {
	fits, err := f.Matcher()
	return func(text string) bool {
		isItem := slices.ContainsFunc(f.Items, func(item sources.Value) bool { return strings.EqualFold(item.Text, text) })
		return isItem || fits(text) || fits(strings.ToLower(text)) || fits(strings.ToUpper(text))
	}, err
}

// maxTiedValues bounds those that are tried for each key.
const maxTiedValues = 256

// tie returns the pieces that show an axis, if there are several and a key tells enough of its value.
func (s shaper) tie(pieces []piece, axis int) (t tie, ok bool) {
	bare := -1
	for i, p := range pieces {
		if p.part != nil && p.part.axis == axis {
			t.pieces = append(t.pieces, i)
			if len(p.part.filters) == 0 {
				bare = i
			}
		}
	}
	a := s.key.axes[axis]
	if _, fixed := s.fixed[a.name]; fixed || len(t.pieces) < 2 {
		return t, false
	}
	f, kind := s.axisForm(a), s.columnOf(a).Kind
	switch {
	case bare >= 0 && f.Finite():
		t.values = func(texts []string) []sources.Value { return []sources.Value{text(texts[bare])} }
	case bare >= 0 && (kind == sources.Integer || kind == sources.UUID || kind == sources.ObjectID):
		t.values = func(texts []string) []sources.Value { return []sources.Value{{Kind: kind, Text: texts[bare]}} }
	case f.Finite() && len(f.Items) <= maxTiedValues:
		values := slices.Concat(f.Items, nullValue)
		t.values = func([]string) []sources.Value { return values }
	}
	return t, t.values != nil
}

// form returns that of a part, with its filters.
func (s shaper) form(p part) (f template.Form) {
	switch {
	case p.name == "":
		f = template.Literal(p.text)
	case p.cached:
		f = s.cachedForm(p)
	case p.axis >= 0:
		f = s.axisForm(s.key.axes[p.axis])
	default:
		forms := make([]template.Form, len(p.nested))
		for i, inner := range p.nested {
			forms[i] = s.form(inner)
		}
		f = template.Concat(forms).AsText()
	}
	for _, step := range p.filters {
		f = f.Through(step)
	}
	return f
}

func (s shaper) axisForm(a axis) template.Form {
	v, fixed := s.fixed[a.name]
	switch {
	case a.from == fromList:
		return template.Form{Items: a.items}
	case !fixed:
		return s.columnOf(a).form()
	case v.Kind == sources.Null:
		return template.Form{}
	}
	return template.Form{Items: []sources.Value{v}}
}

// columnOf returns what an axis can hold. The zero column is free text.
func (s shaper) columnOf(a axis) column {
	if a.from == fromLookup {
		return s.columns[s.rule.lookupColumn(a.index)]
	}
	return s.columns[a.name]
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
