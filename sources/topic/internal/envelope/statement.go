package envelope

import (
	"maps"
	"time"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// A history is what records have shown of the definitions of tables. Rows and DDL may lie in
// different partitions, so a definition from a row counts only between the DDL before and after it.
type history struct {
	schema ddl.Schema
	// altered is when DDL last touched a table, and sighted the time of the row that its definition is from.
	altered, sighted map[sources.Table]time.Time
}

func newHistory() history {
	return history{ddl.Schema{}, map[sources.Table]time.Time{}, map[sources.Table]time.Time{}}
}

// lacks reports whether the types of a row of that time would be of use.
func (h history) lacks(t sources.Table, at time.Time) bool {
	return h.schema[t] == nil && at.After(h.altered[t])
}

func (h history) sight(t sources.Table, def *ddl.Table, at time.Time) {
	h.schema[t], h.sighted[t] = def, at
}

// statement returns the gaps of some SQL that ran in a database, as the binlog would have them.
func (d *Decoder) statement(sql, db string, at time.Time) []sources.Gap {
	h := d.history
	for t, sighted := range h.sighted {
		if !sighted.Before(at) {
			h.schema[t] = nil
			delete(h.sighted, t)
		}
	}
	st := h.schema.Apply(sql, ddl.Context{DB: db})
	maps.DeleteFunc(h.schema, func(t sources.Table, _ *ddl.Table) bool { return !d.opts.Watches.Cover(t) })
	for _, e := range st.Effects {
		if d.opts.Watches.Cover(e.Table) {
			h.altered[e.Table] = at
		}
	}
	if st.Write != nil {
		for _, t := range st.Write.Written {
			st.Gaps = append(st.Gaps, sources.Gap{Kind: sources.GapStatement, Table: t, Reason: "a write was logged as a statement"})
		}
	}
	return st.Gaps
}

// redefine raises the gaps of a DDL record. Without its SQL, all that is known is its kind, if it has one.
func (d *Decoder) redefine(sql string, t sources.Table, kind sources.GapKind, at time.Time) {
	if sql == "" && kind != "" {
		d.gap(sources.Gap{Kind: kind, Table: t, Reason: "a record tells of DDL, without its SQL"})
	}
	if sql != "" {
		for _, g := range d.statement(sql, t.DB, at) {
			d.gap(g)
		}
	}
}
