package keymap

import (
	"fmt"
	"slices"

	"github.com/invalidator/invalidator/keymap/template"
)

// A binder resolves the names in the templates of one key.
type binder struct {
	rule *rule
	key  *key
	// rowOnly hides the columns of the lookup, for its own parameters.
	rowOnly bool
	// within lists the vars being expanded, and parts counts what they expand to.
	within []string
	parts  int
}

func (b *binder) template(source string) ([]part, error) {
	segments, err := template.Parse(source)
	if err != nil {
		return nil, err
	}
	parts := make([]part, len(segments))
	for i, s := range segments {
		parts[i], err = b.part(s)
		if err != nil {
			return nil, err
		}
	}
	return parts, nil
}

// part compiles one segment. A var that is a template is expanded in place, and any other placeholder gets an axis of the key.
func (b *binder) part(s template.Segment) (p part, err error) {
	b.parts += 1 + len(s.Calls)
	if b.parts > maxTemplateParts {
		return p, fmt.Errorf("with its vars expanded it has more than %d parts and filters", maxTemplateParts)
	}
	p = part{text: s.Text, name: s.Name, axis: -1}
	if s.Name == "" {
		return p, nil
	}
	for _, c := range s.Calls {
		f, err := template.NewFilter(c, b.rule.opts.Location)
		if err != nil {
			return p, err
		}
		p.filters = append(p.filters, f)
	}
	if v, ok := b.rule.Vars[s.Name]; ok && v.Items == nil {
		if slices.Contains(b.within, s.Name) {
			return p, fmt.Errorf("var %s is defined by itself; give it a name that is not a column's", s.Name)
		}
		p.nested, err = b.expand(s.Name, v)
		if err != nil {
			return p, err
		}
		p.cached = v.Cached
		p.waits = v.Cached || waits(p.nested)
		return p, b.checkWaiting(p)
	}
	p.axis = slices.IndexFunc(b.key.axes, func(a axis) bool { return a.name == s.Name })
	if p.axis < 0 {
		a, err := b.axis(s.Name)
		if err != nil {
			return p, err
		}
		p.axis = len(b.key.axes)
		b.key.axes = append(b.key.axes, a)
	}
	return p, nil
}

// expand returns the parts of a var. Its error names the outermost one.
func (b *binder) expand(name string, v Var) ([]part, error) {
	b.within = append(b.within, name)
	parts, err := b.template(v.Template)
	b.within = b.within[:len(b.within)-1]
	if err != nil && len(b.within) == 0 {
		err = fmt.Errorf("var %s: %w", name, err)
	}
	return parts, err
}

// checkWaiting refuses what is not at hand where deletes are applied.
func (b *binder) checkWaiting(p part) error {
	switch {
	case p.cached && len(p.nested) == 0:
		return fmt.Errorf("var %s: cached needs the template of a key", p.name)
	case p.waits && b.rowOnly:
		return fmt.Errorf("var %s is read from the cache, which a lookup cannot wait for", p.name)
	case p.waits && slices.ContainsFunc(p.filters, func(f template.Filter) bool { return f.Call.Name == "date" || f.Call.Name == "unix" }):
		return fmt.Errorf("var %s is read from the cache, and so has no timezone", p.name)
	}
	return nil
}

// axis says where a placeholder's values come from. The first that has its name wins: a listed var, the lookup, the table's name, the row.
func (b *binder) axis(name string) (axis, error) {
	r := b.rule
	a := axis{name: name}
	if v, ok := r.Vars[name]; ok {
		a.from = fromList
		for _, item := range v.Items {
			a.items = append(a.items, text(item))
		}
		return a, nil
	}
	if r.lookup != nil && !b.rowOnly {
		a.index = slices.IndexFunc(r.lookup.columns, func(c string) bool { return r.sameName(c, name) })
		if a.index >= 0 {
			a.from = fromLookup
			b.key.joined = true
			return a, nil
		}
	}
	if name[0] == '$' {
		return r.placeAxis(name)
	}
	a.index = r.fieldIndex(name)
	return a, nil
}
