package keymap

import (
	"fmt"
	"maps"
	"slices"

	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A Mapper gathers what a series of changes yields. It is for one goroutine.
type Mapper struct {
	// Explain, if set, is told why a rule gave no key for a row.
	Explain func(rule, why string)
	// Only, if set before the first change, is the one rule to apply.
	Only string
	// Skip, if set before the first change, says which rules to leave out.
	Skip func(rule string) bool

	m      *Map
	schema sources.Schema
	tables map[sources.Table]*binding
	// last spares the map while changes come from one table.
	last *binding

	renderer
	// outputs are in the order of the Map's caches.
	outputs []output
	gaps    []Gap
	joins   []*Join
	joinIDs map[string]*Join
	ownRow  []sources.Value
	size    int
}

// A binding is all that applies to one table.
type binding struct {
	table sources.Table
	rules []*bound
	hops  []*boundHop
}

// NewMapper returns an empty Mapper. It joins no tables until it is given a Schema.
func (m *Map) NewMapper() *Mapper {
	mp := &Mapper{m: m, schema: &sources.Described{}, tables: map[sources.Table]*binding{}, joinIDs: map[string]*Join{}}
	for range m.caches {
		mp.outputs = append(mp.outputs, newOutput())
	}
	return mp
}

func (mp *Mapper) applies(r *rule) bool {
	return (mp.Only == "" || mp.Only == r.Name) && (mp.Skip == nil || !mp.Skip(r.Name))
}

func (mp *Mapper) bindingOf(t sources.Table) *binding {
	if mp.last == nil || mp.last.table != t {
		if mp.tables[t] == nil {
			mp.tables[t] = mp.newBinding(t)
		}
		mp.last = mp.tables[t]
	}
	return mp.last
}

func (mp *Mapper) newBinding(t sources.Table) *binding {
	applying := &binding{table: t}
	watch, _ := mp.m.watches.For(t)
	for _, r := range mp.m.rules {
		if b, ok := r.bind(t, watch.Fields); ok && mp.applies(r) {
			b.joinedBy = b.ownColumns(mp.schema)
			applying.rules = append(applying.rules, b)
		}
	}
	for _, h := range mp.m.hops {
		if bh, ok := mp.bindHop(h, t, watch.Fields); ok {
			applying.hops = append(applying.hops, bh)
		}
	}
	return applying
}

// Add maps a change from a source that was given the Map's Watches. It keeps no row.
func (mp *Mapper) Add(c *sources.Change) {
	applying := mp.bindingOf(c.Table)
	for _, h := range applying.hops {
		follower{mp}.addChange(h, c)
	}
	for _, b := range applying.rules {
		if !b.fits(c.Before) || !b.fits(c.After) {
			mp.incomplete(b, fmt.Sprintf("%s: %v", b.table, errShortRow))
			continue
		}
		update := c.Before != nil && c.After != nil
		if update && !b.counts(c) {
			mp.explain(b, "only columns that it ignores changed")
			continue
		}
		mp.spent = budget{}
		if c.Before != nil {
			mp.addRow(b, c.Before, "old")
		}
		if c.After != nil && (!update || !b.same(c.Before, c.After)) {
			mp.addRow(b, c.After, "new")
		}
	}
}

func (mp *Mapper) addRow(b *bound, row []sources.Value, which string) {
	if !b.holds(row) {
		mp.explain(b, "`when` is false for the "+which+" row")
		return
	}
	for _, k := range b.keys {
		if !k.joined {
			mp.addKey(b, k, row, nil)
		}
	}
	if b.lookup != nil {
		mp.addJoins(b, row)
	}
}

// addKey adds the deletes of one template for a row, in each of the rule's caches. If it cannot spell them, it adds a gap.
func (mp *Mapper) addKey(b *bound, k *key, row, joined []sources.Value) {
	err := mp.each(b, k, row, joined, func() error {
		if err := mp.render(k); err != nil {
			return err
		}
		for i, cache := range b.outputs {
			d := sinks.Delete{Op: mp.op, Rule: b.Name}
			d.Key, d.Field = mp.stored(k, b.Caches[i].Prefix)
			if mp.outputs[cache].add(&d, b.Caches[i].Repeats) {
				mp.size += 72 + len(d.Key) + len(d.Field)
			}
		}
		return nil
	})
	if mp.null != "" && mp.Explain != nil {
		mp.explain(b, fmt.Sprintf("%s: {%s} is NULL or absent", k, mp.null))
	}
	if err != nil {
		mp.incompleteKey(b, k, row, fmt.Sprintf("%s in %s: %v", k, b.table, err))
	}
}

func (mp *Mapper) explain(b *bound, why string) {
	if mp.Explain != nil {
		mp.Explain(b.Name, why)
	}
}

// Size is about how many bytes of deletes and joins have been gathered.
func (mp *Mapper) Size() int { return mp.size }

// Take returns the deletes, by cache and without duplicates, and the gaps that
// have been gathered, and forgets them.
func (mp *Mapper) Take() (deletes map[string][]sinks.Delete, gaps []Gap) {
	deletes, gaps = mp.Lend()
	for cache, lent := range deletes {
		deletes[cache] = slices.Clone(lent)
	}
	return deletes, gaps
}

// Lend is Take without a copy: the next deletes that are gathered overwrite these.
func (mp *Mapper) Lend() (deletes map[string][]sinks.Delete, gaps []Gap) {
	for i, name := range mp.m.caches {
		out := &mp.outputs[i]
		if len(out.deletes) == 0 {
			continue
		}
		if deletes == nil {
			deletes = map[string][]sinks.Delete{}
		}
		deletes[name] = out.deletes
		out.empty()
	}
	gaps = mp.gaps
	mp.gaps = nil
	mp.size = 0
	return deletes, gaps
}

// A boundHop is a hop as it applies to one table.
type boundHop struct {
	*hop
	watched *bound
	routes  []route
}

// bindHop applies a hop to a table. The columns by which it is joined, either way, always count as changed.
func (mp *Mapper) bindHop(h *hop, t sources.Table, fields []string) (*boundHop, bool) {
	watched, ok := h.watcher.bind(t, fields)
	if !ok || !mp.applies(h.owner) {
		return nil, false
	}
	bh := &boundHop{hop: h, watched: watched, routes: h.routes(mp.schema, t)}

	for _, r := range bh.routes {
		watched.joinedBy = append(watched.joinedBy, r.from...)
	}
	for _, outer := range h.owner.hops {
		if outer.toward == h {
			watched.joinedBy = slices.AppendSeq(watched.joinedBy, maps.Values(outer.Match))
		}
	}
	return bh, true
}

// UseSchema must come before the changes and gaps of each batch that has a Schema.
func (mp *Mapper) UseSchema(schema sources.Schema) {
	if schema != nil && schema != mp.schema {
		mp.schema = schema
		mp.last = nil
		clear(mp.tables)
	}
}

// addJoins asks for the lookups of a row. Rows that need the same query share it.
func (mp *Mapper) addJoins(b *bound, row []sources.Value) {
	err := mp.each(b, &b.lookup.params, row, nil, func() error {
		args, err := mp.arguments(b.lookup)
		if err != nil {
			return err
		}
		q := b.queryOf()

		group := b.Name + "\x00" + q.Table.String()
		id := group + sources.RowID(args)
		j := mp.joinIDs[id]
		if j == nil {
			j = &Join{Rule: b.Name, Query: q, Args: args, Timeout: b.Lookup.Timeout, Group: group}
			mp.joinIDs[id] = j
			mp.joins = append(mp.joins, j)
			mp.size += j.Size()
		}
		if !slices.ContainsFunc(j.askers, func(a asker) bool { return a.bound == b && b.same(a.row, row) }) {
			j.askers = append(j.askers, asker{b, slices.Clone(row)})
			mp.size += sizeOf(row)
		}
		return nil
	})
	if mp.null != "" {
		mp.explain(b, fmt.Sprintf("no lookup: {%s} is NULL or absent", mp.null))
	}
	if err != nil {
		mp.incompleteLookup(b, fmt.Sprintf("the lookup for %s: %v", b.table, err))
	}
}

// Joins returns the queries that the changes so far call for, and forgets them.
// Each must be run, and its outcome passed to AddFound and Conclude, of any Mappers of the same Map.
func (mp *Mapper) Joins() []*Join {
	joins := mp.joins
	mp.joins = nil
	clear(mp.joinIDs)
	return joins
}

// AddFound adds the keys of one row that a query has found. That of a dependency may call for further Joins.
// It calls between whenever the caller may want to Take.
func (mp *Mapper) AddFound(j *Join, row []sources.Value, between func()) {
	if j.step != nil {
		follower{mp}.addFound(j.step, row)
		between()
	}
	for _, a := range j.askers {
		mp.addFoundByLookup(a, row)
		between()
	}
}

func (mp *Mapper) addFoundByLookup(a asker, found []sources.Value) {
	if len(found) < len(a.lookup.query.Fields) {
		mp.incompleteLookup(a.bound, fmt.Sprintf("the lookup for %s: %v", a.table, errShortRow))
		return
	}
	mp.spent = budget{}
	for _, k := range a.keys {
		if k.joined {
			mp.addKey(a.bound, k, a.row, found)
		}
	}
}

// Conclude ends a query that has found so many rows. It adds a gap if the query failed, or may have left some out.
func (mp *Mapper) Conclude(j *Join, rows int, failure error) {
	failureWithin := func(maxRows int) error {
		if rows > maxRows {
			return fmt.Errorf("it gave more than max_rows (%d)", maxRows)
		}
		return failure
	}
	if s := j.step; s != nil {
		if err := failureWithin(s.maxRows); err != nil {
			follower{mp}.stepFailed(s, err)
		} else if rows == 0 {
			mp.explain(s.own, "no row of "+s.query.Table.String()+" is joined to it")
		}
	}
	for _, a := range j.askers {
		if err := failureWithin(a.Lookup.MaxRows); err != nil {
			mp.incompleteLookup(a.bound, fmt.Sprintf("the lookup for %s failed: %v", a.table, err))
		} else if rows == 0 {
			mp.explain(a.bound, "its lookup found no rows")
		}
	}
}

// AddGap passes a source's gap on to the rules that it concerns. A rule that reads
// only columns which are known gives its keys instead.
func (mp *Mapper) AddGap(g sources.Gap) {
	reason := g.Reason
	if g.Table.DB != "" {
		reason = g.Table.String() + ": " + reason
	}
	for _, r := range mp.m.rules {
		concerned := r.covers(g.Table) && mp.applies(r) && mp.boundTo(r, g.Table).concerns(g)
		if !concerned {
			continue
		}
		if named := mp.addKnown(r, g); !named {
			mp.gap(Gap{Rule: r.Name, Kind: g.Kind, Reason: reason, Scope: Scope{Table: g.Table, Known: g.Known}})
		}
	}
	for _, h := range mp.m.hops {
		// A gap of the whole server has reached the owner itself.
		if h.watcher.covers(g.Table) && mp.applies(h.owner) && g.Table.DB != "" {
			follower{mp}.addGap(h, g, reason)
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
			scope := Scope{Template: k.Name(), Table: b.table}
			mp.gap(Gap{Rule: b.Name, Kind: sources.GapIncomplete, Reason: reason, OfLookup: true, Scope: scope})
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

func (mp *Mapper) gap(g Gap) {
	if g.Known != nil || !slices.Contains(mp.gaps, g) {
		mp.gaps = append(mp.gaps, g)
	}
}
