package keymap

import (
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// A Gap is a change whose keys one rule cannot all name.
type Gap struct {
	Rule   string
	Kind   sources.GapKind
	Reason string
	Scope
}

// A Scope is what is known of the keys behind a gap. The zero Scope is all the keys of its rule.
type Scope struct {
	// Template, if set, is the Name of the only Key that the gap concerns.
	Template string
	// Table is as in a sources.Gap.
	Table sources.Table
	Known *sources.Known
}

// AddGap passes a source's gap on to the rules that it concerns. A rule that reads
// only columns which are known gives its keys instead.
func (mp *Mapper) AddGap(g sources.Gap) {
	reason := g.Reason
	if g.Table.DB != "" {
		reason = g.Table.String() + ": " + reason
	}
	for _, r := range mp.m.rules {
		if r.covers(g.Table) && mp.applies(r) && mp.boundTo(r, g.Table).concerns(g) && !mp.addKnown(r, g) {
			mp.gap(Gap{Rule: r.Name, Kind: g.Kind, Reason: reason, Scope: Scope{Table: g.Table, Known: g.Known}})
		}
	}
	for _, h := range mp.m.hops {
		// A gap of the whole server has reached the owner itself.
		if h.watcher.covers(g.Table) && mp.applies(h.owner) && g.Table.DB != "" {
			mp.addJoinedGap(h, g, reason)
		}
	}
}

// boundTo returns a rule that applies as it does to t, which may lack its name.
func (mp *Mapper) boundTo(r *rule, t sources.Table) *bound {
	if t.DB == "" || t.Name == "" {
		return &bound{rule: r, table: t}
	}
	rules := mp.bindingOf(t).rules
	return rules[slices.IndexFunc(rules, func(b *bound) bool { return b.rule == r })]
}

// concerns judges a gap in one column as it would an update of that column.
func (b *bound) concerns(g sources.Gap) bool {
	names := func(field string) bool { return b.under(field, g.Column) }
	switch {
	case g.Column == "":
		return true
	case slices.ContainsFunc(b.fields, names), slices.ContainsFunc(b.joinedBy, names), b.mentions(g.Column):
		return g.Kind != sources.GapColumns // for the gap of its presence comes with that
	case g.Presence:
		return false
	}
	ignored := slices.ContainsFunc(b.IgnoreChanged, func(name string) bool { return b.sameName(name, g.Column) })
	return !ignored && len(b.OnlyChanged) == 0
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

// addKnown gives the keys of a gap's rows, and reports whether it could.
func (mp *Mapper) addKnown(r *rule, g sources.Gap) bool {
	// A lookup would look for rows that may have gone with these.
	if g.Known == nil || r.lookup != nil || g.Table.DB == "" || g.Table.Name == "" {
		return false
	}
	b := mp.boundTo(r, g.Table)
	row := make([]sources.Value, b.width)
	for i, field := range r.fields[:r.used] {
		var known bool
		row[b.slots[i]], known = g.Known.Value(field)
		if !known {
			return false
		}
	}
	mp.spent = budget{}
	mp.addRow(b, row, "known")
	return true
}

func (mp *Mapper) incomplete(b *bound, reason string) {
	mp.gap(Gap{Rule: b.Name, Kind: sources.GapIncomplete, Reason: reason, Scope: Scope{Table: b.table}})
}

// incompleteLookup raises a gap for the templates that use a column of the lookup.
func (mp *Mapper) incompleteLookup(b *bound, reason string) {
	for _, k := range b.keys {
		if k.joined {
			mp.incompleteKey(b, k, nil, reason)
		}
	}
}

// maxKnownRows is how many gaps that are gathered together may keep values of their rows.
const maxKnownRows = 100

// incompleteKey raises a gap for one template, with the values that a row does have for it. The row may be nil.
func (mp *Mapper) incompleteKey(b *bound, k *key, row []sources.Value, reason string) {
	scope := Scope{Template: k.Name(), Table: b.table}
	if row != nil && len(mp.gaps) < maxKnownRows {
		scope.Known = b.knownOf(k, row)
	}
	mp.gap(Gap{Rule: b.Name, Kind: sources.GapIncomplete, Reason: reason, Scope: scope})
}

// knownOf returns the plain values of a row that a template shows, or nil if there are none.
func (b *bound) knownOf(k *key, row []sources.Value) *sources.Known {
	const maxValueBytes = 256
	var known sources.Known
	var others []string
	for _, a := range k.axes {
		if a.from != fromRow {
			continue
		}
		v := row[b.slots[a.index]]
		if v.Kind == sources.List || len(v.Text) > maxValueBytes || printable(&part{}, v) != nil {
			others = append(others, a.name)
			continue
		}
		v.Text = strings.Clone(v.Text) // which shares the memory of its batch
		known.Columns = append(known.Columns, a.name)
		known.Values = append(known.Values, v)
	}
	// Known ignores the case of names, which a document does not.
	names := slices.Concat(known.Columns, others)
	for i, name := range names {
		if slices.ContainsFunc(names[:i], func(other string) bool { return strings.EqualFold(name, other) }) {
			return nil
		}
	}
	if known.Columns == nil {
		return nil
	}
	return &known
}

func (mp *Mapper) gap(g Gap) {
	if g.Known != nil || !slices.Contains(mp.gaps, g) {
		mp.gaps = append(mp.gaps, g)
	}
}
