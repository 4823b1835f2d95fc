package keymap

import (
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/keymap/nearest"
	"github.com/invalidator/invalidator/sources"
)

// Check compares the rules with the tables that exist.
func (m *Map) Check(tables []sources.TableInfo) []sources.Problem {
	c := &checker{tables: sources.NewDescribed(tables), said: map[sources.Problem]bool{}}
	for _, r := range m.rules {
		c.rule = r.Name
		c.checkTables(r)
		for _, h := range r.hops {
			c.checkTables(h.watcher)
			c.checkHop(h)
		}
		if r.lookup == nil {
			continue
		}
		for _, t := range r.lookup.tables {
			if !m.watches.Cover(t) {
				c.report(sources.Problem{
					Warning: true,
					What:    fmt.Sprintf("its lookup sees today's rows, so it misses a row of %s that has just moved away", t),
					Remedy:  "add a rule for " + t.String(),
				})
			}
		}
	}
	return c.found
}

// A checker gathers the problems of rules, each once.
type checker struct {
	tables *sources.Described
	// rule names the one that is being checked.
	rule  string
	found []sources.Problem
	said  map[sources.Problem]bool
}

func (c *checker) report(p sources.Problem) {
	p.Rule = c.rule
	p.What = fmt.Sprintf("rule %q: %s", c.rule, p.What)
	if !c.said[p] {
		c.said[p] = true
		c.found = append(c.found, p)
	}
}

// checkTables reports each of a rule's tables that does not exist, and checks the columns of the others.
func (c *checker) checkTables(r *rule) {
	for _, pattern := range r.Tables {
		tables := c.tables.Tables(pattern)
		if len(tables) == 0 {
			c.report(sources.Problem{
				Absent:  true,
				Warning: pattern.IsGlob(),
				What:    pattern.String() + " does not exist, or the user cannot see it",
				Remedy:  "mend the name, minding its case, or grant the user the right to read it",
			})
		}
		for _, t := range tables {
			if info := c.tables.Info(t); info.Columns != nil {
				c.checkColumns(r, *info)
			}
		}
	}
}

// checkHop tries the first step from each of a hop's tables.
func (c *checker) checkHop(h *hop) {
	for _, pattern := range h.watcher.Tables {
		for _, t := range c.tables.Tables(pattern) {
			for _, r := range h.routes(c.tables, t) {
				if r.broken != nil {
					c.report(sources.Problem{
						What:   r.broken.Error(),
						Remedy: "say how they are joined, with match: {column_of_that_table: column_of_the_rules_table}, or name the table in between under through",
					})
				} else if near := c.tables.Info(r.first.query.Table); near != nil {
					c.checkStep(r.first, *near)
					c.checkKinds(r, *c.tables.Info(t), *near)
				}
			}
		}
	}
}

// checkKinds reports the columns of a route's first step that can never be equal.
func (c *checker) checkKinds(r route, far, near sources.TableInfo) {
	for i, name := range r.from {
		matched := r.first.query.Match[i]
		its := r.own.columns(far, name)
		ours := r.own.columns(near, matched)
		meets := func(a sources.Column) bool {
			return slices.ContainsFunc(ours, func(b sources.Column) bool { return mayEqual(a, b) || mayEqual(b, a) })
		}
		if len(its) > 0 && len(ours) > 0 && !slices.ContainsFunc(its, meets) {
			c.report(sources.Problem{
				What:   fmt.Sprintf("%s.%s and %s.%s hold values of different types, so the join never finds a row", far.Table, name, near.Table, matched),
				Remedy: "match columns of one type, or use a lookup that converts them",
			})
		}
	}
}

// checkStep reports what would make the query of a step fail, or read all of its table.
func (c *checker) checkStep(s *step, t sources.TableInfo) {
	matched := &rule{fields: s.query.Match, opts: s.owner.opts}
	if t.Columns != nil {
		c.checkColumns(matched, t)
	}
	neverQueries := s.mayNeedNoQuery && !slices.ContainsFunc(s.named, func(f namedField) bool { return len(f.exact) == 0 })
	if neverQueries {
		return
	}
	if t.Unreadable != "" {
		c.report(sources.Problem{
			What:   fmt.Sprintf("its join cannot read %s, so each change that needs it is a gap", t.Table),
			Remedy: t.Unreadable,
		})
	}
	serves := func(index []string) bool {
		return len(index) > 0 && slices.ContainsFunc(matched.fields, func(name string) bool { return matched.sameName(name, index[0]) })
	}
	if !slices.ContainsFunc(t.Indexes, serves) {
		columns := strings.Join(matched.fields, ", ")
		c.report(sources.Problem{
			Warning: true,
			What:    fmt.Sprintf("%s has no index on %s, so each join reads all of it", t.Table, columns),
			Remedy:  fmt.Sprintf("add an index on %s (%s)", t.Table, columns),
		})
	}
}

// checkColumns reports the fields that a table lacks, and those whose values cannot be spelt in a key.
func (c *checker) checkColumns(r *rule, t sources.TableInfo) {
	fields := slices.Concat(r.fields, r.IgnoreChanged)
	for _, k := range r.keys {
		fields = append(fields, k.audited()...)
		for _, a := range k.axes {
			column, _ := r.column(t, a.name)
			if a.from == fromRow && (column.Kind == sources.Float || column.Kind == sources.Document) {
				c.report(sources.Problem{
					What:   fmt.Sprintf("%s.%s has no agreed spelling in a key, since programs print such values in different ways", t.Table, column.Name),
					Remedy: "build the key from an integer, DECIMAL or text column",
				})
			}
		}
	}
	names := make([]string, len(t.Columns))
	for i, column := range t.Columns {
		names[i] = column.Name
	}
	for _, field := range fields {
		if _, isColumn := r.column(t, field); isColumn {
			continue
		}
		head, _, _ := strings.Cut(field, ".")
		switch column, exists := r.column(t, head); {
		case !exists:
			c.report(sources.Problem{What: fmt.Sprintf("%s has no column %s", t.Table, head), Remedy: "mend the name" + nearest.Hint(head, names)})
		case column.Kind != sources.List && column.Kind != sources.Text:
			c.report(sources.Problem{
				What:   fmt.Sprintf("%s.%s holds no JSON for the path %s", t.Table, column.Name, field),
				Remedy: "name the column alone",
			})
		}
	}
}

func mayEqual(a, b sources.Column) bool {
	among := func(kinds ...sources.Kind) bool {
		return slices.Contains(kinds, a.Kind) && slices.Contains(kinds, b.Kind)
	}
	switch a.Kind {
	case b.Kind, sources.Unknown, sources.List:
		return true
	case sources.Text: // which is converted, but not to the bytes of an id
		return b.Kind != sources.Document && b.Kind != sources.ObjectID && (b.Kind != sources.Binary || b.Size == 0)
	}
	return among(sources.Integer, sources.Decimal, sources.Float, sources.Bool) || among(sources.Date, sources.Instant) || among(sources.UUID, sources.Binary)
}
