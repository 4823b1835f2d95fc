package derive

import (
	"slices"

	"github.com/invalidator/invalidator/internal/tools/derive/syntax"
)

// A commonTable is one entry of a WITH.
type commonTable struct {
	syntax.Named
	// sees is the scope of its query.
	sees *scope
	// soFar is what it gives where it refers to itself, while its query is being walked.
	soFar    *relation
	recursed bool
}

// define returns the scope in which a query's common table expressions can be seen.
func (a *analysis) define(q *syntax.Select, outer *scope) *scope {
	all := &scope{outer: outer}
	for _, named := range q.With {
		t := &commonTable{Named: named, sees: all}
		if !q.Recursive { // it sees only those before it
			t.sees = &scope{outer: outer, expressions: slices.Clone(all.expressions)}
		}
		all.expressions = append(all.expressions, t)
	}
	return all
}

// commonTable returns the one that a table's name stands for, or nil.
func (a *analysis) commonTable(s *scope, f *syntax.From) *commonTable {
	for ; s != nil && f.Schema == ""; s = s.outer {
		for _, t := range s.expressions {
			if t.Name == f.Table {
				return t
			}
		}
	}
	return nil
}

// expand walks the query of a common table expression, for one mention of it.
func (a *analysis) expand(t *commonTable) relation {
	switch {
	case t.soFar != nil:
		t.recursed = true
		return *t.soFar
	case t.Query.Arms == nil || !slices.Contains(t.sees.expressions, t):
		return a.selection(t.Query, t.sees).as("", t.Columns)
	}
	defer func() {
		t.soFar = nil
		t.recursed = false
	}()
	t.soFar = &relation{open: true}
	usesBefore := len(a.uses)
	afterFirst := func(first result) { t.soFar = new(standIn(first.relation).as("", t.Columns)) }
	r := a.combine(t.Query, &scope{outer: a.define(t.Query, t.sees)}, afterFirst)
	if !t.recursed {
		return r.as("", t.Columns)
	}
	for i, c := range r.columns {
		c.filters = nil // a row that a filter drops may lead to others
		if len(t.Query.Arms) == 2 && len(c.origins) == 2 {
			findTree(t.soFar.columns[i], c.origins[0], c.origins[1], a.uses[usesBefore:])
		}
	}
	return r.as("", t.Columns)
}

// standIn returns the rows that a recursive query has found so far. Its fields are of uses from which no way leads to a key.
func standIn(first relation) relation {
	r := relation{open: first.open}
	for _, c := range first.columns {
		standing := &column{name: c.name}
		if len(c.origins) == 1 {
			standing.origins = []field{{newUse(c.origins[0].use.table), c.origins[0].Attribute}}
		}
		r.columns = append(r.columns, standing)
	}
	return r
}

// findTree notes a recursion that walks up or down one table. SoFar is a column of the rows
// that have been found, which begins as the field start and goes on as next. Within are the recursion's own uses.
func findTree(soFar *column, start, next field, within []*use) {
	table := start.use.table
	if next.use.table.Table != table.Table || next.Name != start.Name || len(table.PrimaryKey) != 1 || !slices.Contains(within, next.use) {
		return
	}
	for _, t := range next.use.restriction.ties {
		if t.to != soFar.origins[0] || t.column.Name == start.Name {
			continue
		}
		switch table.PrimaryKey[0] {
		case t.column.Name:
			next.use.tree = &link{use: next.use, from: start.use, ancestors: start.Name}
		case start.Name:
			next.use.tree = &link{use: next.use, from: start.use, descendants: t.column.Name}
		}
	}
}
