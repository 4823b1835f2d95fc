package derive

import (
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/tools/derive/syntax"
	"github.com/invalidator/invalidator/keymap/nearest"
)

// A column is one of a table, or of the result of a query.
type column struct {
	name string
	// reads are the fields that it is computed from. They count only if it is used.
	reads []field
	// origins, if it has any, are fields of which each of its values is one.
	origins []field
	// filters are fields that any filter on it may be applied to instead.
	filters []field
}

func (c *column) markRead() {
	for _, f := range c.reads {
		f.use.reads[f.Name] = true
	}
}

func markRead(columns []*column) {
	for _, c := range columns {
		c.markRead()
	}
}

// neverNull reports whether the catalogue rules NULL out.
func (c *column) neverNull() bool {
	mayBeNull := func(f field) bool { return !f.NotNull || f.use.padded }
	return len(c.filters) > 0 && len(c.filters) == len(c.origins) && !slices.ContainsFunc(c.filters, mayBeNull)
}

// computedFrom returns a column of which only that is known.
func computedFrom(name string, from ...*column) *column {
	c := &column{name: name}
	for _, other := range from {
		c.reads = append(c.reads, other.reads...)
	}
	return c
}

// A relation is what a FROM or a query gives.
type relation struct {
	// columns are those of a star.
	columns []*column
	// named are its tables by the names that the query has for them.
	named []namedTable
	// uses are those that its rows are made of.
	uses []*use
	// open says that it has more columns, whose names are not known, as a function does.
	open bool
}

type namedTable struct {
	name    string
	columns []*column
	open    bool
}

// beside returns the relation that has both.
func (r relation) beside(other relation) relation {
	return relation{
		columns: slices.Concat(r.columns, other.columns),
		named:   slices.Concat(r.named, other.named),
		uses:    slices.Concat(r.uses, other.uses),
		open:    r.open || other.open,
	}
}

// as returns r under one name, with its first columns renamed.
func (r relation) as(name string, columnNames []string) relation {
	r.columns = slices.Clone(r.columns)
	for i, columnName := range columnNames {
		if i == len(r.columns) {
			r.columns = append(r.columns, &column{})
		}
		renamed := *r.columns[i]
		renamed.name = columnName
		r.columns[i] = &renamed
	}
	r.named = []namedTable{{name, r.columns, r.open}}
	return r
}

// A scope is the names that one place of a query can see.
type scope struct {
	outer *scope
	relation
	// aliases are the items of the select list, where those can be seen.
	aliases []*column
	// expressions are the common table expressions that are defined here.
	expressions []*commonTable
	// aggregated says that an aggregate has been met, and windows has the columns by which each window is partitioned.
	aggregated bool
	windows    [][]*column
}

func (a *analysis) sameName(x, y string) bool {
	return x == y || (!a.Postgres && strings.EqualFold(x, y))
}

func (a *analysis) called(name string, among []*column) (found []*column) {
	for _, c := range among {
		if a.sameName(c.name, name) {
			found = append(found, c)
		}
	}
	return found
}

// tables returns those that a query calls by some name, which may stand for tables of two schemas.
// Some servers of MySQL ignore its case, so that counts only if no table has the very name.
func (a *analysis) tables(s *scope, name string) (found []namedTable) {
	for _, exact := range []bool{true, false} {
		for at := s; at != nil && found == nil; at = at.outer {
			for _, t := range at.named {
				if t.name == name || (!exact && a.sameName(t.name, name)) {
					found = append(found, t)
				}
			}
		}
	}
	return found
}

// star returns the columns that one stands for.
func (a *analysis) star(e *syntax.Expr, s *scope) (columns []*column) {
	if e.Table == "" {
		return s.columns
	}
	tables := a.tables(s, e.Table)
	if tables == nil {
		a.failAt(e.At, e.Table, "the query has no table %s", e.Table)
	}
	for _, t := range tables {
		columns = append(columns, t.columns...)
	}
	return columns
}

// resolve returns the column that a name stands for. Where that is in doubt, it returns one that is computed from all that it may be.
func (a *analysis) resolve(e *syntax.Expr, s *scope) *column {
	if e.Table != "" {
		return a.resolveQualified(e, s)
	}
	inDoubt := false
	var seen []*column
	for at := s; at != nil; at = at.outer {
		columns := a.called(e.Name, at.columns)
		aliases := a.called(e.Name, at.aliases)
		if len(columns) > 1 && aliases == nil {
			a.failAt(e.At, e.Name, "the column %s is in more than one table; write the table before it", e.Name)
		}
		aliases = slices.DeleteFunc(aliases, func(alias *column) bool {
			return len(columns) == 1 && slices.Equal(alias.origins, columns[0].origins) && slices.Equal(alias.reads, columns[0].reads)
		})
		switch {
		case len(columns) == 1 && len(aliases) == 0 && !inDoubt:
			return columns[0]
		case len(columns)+len(aliases) > 0:
			return computedFrom(e.Name, slices.Concat(columns, aliases, a.hiddenBy(at, e.Name))...)
		}
		inDoubt = inDoubt || at.open
		seen = append(seen, at.columns...)
	}
	if a.Postgres && a.tables(s, e.Name) != nil { // the whole row
		return computedFrom(e.Name, a.star(&syntax.Expr{Table: e.Name}, s)...)
	}
	if !inDoubt {
		a.failAt(e.At, e.Name, "there is no column %s%s", e.Name, hint(e.Name, seen))
	}
	return &column{name: e.Name}
}

// hiddenBy returns the columns of outer queries that have a name. An alias does not hide those in every clause.
func (a *analysis) hiddenBy(s *scope, name string) (columns []*column) {
	for s = s.outer; s != nil; s = s.outer {
		columns = append(columns, a.called(name, s.columns)...)
	}
	return columns
}

func (a *analysis) resolveQualified(e *syntax.Expr, s *scope) *column {
	all := a.star(e, s)
	found := a.called(e.Name, all)
	if len(found) == 1 {
		return found[0]
	}
	isOpen := slices.ContainsFunc(a.tables(s, e.Table), func(t namedTable) bool { return t.open })
	if found == nil && !isOpen {
		a.failAt(e.At, e.Name, "%s has no column %s%s", e.Table, e.Name, hint(e.Name, all))
	}
	return computedFrom(e.Name, found...)
}

func hint(name string, among []*column) string {
	var names []string
	for _, c := range among {
		names = append(names, c.name)
	}
	return nearest.Hint(name, names)
}
