package derive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/invalidator/invalidator/internal/tools/derive/syntax"
	"github.com/invalidator/invalidator/sources"
)

// maxSelects bounds the work for one key. Each mention of a view or a common table expression counts anew.
const maxSelects = 2000

// An analysis walks the queries of one key. After its first error, its results mean nothing.
type analysis struct {
	*Deriver
	ctx context.Context
	key keyTemplate
	// query is the one that is being walked.
	query   *query
	uses    []*use
	selects int
	locks   bool
	err     error
	// mentioned has the placeholders that some query holds, and integers those that equal an integer.
	mentioned, integers map[string]bool
	// unspelt says, of a placeholder, why it cannot be spelt from a column that it equals.
	unspelt map[string]string
}

func (d *Deriver) newAnalysis(ctx context.Context, key keyTemplate) *analysis {
	return &analysis{Deriver: d, ctx: ctx, key: key, mentioned: map[string]bool{}, integers: map[string]bool{}, unspelt: map[string]string{}}
}

func (a *analysis) fail(err error) {
	if a.err == nil {
		a.err = err
	}
}

func (a *analysis) failAt(at int, name, format string, args ...any) {
	if a.err == nil {
		a.err = a.query.fault(at, name, format, args...)
	}
}

// read walks a query whose whole result is cached.
func (a *analysis) read(text string) {
	markRead(a.walk(&query{text: text}).columns)
}

func (a *analysis) walk(q *query) result {
	outer := a.query
	a.query = q
	defer func() { a.query = outer }()
	tree, err := a.parse(q)
	if err != nil {
		a.fail(err)
		return result{}
	}
	return a.selection(tree, nil)
}

// A result is that of a query.
type result struct {
	relation
	// implies is true of the rows of outer queries for which it has any row.
	implies restrictions
}

// selection walks one SELECT, or a set operation. Outer has the names of the queries around it.
func (a *analysis) selection(q *syntax.Select, outer *scope) result {
	a.selects++
	if a.selects > maxSelects {
		a.fail(fmt.Errorf("with its views and common table expressions spelt out, the query has more than %d SELECTs", maxSelects))
	}
	if a.err != nil {
		return result{}
	}
	a.locks = a.locks || q.Locks
	s := &scope{outer: a.define(q, outer)}
	if q.Arms != nil {
		return a.combine(q, s, nil)
	}
	for _, f := range q.From {
		s.relation = s.beside(a.from(f, s.outer, s.relation))
	}
	implies := impose(a.filter(q.Where, s), s.uses)

	r := result{relation: relation{uses: s.uses, open: s.open}}
	var shown []*column // the column of the FROM that each of the result is, or nil
	for _, item := range q.Items {
		columns, plain := a.item(item, s)
		r.columns = append(r.columns, columns...)
		shown = append(shown, plain...)
		s.aliases = r.columns
	}
	groups := a.groups(q, s, r.columns, shown)
	a.finish(q, s, r.columns)

	grouped := q.Grouped || s.aggregated
	// A filter from outside reaches a column's rows only if it drops whole groups and whole partitions.
	for i, c := range r.columns {
		splitsWindow := slices.ContainsFunc(s.windows, func(partitions []*column) bool { return !slices.Contains(partitions, shown[i]) })
		splitsGroup := grouped && !sameInGroup(shown[i], groups)
		if q.Entangled || splitsWindow || splitsGroup {
			c.filters = nil
		}
	}
	// An aggregate over the whole table, and a rollup, have a row even where no row matches.
	mayHaveRowOfNone := grouped && (len(q.GroupBy) == 0 || q.Entangled)
	if !mayHaveRowOfNone {
		r.implies = implies
	}
	return r
}

// item returns the columns of the result for one entry of a select list, and those of the FROM that they show as they are.
func (a *analysis) item(item syntax.Item, s *scope) (columns, shown []*column) {
	if item.Op == syntax.Star {
		shown = a.star(item.Expr, s)
		for _, c := range shown {
			columns = append(columns, new(*c))
		}
		return columns, shown
	}
	v := a.evaluate(item.Expr, s, false)
	c := v.column
	if v.fold != "" {
		c = *computedFrom("", &v.column)
	}
	c.name = nameOf(item)
	return []*column{&c}, []*column{v.plain}
}

// nameOf returns the name that the result has for an item, or "".
func nameOf(item syntax.Item) string {
	e := item.Expr
	for e.Op == syntax.Cast {
		e = e.Args[0]
	}
	hasOwnName := e.Op == syntax.Column || e.Op == syntax.Call
	if item.Alias != "" || !hasOwnName {
		return item.Alias
	}
	return e.Name
}

// groups returns the columns of the FROM by which a query groups.
func (a *analysis) groups(q *syntax.Select, s *scope, result, shown []*column) (groups []*column) {
	for _, e := range q.GroupBy {
		if i := placeOf(e, result); i >= 0 {
			result[i].markRead()
			groups = append(groups, shown[i])
			continue
		}
		v := a.evaluate(e, s, false)
		v.markRead()
		i := slices.IndexFunc(result, func(c *column) bool { return a.sameName(c.name, e.Name) })
		namesAlias := e.Op == syntax.Column && i >= 0 && a.called(e.Name, s.columns) == nil
		if namesAlias {
			v.plain = shown[i]
		}
		groups = append(groups, v.plain)
	}
	return groups
}

// placeOf returns the index of the column that an expression names by its number, or -1.
func placeOf(e *syntax.Expr, result []*column) int {
	if n, err := strconv.Atoi(e.Name); e.Op == syntax.Number && err == nil && 0 < n && n <= len(result) {
		return n - 1
	}
	return -1
}

// sameInGroup reports whether all rows of a group have one value of a column: they are grouped by it, or by its table's primary key.
func sameInGroup(c *column, groups []*column) bool {
	if c == nil || slices.Contains(groups, c) {
		return c != nil
	}
	if len(c.filters) != 1 || len(c.origins) != 1 {
		return false
	}
	u := c.filters[0].use
	ungrouped := func(name string) bool {
		return !slices.ContainsFunc(groups, func(g *column) bool {
			return g != nil && len(g.origins) == 1 && g.origins[0].use == u && g.origins[0].Name == name
		})
	}
	return len(u.table.PrimaryKey) > 0 && !slices.ContainsFunc(u.table.PrimaryKey, ungrouped)
}

// finish reads what decides which rows of a result come, and in which order.
func (a *analysis) finish(q *syntax.Select, s *scope, result []*column) {
	if q.Distinct {
		markRead(result)
	}
	for _, e := range q.Others {
		if i := placeOf(e, result); i >= 0 {
			result[i].markRead()
		}
		a.evaluate(e, s, false).markRead()
	}
}

// combine walks a set operation. AfterFirst, if set, gets the result of its first arm.
func (a *analysis) combine(q *syntax.Select, s *scope, afterFirst func(result)) (all result) {
	for n, arm := range q.Arms {
		r := a.selection(arm, s.outer)
		markRead(r.columns)
		all.uses = append(all.uses, r.uses...)
		all.open = all.open || r.open
		if n == 0 {
			for _, c := range r.columns {
				all.columns = append(all.columns, new(*c))
			}
			if afterFirst != nil {
				afterFirst(r)
			}
			continue
		}
		if len(r.columns) != len(all.columns) && !all.open {
			a.fail(errors.New("the parts of a UNION, INTERSECT or EXCEPT differ in their number of columns"))
			return result{}
		}
		for i, c := range all.columns[:min(len(all.columns), len(r.columns))] {
			c.unite(r.columns[i])
		}
	}
	s.aliases = all.columns
	a.finish(q, s, all.columns)
	for _, c := range all.columns {
		if q.Entangled || all.open {
			c.filters = nil
		}
		if all.open { // so the columns of its arms may not line up
			c.origins = nil
		}
	}
	return all
}

// unite makes c stand for the same column of another arm too.
func (c *column) unite(other *column) {
	c.filters = slices.Concat(c.filters, other.filters)
	if c.origins == nil || other.origins == nil {
		c.origins = nil
	} else {
		c.origins = slices.Concat(c.origins, other.origins)
	}
}

// from walks one part of a FROM. Before is all that stands to its left.
func (a *analysis) from(f *syntax.From, outer *scope, before relation) relation {
	if f.Lateral {
		outer = &scope{outer: outer, relation: before}
	}
	switch {
	case f.Sampled:
		a.failAt(0, "TABLESAMPLE", "no rule can be right, since TABLESAMPLE gives other rows each time")
		return relation{}
	case f.Join != nil && f.Alias == "":
		return a.join(f.Join, outer, before)
	case f.Join != nil:
		return a.join(f.Join, outer, before).as(f.Alias, f.Columns)
	case f.Query != nil:
		return a.selection(f.Query, outer).as(f.Alias, f.Columns)
	case f.Function != nil:
		a.evaluate(f.Function, outer, false).markRead()
		return relation{open: true}.as(f.Alias, f.Columns)
	}
	name := f.Alias
	if name == "" {
		name = f.Table
	}
	if t := a.commonTable(outer, f); t != nil {
		return a.expand(t).as(name, f.Columns)
	}
	return a.table(sources.Table{DB: f.Schema, Name: f.Table}).as(name, f.Columns)
}

// table returns what a table or a view gives.
func (a *analysis) table(name sources.Table) relation {
	rel, err := a.relation(a.ctx, name)
	switch {
	case err != nil:
		a.fail(err)
	case rel == nil && name.DB == "" && a.Home == "":
		a.failAt(0, name.Name, "write %s as database.%[1]s, or give the source a database", name.Name)
	case rel == nil:
		a.failAt(0, name.Name, "there is no table %s, or the user cannot see it", name.Name)
	case rel.Opaque != "":
		a.failAt(0, name.Name, "no rule can be right, since %s %s", rel.Table, rel.Opaque)
	case rel.View != "":
		var names []string
		for _, c := range rel.Columns {
			names = append(names, c.Name)
		}
		return a.walk(&query{text: rel.View, view: rel.Table.String()}).as("", names)
	default:
		return a.use(rel)
	}
	return relation{}
}

func (a *analysis) use(table *sources.Relation) relation {
	u := newUse(table)
	a.uses = append(a.uses, u)
	r := relation{uses: []*use{u}}
	for i := range table.Columns {
		own := []field{{u, &table.Columns[i]}}
		r.columns = append(r.columns, &column{name: own[0].Name, reads: own, origins: own, filters: own})
	}
	return r
}

// join walks both sides, and imposes its condition on each side whose rows that can drop.
func (a *analysis) join(j *syntax.Join, outer *scope, before relation) relation {
	left := a.from(j.Left, outer, before)
	right := a.from(j.Right, outer, before.beside(left))
	both := left.beside(right)
	filter := a.filter(j.On, &scope{outer: outer, relation: both})

	var merged []*column
	for _, name := range a.shared(j, left, right) {
		x := a.resolve(&syntax.Expr{Name: name}, &scope{relation: left})
		y := a.resolve(&syntax.Expr{Name: name}, &scope{relation: right})
		markRead([]*column{x, y})
		filter = allOf(filter, a.equal(value{column: *x}, value{column: *y}))
		both.columns = slices.DeleteFunc(both.columns, func(c *column) bool { return c == x || c == y })
		switch {
		case j.LeftKept && j.RightKept:
			merged = append(merged, computedFrom(name, x, y))
		case j.RightKept:
			merged = append(merged, y)
		default:
			merged = append(merged, x)
		}
	}
	both.columns = append(merged, both.columns...)

	if !j.LeftKept {
		impose(filter, left.uses)
	}
	if !j.RightKept {
		impose(filter, right.uses)
	}
	for _, u := range left.uses {
		u.padded = u.padded || j.RightKept
	}
	for _, u := range right.uses {
		u.padded = u.padded || j.LeftKept
	}
	return both
}

// shared returns the columns of USING, or those that a natural join has on both sides.
func (a *analysis) shared(j *syntax.Join, left, right relation) (names []string) {
	if !j.Natural {
		return j.Using
	}
	if left.open || right.open {
		markRead(left.beside(right).columns)
	}
	for _, c := range left.columns {
		if c.name != "" && a.called(c.name, right.columns) != nil {
			names = append(names, c.name)
		}
	}
	return names
}

// filter walks a WHERE or an ON, which may be nil.
func (a *analysis) filter(e *syntax.Expr, s *scope) restrictions {
	if e == nil {
		return nil
	}
	v := a.evaluate(e, s, true)
	v.markRead()
	return v.truth()
}
