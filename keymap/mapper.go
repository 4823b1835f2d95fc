package keymap

import (
	"errors"
	"fmt"
	"slices"

	"github.com/invalidator/invalidator/internal/glob"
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

// A bound rule is a rule as it applies to one table. Once made, it never changes.
type bound struct {
	*rule
	table    sources.Table
	captures []string
	// slots gives the place in a row of each of the rule's fields, and width
	// the length of a row.
	slots []int
	width int
	// joinedBy lists the columns that join the table to another.
	joinedBy []string
}

// holds judges a row by the rule's condition, if it has one.
func (b *bound) holds(row []sources.Value) bool {
	return b.when == nil || b.when.Holds(func(field int) sources.Value { return row[b.slots[b.whenFields[field]]] })
}

// An output is the deletes for one cache.
type output struct {
	deletes []sinks.Delete
	// first has, for each key, its first delete. The few that name a key in another way are among others.
	first  map[string]firstDelete
	others map[otherDelete]bool
}

type firstDelete struct {
	index   int
	repeats string
}

type otherDelete struct {
	op                  sinks.Op
	key, field, repeats string
}

func newOutput() output {
	return output{first: map[string]firstDelete{}, others: map[otherDelete]bool{}}
}

// add reports whether a delete is new. One that another rule has given too is new only if its repeats differ.
func (out *output) add(d sinks.Delete, repeats string) bool {
	first, known := out.first[d.Key]
	other := otherDelete{d.Op, d.Key, d.Field, repeats}
	switch {
	case !known:
		out.first[d.Key] = firstDelete{len(out.deletes), repeats}
	case other == otherDelete{out.deletes[first.index].Op, d.Key, out.deletes[first.index].Field, first.repeats}, out.others[other]:
		return false
	default:
		out.others[other] = true
	}
	out.deletes = append(out.deletes, d)
	return true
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

// bind applies r to t, whose rows hold fields, if r covers t.
func (r *rule) bind(t sources.Table, fields []string) (*bound, bool) {
	for _, pattern := range r.Tables {
		inDB, okDB := glob.Captures(pattern.DB, t.DB)
		inName, okName := glob.Captures(pattern.Name, t.Name)
		if okDB && okName {
			b := &bound{rule: r, table: t, captures: append(inDB, inName...), width: len(fields)}
			for _, f := range r.fields {
				b.slots = append(b.slots, slices.Index(fields, f))
			}
			return b, true
		}
	}
	return nil, false
}

func (r *rule) covers(t sources.Table) bool {
	return slices.ContainsFunc(r.Tables, t.Fits)
}

// Add maps a change from a source that was given the Map's Watches. It keeps no row.
func (mp *Mapper) Add(c *sources.Change) {
	applying := mp.bindingOf(c.Table)
	for _, h := range applying.hops {
		mp.addJoined(h, c)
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

var errShortRow = errors.New("a row lacks fields that were asked for")

// fits reports whether row is absent, or holds all the fields that b was bound to.
func (b *bound) fits(row []sources.Value) bool { return row == nil || len(row) >= b.width }

// same reports whether two rows are sure to give the same keys.
func (b *bound) same(before, after []sources.Value) bool {
	for _, slot := range b.slots[:b.used] {
		if !sameValue(before[slot], after[slot]) {
			return false
		}
	}
	return true
}

func sameValue(x, y sources.Value) bool {
	return x.Kind == y.Kind && x.Text == y.Text && x.UnixMicro == y.UnixMicro && x.Kind != sources.List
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

func (mp *Mapper) addKey(b *bound, k *key, row, joined []sources.Value) {
	err := mp.each(b, k, row, joined, func() error {
		rendered, err := mp.delete(k)
		if err != nil {
			return err
		}
		rendered.Rule = b.Name
		for i, cache := range b.outputs {
			d := mp.stored(k, rendered, b.Caches[i].Prefix)
			if mp.outputs[cache].add(d, b.Caches[i].Repeats) {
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
		// Clearing a map costs as much as the most that it ever held.
		if len(out.deletes) < cap(out.deletes)/64 {
			*out = newOutput()
		}
		clear(out.first)
		clear(out.others)
		out.deletes = out.deletes[:0]
	}
	gaps = mp.gaps
	mp.gaps = nil
	mp.size = 0
	return deletes, gaps
}
