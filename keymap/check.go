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
	var found []sources.Problem
	said := map[sources.Problem]bool{}
	all := sources.NewDescribed(tables)
	for _, r := range m.rules {
		report := func(warning bool, remedy, format string, args ...any) {
			p := sources.Problem{Warning: warning, What: fmt.Sprintf("rule %q: ", r.Name) + fmt.Sprintf(format, args...), Remedy: remedy}
			p.Absent = format == absent
			if !said[p] {
				said[p] = true
				found = append(found, p)
			}
		}
		r.checkTables(all, report)
		for _, h := range r.hops {
			h.watcher.checkTables(all, report)
			h.check(all, report)
		}
		if r.lookup != nil {
			for _, t := range r.lookup.tables {
				if !m.watches.Cover(t) {
					report(true, "add a rule for "+t.String(), "its lookup sees today's rows, so it misses a row of %s that has just moved away", t)
				}
			}
		}
	}
	return found
}

const absent = "%s does not exist, or the user cannot see it"

type reporter func(warning bool, remedy, format string, args ...any)

func (r *rule) checkTables(all *sources.Described, report reporter) {
	for _, pattern := range r.Tables {
		tables := all.Tables(pattern)
		if len(tables) == 0 {
			report(isGlob(pattern), "mend the name, minding its case, or grant the user the right to read it",
				absent, pattern)
		}
		for _, t := range tables {
			if info := all.Info(t); info.Columns != nil {
				r.checkColumns(*info, report)
			}
		}
	}
}

// check tries the first step from each of a hop's tables.
func (h *hop) check(all *sources.Described, report reporter) {
	for _, pattern := range h.watcher.Tables {
		for _, t := range all.Tables(pattern) {
			for _, r := range h.routes(all, t) {
				if r.broken != nil {
					report(false, "say how they are joined, with match: {column_of_that_table: column_of_the_rules_table}, or name the table in between under through", "%v", r.broken)
				} else if near := all.Info(r.first.query.Table); near != nil {
					r.first.check(*near, report)
					r.checkKinds(*all.Info(t), *near, report)
				}
			}
		}
	}
}

// checkKinds reports the columns of a route's first step that can never be equal.
func (r route) checkKinds(far, near sources.TableInfo, report reporter) {
	for i, name := range r.from {
		its := r.own.columns(far, name)
		ours := r.own.columns(near, r.first.query.Match[i])
		meets := func(a sources.Column) bool {
			return slices.ContainsFunc(ours, func(b sources.Column) bool { return mayEqual(a, b) || mayEqual(b, a) })
		}
		if len(its) > 0 && len(ours) > 0 && !slices.ContainsFunc(its, meets) {
			report(false, "match columns of one type, or use a lookup that converts them",
				"%s.%s and %s.%s hold values of different types, so the join never finds a row", far.Table, name, near.Table, r.first.query.Match[i])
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

func (s *step) check(t sources.TableInfo, report reporter) {
	matched := &rule{fields: s.query.Match, opts: s.owner.opts}
	if t.Columns != nil {
		matched.checkColumns(t, report)
	}
	serves := func(index []string) bool {
		return len(index) > 0 && slices.ContainsFunc(matched.fields, func(c string) bool { return matched.sameName(c, index[0]) })
	}
	spared := s.unasked && !slices.ContainsFunc(s.named, func(f namedField) bool { return len(f.exact) == 0 })
	if !spared && t.Unreadable != "" {
		report(false, t.Unreadable, "its join cannot read %s, so each change that needs it is a gap", t.Table)
	}
	if !spared && !slices.ContainsFunc(t.Indexes, serves) {
		columns := strings.Join(matched.fields, ", ")
		report(true, fmt.Sprintf("add an index on %s (%s)", t.Table, columns), "%s has no index on %s, so each join reads all of it", t.Table, columns)
	}
}

func (r *rule) checkColumns(t sources.TableInfo, report reporter) {
	names := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		names[i] = c.Name
	}
	fields := slices.Concat(r.fields, r.IgnoreChanged)
	for _, k := range r.keys {
		fields = append(fields, k.audited()...)
		for _, a := range k.axes {
			if c, ok := r.column(t, a.name); ok && a.from == fromRow && (c.Kind == sources.Float || c.Kind == sources.Document) {
				report(false, "build the key from an integer, DECIMAL or text column", "%s.%s has no agreed spelling in a key, since programs print such values in different ways", t.Table, c.Name)
			}
		}
	}
	for _, field := range fields {
		head, _, isPath := strings.Cut(field, ".")
		_, whole := r.column(t, field)
		switch c, ok := r.column(t, head); {
		case whole:
		case !ok:
			report(false, "mend the name"+nearest.Hint(head, names), "%s has no column %s", t.Table, head)
		case isPath && c.Kind != sources.List && c.Kind != sources.Text:
			report(false, "name the column alone", "%s.%s holds no JSON for the path %s", t.Table, c.Name, field)
		}
	}
}
