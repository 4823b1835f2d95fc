package sources

import (
	"cmp"
	"strings"
)

// A Table names a table or a collection.
type Table struct {
	DB   string
	Name string
}

func (t Table) String() string { return t.DB + "." + t.Name }

// IsGlob reports whether either part of t holds a *, as a Watch's table may.
func (t Table) IsGlob() bool { return strings.Contains(t.DB, "*") || strings.Contains(t.Name, "*") }

// Covers reports whether t is other, or the database or server that holds it. As in a
// Gap, an empty part of t stands for every name.
func (t Table) Covers(other Table) bool {
	return (t.DB == "" || t.DB == other.DB) && (t.Name == "" || t.Name == other.Name)
}

// Compare orders tables by database, and then by name.
func (t Table) Compare(other Table) int {
	return cmp.Or(strings.Compare(t.DB, other.DB), strings.Compare(t.Name, other.Name))
}

// A Change is one row inserted, updated or deleted.
type Change struct {
	Table Table
	// Before and After hold the fields that Watches.For lists for the table,
	// in that order. Before is nil for an insert and After for a delete.
	Before, After []Value
	// Changed lists the columns or paths that an update altered. It is nil if
	// nobody asked or the source cannot tell.
	Changed []string
	// Linked names the primary key and the columns that foreign keys between watched tables use, if they
	// were asked for. Their values end each row.
	Linked []string
}

// A GapKind says why the keys of a change cannot all be named.
type GapKind string

// The kinds of gap.
const (
	GapHistory    GapKind = "history"    // part of a log is gone
	GapTruncate   GapKind = "truncate"   // rows vanished wholesale
	GapRename     GapKind = "rename"     // other rows took the name
	GapAlter      GapKind = "alter"      // DDL may have changed values
	GapColumns    GapKind = "columns"    // a column came or went, which shows in a cached SELECT *
	GapCascade    GapKind = "cascade"    // a foreign key changed rows unlogged
	GapStatement  GapKind = "statement"  // a write was logged as its SQL
	GapIncomplete GapKind = "incomplete" // a value is missing, or a limit passed
	GapStart      GapKind = "start"      // a source began with no checkpoint, beside keys of unknown age
)

// Unhurried reports whether a gap of this kind has seldom left a key wrong, so that its purge should spare the database.
func (k GapKind) Unhurried() bool { return k == GapColumns || k == GapStart }

// GapKinds lists every kind of gap.
func GapKinds() []GapKind {
	return []GapKind{GapHistory, GapTruncate, GapRename, GapAlter, GapColumns, GapCascade, GapStatement, GapIncomplete, GapStart}
}

// A Gap is a change whose rows are not known.
type Gap struct {
	Kind GapKind
	// Table is where it happened. An empty Name means the whole database, and
	// an empty DB the whole server.
	Table Table
	// Reason is for an operator. It never holds row values.
	Reason string

	// Column, if set, is the only column whose values may have changed. With
	// Presence, it has only come or gone, which concerns just the rules that name it.
	Column   string
	Presence bool
	// Known, if set, is what the rows had in common, before or after the change.
	Known *Known
}

// Known holds the values of some columns. It never changes.
type Known struct {
	Columns []string
	Values  []Value
}

// Value returns that of a column, whose case does not count. A nil Known has none.
func (k *Known) Value(column string) (Value, bool) {
	if k == nil {
		return Value{}, false
	}
	for i, name := range k.Columns {
		if strings.EqualFold(name, column) {
			return k.Values[i], true
		}
	}
	return Value{}, false
}
