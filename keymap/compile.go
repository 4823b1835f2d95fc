package keymap

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/keymap/condition"
	"github.com/invalidator/invalidator/keymap/template"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A Map is the compiled rules of one source. It never changes, and may be shared.
type Map struct {
	rules   []*rule
	named   map[string]*rule
	hops    []*hop
	watches sources.Watches
	// caches are the names of all that the rules delete from.
	caches []string
	opts   Options
}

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

// An axis is one source of values. A name that a key uses twice is one axis, and
// so has the same value in both places.
type axis struct {
	name  string
	from  origin
	index int             // into rule.fields, lookup.columns or the captures of the glob
	items []sources.Value // of a list
}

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

func waits(parts []part) bool {
	return slices.ContainsFunc(parts, func(p part) bool { return p.waits })
}

// Compile compiles the rules of one source. Its error joins a *RuleError for
// each fault.
func Compile(rules []Rule, opts Options) (*Map, error) {
	opts.Location = cmp.Or(opts.Location, time.UTC)
	m := &Map{opts: opts, named: map[string]*rule{}}
	var faults []error
	for i, spec := range rules {
		r := &rule{Rule: spec, opts: opts}
		fault := func(setting string, err error) {
			if err != nil {
				faults = append(faults, &RuleError{Rule: i, Setting: setting, Err: err})
			}
		}
		r.checkLimits(fault)
		r.compile(fault)
		m.add(r)
	}
	return m, errors.Join(faults...)
}

func (m *Map) add(r *rule) {
	m.rules = append(m.rules, r)
	m.named[r.Name] = r
	m.hops = append(m.hops, r.hops...)
	for _, c := range r.Caches {
		if !slices.Contains(m.caches, c.Name) {
			m.caches = append(m.caches, c.Name)
		}
		r.outputs = append(r.outputs, slices.Index(m.caches, c.Name))
	}
	watch := func(r *rule, joined bool) {
		for _, t := range r.Tables {
			m.watches = append(m.watches, sources.Watch{Table: t, Fields: r.fields, Changed: r.narrows(), InJoin: joined})
		}
	}
	watch(r, false)
	for _, h := range r.hops {
		watch(h.watcher, true)
	}
}

// Watches returns what the source must be asked for.
func (m *Map) Watches() sources.Watches { return m.watches }

// checkLimits refuses a rule that could give no key, or too many.
func (r *rule) checkLimits(fault func(setting string, err error)) {
	if len(r.Tables) == 0 {
		fault("table", errors.New("a rule needs at least one table"))
	}
	if len(r.Caches) == 0 {
		fault("cache", errors.New("a rule needs at least one cache"))
	}
	if len(r.Keys) == 0 {
		fault("keys", errors.New("a rule needs at least one key"))
	}
	if r.Lookup != nil && r.Lookup.MaxRows <= 0 {
		fault("lookup", errors.New("max_rows must be above 0"))
	}
	for _, name := range slices.Sorted(maps.Keys(r.Vars)) {
		switch items := r.Vars[name].Items; {
		case len(items) > maxVarItems:
			fault("vars."+name, fmt.Errorf("it has %d items; the limit is %d", len(items), maxVarItems))
		case items != nil && len(items) == 0:
			fault("vars."+name, errors.New("an empty list would give no keys"))
		}
	}
}

func (r *rule) compile(fault func(setting string, err error)) {
	if r.Lookup != nil {
		r.compileLookup(fault)
	}
	for i, spec := range r.Keys {
		k, err := r.compileKey(spec)
		fault(fmt.Sprintf("keys[%d]", i), err)
		r.keys = append(r.keys, k)
	}
	if r.When != "" {
		fault("when", r.compileCondition())
	}
	r.endFields()
	for i, d := range r.DependsOn {
		r.compileDependency(d, func(setting string, err error) { fault(fmt.Sprintf("depends_on[%d]%s", i, setting), err) })
	}
}

func (r *rule) compileCondition() (err error) {
	r.when, err = condition.Compile(r.When)
	if err != nil {
		return err
	}
	for _, name := range r.when.Fields {
		r.whenFields = append(r.whenFields, r.fieldIndex(name))
	}
	return nil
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

func (r *rule) compileKey(spec Key) (*key, error) {
	k := &key{Key: spec, op: spec.op()}
	switch {
	case spec.String() == "" || spec.String() != spec.Key+spec.Pattern+spec.MembersOf+spec.Bump:
		return k, errors.New("give either a key or a pattern, or one of members_of and bump")
	case spec.Key == "" && spec.Field != "":
		return k, errors.New("a field belongs to a key, not to a pattern, a set or a counter")
	case spec.MembersOf == "" && spec.MemberPrefix != "":
		return k, errors.New("member_prefix belongs to members_of")
	case spec.Bump == "" && spec.Create != 0:
		return k, errors.New("create belongs to bump")
	}
	b := binder{rule: r, key: k}
	var err error
	k.text, err = b.template(k.String())
	if err != nil {
		return k, err
	}
	if slices.ContainsFunc(r.Caches, func(c Cache) bool { return c.Paths }) {
		k.encodeValues(k.text)
	}
	k.field, err = b.template(spec.Field)
	if err != nil {
		return k, err
	}
	if waits(k.text) || waits(k.field) {
		k.op |= sinks.OpCached
	}
	if spec.IgnoreCase {
		if k.op != sinks.OpKey && k.op != sinks.OpPattern {
			return k, errors.New("ignore_case belongs to a key or a pattern, with no field and no cached var")
		}
		k.anyCase = inAnyCase(k.text, k.op == sinks.OpPattern)
	}
	combinations := 1
	for _, a := range k.axes {
		combinations *= max(len(a.items), 1)
		if combinations > maxKeysPerChange {
			return k, fmt.Errorf("its vars give more than %d keys for one row", maxKeysPerChange)
		}
	}
	if len(spec.audited()) > 0 && (k.joined || k.op != sinks.OpKey) {
		return k, errors.New("audit needs a plain key that the row's own columns name")
	}
	k.match, err = r.compileMatch(k)
	return k, err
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

// inAnyCase returns the pattern for a template with IgnoreCase. With wild, that is a pattern already.
func inAnyCase(parts []part, wild bool) []part {
	parts = slices.Clone(parts)
	for i := range parts {
		parts[i].anyCase = true
		if !wild {
			parts[i].text = glob.Escape(parts[i].text)
		}
	}
	return parts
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

func (r *rule) sameName(a, b string) bool { return a == b || r.opts.Columns && strings.EqualFold(a, b) }
