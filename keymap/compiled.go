package keymap

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/keymap/condition"
	"github.com/invalidator/invalidator/keymap/template"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// A rule is a compiled Rule.
type rule struct {
	Rule
	opts Options
	// fields are all that the rule reads from a row. The first used of them
	// feed keys, when or the lookup; the rest are read to show that they exist.
	fields []string
	used   int
	keys   []*key
	when   *condition.Condition
	// whenFields gives the place among fields of each that when reads.
	whenFields []int
	lookup     *lookup
	hops       []*hop
	// outputs are the places of its caches among the Map's.
	outputs []int
}

// fieldIndex returns the place of a field in r.fields, adding it if need be.
func (r *rule) fieldIndex(name string) int {
	i := slices.Index(r.fields, name)
	if i < 0 {
		i = len(r.fields)
		r.fields = append(r.fields, name)
	}
	return i
}

// endFields follows the last field that is used.
func (r *rule) endFields() {
	r.used = len(r.fields)
	if r.opts.Columns {
		for _, name := range r.OnlyChanged {
			r.fieldIndex(name)
		}
	}
}

func (r *rule) sameName(a, b string) bool {
	return a == b || (r.opts.Columns && strings.EqualFold(a, b))
}

// under reports whether path is parent, or lies below it.
func (r *rule) under(path, parent string) bool {
	n := len(parent)
	return len(path) >= n && r.sameName(path[:n], parent) && (len(path) == n || path[n] == '.')
}

// crossesArray reports whether the paths part at an index, as items.3.sku and
// items.sku do. They may well name the same value.
func (r *rule) crossesArray(changed, name string) bool {
	hasDigitAt := func(path string, i int) bool { return i < len(path) && '0' <= path[i] && path[i] <= '9' }
	for i := range len(changed) - 1 {
		sharesParent := changed[i] == '.' && r.under(name, changed[:i])
		if sharesParent && (hasDigitAt(changed, i+1) || hasDigitAt(name, i+1)) {
			return true
		}
	}
	return false
}

// narrows reports whether only some updates count.
func (r *rule) narrows() bool { return len(r.OnlyChanged) > 0 || len(r.IgnoreChanged) > 0 }

func (r *rule) covers(t sources.Table) bool {
	return slices.ContainsFunc(r.Tables, t.Fits)
}

// mentions reports whether the rule's lookup or an audit may name a column.
func (r *rule) mentions(column string) bool {
	if r.Lookup != nil {
		tokens, _ := sqltext.Split(r.lookup.query.SQL, r.opts.SQL) // it has been compiled
		if slices.ContainsFunc(tokens, func(t sqltext.Token) bool { return t.IsName() && strings.EqualFold(t.Text, column) }) {
			return true
		}
	}
	return slices.ContainsFunc(r.Keys, func(k Key) bool {
		return slices.ContainsFunc(k.audited(), func(field string) bool { return r.under(field, column) })
	})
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

// lookupColumn names a column of the lookup among those of the row.
func (r *rule) lookupColumn(i int) string { return "$lookup." + r.lookup.columns[i] }

// placeAxis returns the axis of $db, $table or a capture.
func (r *rule) placeAxis(name string) (axis, error) {
	switch name {
	case "$db":
		return axis{name: name, from: fromDB}, nil
	case "$table":
		return axis{name: name, from: fromTable}, nil
	}
	n, err := strconv.Atoi(name[1:])
	if err != nil || n < 1 {
		return axis{}, fmt.Errorf("there is no {%s}; there are {$db}, {$table} and {$1}", name)
	}
	for _, t := range r.Tables {
		if strings.Count(t.String(), "*") < n {
			return axis{}, fmt.Errorf("{%s} needs %d * in the name %s", name, n, t)
		}
	}
	return axis{name: name, from: fromCapture, index: n - 1}, nil
}

// placeInName finds the parts of its own table's name that a rule puts in the name of another.
var placeInName = regexp.MustCompile(`\{\$[^{}]*\}`)

// patterns returns the globs for all that a name can mean under a rule.
func (r *rule) patterns(t sources.Table) (patterns []sources.Table) {
	for _, own := range r.Tables {
		b, _ := (&rule{Rule: Rule{Tables: []sources.Table{own}}}).bind(own, nil) // each * matches itself
		patterns = append(patterns, b.spell(t))
	}
	return patterns
}

// keysIn returns the templates that a scope concerns. If the rule no longer has the one that it names, any may have taken its place.
func (r *rule) keysIn(scope Scope) []*key {
	named := slices.DeleteFunc(slices.Clone(r.keys), func(k *key) bool { return k.Name() != scope.Template })
	if len(named) == 0 {
		return r.keys
	}
	return named
}

// A key is a compiled Key. It renders once for each combination of its axes.
type key struct {
	Key
	axes        []axis
	text, field []part
	// joined says that it uses a column of the lookup.
	joined bool
	// op has OpCached if it uses a cached var.
	op sinks.Op
	// anyCase, for IgnoreCase, is text as a pattern.
	anyCase []part
	// match is its PurgeMatch as a pattern, if that has placeholders.
	match *key
}

// allAxes returns those of the key and of its purge_match.
func (k *key) allAxes() []axis {
	if k.match == nil {
		return k.axes
	}
	return slices.Concat(k.axes, k.match.axes)
}

// encodeValues has the values of rows percent-encoded, once and after their other filters. What the rule itself spells, in a var too, stays as it is.
func (k *key) encodeValues(parts []part) {
	encode, _ := template.NewFilter(template.Call{Name: "urlencode"}, nil) // which takes no argument
	for i := range parts {
		p := &parts[i]
		switch {
		case p.name == "", p.axis >= 0 && k.axes[p.axis].from == fromList:
		case p.axis < 0 && len(p.filters) == 0:
			k.encodeValues(p.nested)
		case len(p.filters) == 0 || p.filters[len(p.filters)-1].Call.Name != encode.Call.Name:
			p.filters = append(p.filters, encode)
		}
	}
}

// An axis is one source of values. A name that a key uses twice is one axis, and
// so has the same value in both places.
type axis struct {
	name  string
	from  origin
	index int             // into rule.fields, lookup.columns or the captures of the glob
	items []sources.Value // of a list
}

// An origin is where the values of an axis come from.
type origin uint8

const (
	fromRow origin = iota
	fromLookup
	fromList
	fromDB
	fromTable
	fromCapture
)

// A part is literal text, or a placeholder: an axis or a var's template, filtered.
type part struct {
	text    string
	name    string
	axis    int
	nested  []part
	filters []template.Filter
	// cached says that nested is the key of its value, and waits that it or a part within it is cached.
	cached, waits bool
	// anyCase says that, in a pattern, its value stands for itself in any case.
	anyCase bool
}

// filter takes a value through the part's filters. NULL passes all but default.
func (p *part) filter(v sources.Value) (_ sources.Value, err error) {
	longest := 3*len(v.Text) + template.MaxGrowth // percent-encoding takes three bytes for one
	for _, f := range p.filters {
		switch {
		case f.Fallback != nil && v.Kind == sources.Null:
			v = *f.Fallback
		case f.Fallback == nil && v.Kind != sources.Null:
			if err := printable(p, v); err != nil {
				return v, err
			}
			v, err = f.Apply(v)
			if err == nil && len(v.Text) > longest {
				err = template.ErrGrown
			}
			if err != nil {
				return v, fmt.Errorf("{%s}: %w", p.name, err)
			}
		}
	}
	return v, nil
}

// waits reports whether any of parts needs a value from the cache.
func waits(parts []part) bool {
	return slices.ContainsFunc(parts, func(p part) bool { return p.waits })
}

// constant reports whether parts use nothing of a row.
func constant(parts []part) bool {
	return !slices.ContainsFunc(parts, func(p part) bool { return p.axis >= 0 || !constant(p.nested) })
}

// outline returns the glob in which each placeholder is any text.
func outline(parts []part, wild bool) string {
	var pattern strings.Builder
	for _, p := range parts {
		switch {
		case p.name != "":
			pattern.WriteString("*")
		case wild:
			pattern.WriteString(p.text)
		default:
			pattern.WriteString(glob.Escape(p.text))
		}
	}
	return pattern.String()
}
