package keymap

import (
	"errors"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/sources"
)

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

// fits reports whether row is absent, or holds all the fields that b was bound to.
func (b *bound) fits(row []sources.Value) bool { return row == nil || len(row) >= b.width }

// holds judges a row by the rule's condition, if it has one.
func (b *bound) holds(row []sources.Value) bool {
	return b.when == nil || b.when.Holds(func(field int) sources.Value { return row[b.slots[b.whenFields[field]]] })
}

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

// counts reports whether an update matters to the rule. In doubt it does.
func (b *bound) counts(c *sources.Change) bool {
	if !b.narrows() || c.Changed == nil {
		return true
	}
	// A misspelt only_changed would otherwise hide every update.
	for _, slot := range b.slots[b.used:] {
		if c.After[slot].Kind == sources.Unknown {
			return true
		}
	}
	return slices.ContainsFunc(c.Changed, func(changed string) bool {
		overlaps := func(name string) bool {
			return b.under(changed, name) || b.under(name, changed) || b.crossesArray(changed, name)
		}
		if slices.ContainsFunc(b.fields[:b.used], overlaps) || slices.ContainsFunc(b.joinedBy, overlaps) {
			return true
		}
		ignored := slices.ContainsFunc(b.IgnoreChanged, func(name string) bool { return b.under(changed, name) })
		return !ignored && (len(b.OnlyChanged) == 0 || slices.ContainsFunc(b.OnlyChanged, overlaps))
	})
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

// place returns the value of an axis that comes from the table's name.
func (b *bound) place(a axis) string {
	switch a.from {
	case fromDB:
		return b.table.DB
	case fromTable:
		return b.table.Name
	default:
		return b.captures[a.index]
	}
}

// spell returns what a name that has passed checkName means for the rows of b's table.
func (b *bound) spell(t sources.Table) sources.Table {
	fill := func(braced string) string {
		a, _ := b.placeAxis(braced[1 : len(braced)-1])
		return b.place(a)
	}
	return sources.Table{DB: placeInName.ReplaceAllStringFunc(t.DB, fill), Name: placeInName.ReplaceAllStringFunc(t.Name, fill)}
}

// queryOf returns the lookup for the rows of b's table, without its arguments.
func (b *bound) queryOf() sources.Query {
	q := b.lookup.query
	if q.SQL == "" {
		q.Table = b.spell(q.Table)
	}
	q.From = b.table
	return q
}

// linked returns a column by which a row of c is joined.
func (b *bound) linked(c *sources.Change, row []sources.Value, column string) sources.Value {
	if i := slices.Index(b.fields, column); i >= 0 && b.fits(row) {
		return row[b.slots[i]]
	}
	if i := slices.IndexFunc(c.Linked, func(name string) bool { return b.sameName(name, column) }); i >= 0 && len(row) >= len(c.Linked) {
		return row[len(row)-len(c.Linked)+i]
	}
	return sources.Value{Kind: sources.Unknown, Text: errShortRow.Error()}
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

// ownColumns returns those by which the rows of an own table are joined.
func (b *bound) ownColumns(schema sources.Schema) (columns []string) {
	for _, h := range b.hops {
		if h.toward != nil {
			continue
		}
		for _, ours := range h.Match {
			columns = append(columns, ours)
		}
		for _, far := range schema.Tables(b.spell(h.Table)) {
			pairings, _ := h.pairings(schema, far, b.table) // without one, the other table's changes are gaps
			for _, p := range pairings {
				columns = append(columns, p.near...)
			}
		}
	}
	return columns
}

var errShortRow = errors.New("a row lacks fields that were asked for")

// placeColumn says what a part of the table's name can hold: one more label or, if not all are known, any text.
func (b *bound) placeColumn(a axis, t sources.TableInfo) column {
	if t.Unlisted && slices.ContainsFunc(b.Tables, sources.Table.IsGlob) {
		return column{Kind: sources.Text}
	}
	return column{Kind: sources.Text, Labels: []string{b.place(a)}}
}
