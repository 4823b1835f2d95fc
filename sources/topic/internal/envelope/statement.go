package envelope

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/sqltext"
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

// sight takes a definition from a row of some time.
func (h history) sight(t sources.Table, def *ddl.Table, at time.Time) {
	h.schema[t] = def
	h.sighted[t] = at
}

// statement returns the gaps of some SQL that ran in a database, as the binlog would have them.
func (d *Decoder) statement(sql, db string, at time.Time) (gaps []sources.Gap) {
	h := d.history
	for t, sighted := range h.sighted {
		if !sighted.Before(at) {
			h.schema[t] = nil
			delete(h.sighted, t)
		}
	}
	st := h.schema.Apply(sql, ddl.Context{DB: db, At: at, FollowsUnknown: true})
	// No record may come to end a cut-over that has begun, so only one that takes a single statement is waited for.
	vacant, _ := h.schema.Vacant(at.Add(ddl.CutOverTime))
	st.Gaps = append(st.Gaps, vacant...)
	if qualifies(sql, db) {
		st = withAnyDatabase(st, sql)
	}
	for _, e := range st.Effects {
		for _, t := range d.spellings(e.Table) {
			h.altered[t] = at
			if t != e.Table || t.DB == "" {
				h.forget(t)
			}
		}
	}
	h.keepOnly(d.opts.Watches)
	if st.Write != nil {
		for _, t := range st.Write.Written {
			st.Gaps = append(st.Gaps, sources.Gap{Kind: sources.GapStatement, Table: t, Reason: "a write was logged as a statement"})
		}
	}
	for _, g := range st.Gaps {
		for _, t := range d.spellings(g.Table) {
			g.Table = t
			gaps = append(gaps, g)
		}
	}
	return gaps
}

// maxCopies bounds the tables that are remembered since they may belong to an online schema change.
const maxCopies = 100

// keepOnly drops the definitions of tables that are not watched, except those that a tool may have made for a migration.
func (h history) keepOnly(watches sources.Watches) {
	copies := 0
	maps.DeleteFunc(h.schema, func(t sources.Table, _ *ddl.Table) bool {
		if watches.Cover(t) {
			return false
		}
		if !strings.HasPrefix(t.Name, "_") {
			return true
		}
		copies++
		return copies > maxCopies
	})
}

// forget drops the definitions that a name covers.
func (h history) forget(name sources.Table) {
	maps.DeleteFunc(h.schema, func(t sources.Table, _ *ddl.Table) bool { return name.Covers(t) })
}

// spellings returns the watched tables that a name may mean. SQL comes as it was typed, and the server may ignore case.
func (d *Decoder) spellings(t sources.Table) []sources.Table {
	names := d.opts.Watches.Spellings(t, true)
	if d.opts.Watches.Cover(t) && !slices.Contains(names, t) {
		names = append(names, t)
	}
	return names
}

// qualifies reports whether some SQL names a database. A record gives that of one of the
// statement's tables, which then need not be the one in which the session looked for the others.
func qualifies(sql, db string) bool {
	tokens, _ := sqltext.Split(sql, sqltext.Mode{}) // what cannot be read is a gap for all
	for i := 1; i < len(tokens); i++ {
		if tokens[i].Is(".") && strings.EqualFold(tokens[i-1].Text, db) {
			return true
		}
	}
	return false
}

// withAnyDatabase adds what a statement does if its bare names may lie anywhere.
func withAnyDatabase(st ddl.Statement, sql string) ddl.Statement {
	anywhere := ddl.Schema{}.Apply(sql, ddl.Context{})
	st.Gaps = append(st.Gaps, slices.DeleteFunc(anywhere.Gaps, func(g sources.Gap) bool { return g.Table.DB != "" })...)
	st.Effects = append(st.Effects, slices.DeleteFunc(anywhere.Effects, func(e ddl.Effect) bool { return e.Table.DB != "" })...)
	st.Write = anywhere.Write
	return st
}

// redefine raises the gaps of a DDL record. Without its SQL, all that is known is its kind, if it has one.
func (d *Decoder) redefine(sql string, t sources.Table, kind sources.GapKind, at time.Time) {
	if sql == "" && kind != "" {
		for _, name := range d.spellings(t) {
			d.gap(sources.Gap{Kind: kind, Table: name, Reason: "a record tells of DDL, without its SQL"})
		}
	}
	if sql != "" && !d.last.repeatedBy(sql, t, at) {
		for _, g := range d.statement(sql, t.DB, at) {
			d.gap(g)
		}
	}
}

// A lastStatement is the latest DDL, and the tables that its records have named.
type lastStatement struct {
	sql    string
	at     time.Time
	tables []sources.Table
}

// repeatedBy reports whether a record tells the last statement again for another of its tables, as Maxwell's do.
// If it does not, its statement becomes the last.
func (l *lastStatement) repeatedBy(sql string, t sources.Table, at time.Time) bool {
	isSame := sql == l.sql && at.Equal(l.at) && t.DB == l.tables[0].DB
	repeated := isSame && !slices.Contains(l.tables, t) && len(l.tables) < maxCopies
	if !repeated {
		*l = lastStatement{sql: sql, at: at}
	}
	l.tables = append(l.tables, t)
	return repeated
}
