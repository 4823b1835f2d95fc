package keymap

import (
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/text/nearest"
	"github.com/invalidator/invalidator/sources"
)

// Check compares the rules with the tables that exist.
func (m *Map) Check(tables []sources.TableInfo) []sources.Problem {
	var found []sources.Problem
	for _, r := range m.rules {
		report := func(warning bool, remedy, format string, args ...any) {
			p := sources.Problem{Warning: warning, What: fmt.Sprintf("rule %q: ", r.Name) + fmt.Sprintf(format, args...), Remedy: remedy}
			if !slices.Contains(found, p) {
				found = append(found, p)
			}
		}
		for _, pattern := range r.Tables {
			if !slices.ContainsFunc(tables, func(t sources.TableInfo) bool { return sources.Watch{Table: pattern}.Matches(t.Table) }) {
				report(strings.Contains(pattern.String(), "*"), "mend the name, minding its case, or grant the user the right to read it",
					"%s does not exist, or the user cannot see it", pattern)
			}
		}
		for _, t := range tables {
			if r.covers(t.Table) && t.Columns != nil {
				r.checkColumns(t, report)
			}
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

func (r *rule) checkColumns(t sources.TableInfo, report func(warning bool, remedy, format string, args ...any)) {
	names := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		names[i] = c.Name
	}
	fields := slices.Concat(r.fields, r.IgnoreChanged)
	for _, k := range r.keys {
		for _, name := range k.Audit {
			fields = append(fields, name)
		}
		for _, a := range k.axes {
			if c, ok := r.column(t, a.name); ok && a.from == fromRow && (c.Kind == sources.Float || c.Kind == sources.Document) {
				report(false, "key on an integer, DECIMAL or text column", "%s.%s has no agreed spelling in a key", t.Table, c.Name)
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
