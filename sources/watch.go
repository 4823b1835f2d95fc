package sources

import (
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/glob"
)

// A Watch asks a source for the changes to some tables.
type Watch struct {
	// Table may hold * in either part, for any run of characters.
	Table Table
	// Fields are the columns or dotted paths to read from each row.
	Fields []string
	// Changed asks for Change.Changed.
	Changed bool
	// InJoin says that a rule joins the table to another. It asks for Change.Linked and Batch.Schema.
	InJoin bool
}

// Fits reports whether t fits a pattern, which may hold * as a Watch's table does.
// As in a Gap, an empty part of t stands for every name.
func (t Table) Fits(pattern Table) bool {
	return (t.DB == "" || glob.MatchName(pattern.DB, t.DB)) &&
		(t.Name == "" || glob.MatchName(pattern.Name, t.Name))
}

// Watches is all that is asked of one source.
type Watches []Watch

// For merges the watches that cover t, and reports whether there are any. The
// order of the fields depends only on ws and t, which is how a source and its
// reader agree on the layout of a row.
func (ws Watches) For(t Table) (Watch, bool) {
	merged := Watch{Table: t}
	found := false
	for _, w := range ws {
		if !t.Fits(w.Table) {
			continue
		}
		found = true
		merged.Changed = merged.Changed || w.Changed
		merged.InJoin = merged.InJoin || w.InJoin
		for _, f := range w.Fields {
			if !slices.Contains(merged.Fields, f) {
				merged.Fields = append(merged.Fields, f)
			}
		}
	}
	return merged, found
}

// Cover reports whether any watch covers t.
func (ws Watches) Cover(t Table) bool {
	return slices.ContainsFunc(ws, func(w Watch) bool { return t.Fits(w.Table) })
}

// HaveJoins reports whether any watch is InJoin.
func (ws Watches) HaveJoins() bool {
	return slices.ContainsFunc(ws, func(w Watch) bool { return w.InJoin })
}

// Named returns the tables that are watched without a glob.
func (ws Watches) Named() (tables []Table) {
	for _, w := range ws {
		if !w.Table.IsGlob() && !slices.Contains(tables, w.Table) {
			tables = append(tables, w.Table)
		}
	}
	return tables
}

// Spellings returns the names under which t is watched. A server that folds names
// takes t.Users for t.users, so the changes of one must be given as those of the other.
func (ws Watches) Spellings(t Table, folds bool) (names []Table) {
	if !folds {
		if ws.Cover(t) {
			names = append(names, t)
		}
		return names
	}
	for _, w := range ws {
		db, inDB := respell(w.Table.DB, t.DB)
		name, named := respell(w.Table.Name, t.Name)
		if spelt := (Table{DB: db, Name: name}); inDB && named && !slices.Contains(names, spelt) {
			names = append(names, spelt)
		}
	}
	return names
}

// respell gives name the case of a pattern that it fits but for case. An empty name fits all.
func respell(pattern, name string) (string, bool) {
	if name == "" {
		return "", true
	}
	captures, fits := glob.Captures(strings.ToLower(pattern), strings.ToLower(name))
	literals := strings.Split(pattern, "*")
	for i, captured := range captures {
		literals[i] += captured
	}
	return strings.Join(literals, ""), fits
}
