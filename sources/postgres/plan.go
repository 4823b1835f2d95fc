package postgres

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
)

// A plan works out what an administrator must do so that the log has all that the rules need.
type plan struct {
	*catalog.Catalog
	// name is that of the publication.
	name    string
	watches sources.Watches
	// sendsGenerated says that the server can publish stored generated columns. It then also refuses
	// the updates of a table whose identity has a generated column that is not published.
	sendsGenerated bool
}

// fields lists the columns whose old values the rules of a table need.
func (p plan) fields(t *catalog.Table) (columns []catalog.Column) {
	watch, _ := p.watches.For(t.Name)
	names := slices.Clone(watch.Fields)
	for _, k := range t.ForeignKeys {
		if parent, _ := p.watches.For(k.Parent); watch.Joined && parent.Joined {
			names = append(names, k.Columns...)
		}
	}
	for _, name := range names {
		if c, found := t.Column(name); found && !slices.Contains(columns, c) {
			columns = append(columns, c)
		}
	}
	return columns
}

// unkeyed names those that the log lacks for a member.
func (p plan) unkeyed(t *catalog.Table, m catalog.Member) (names []string) {
	for _, c := range p.fields(t) {
		if !m.Full && !slices.Contains(m.Identity, c.Name) {
			names = append(names, c.Name)
		}
	}
	return names
}

func hasGenerated(columns []catalog.Column, kind string) bool {
	return slices.ContainsFunc(columns, func(c catalog.Column) bool { return c.Generated == kind })
}

// barsFull reports whether updates of t would fail under REPLICA IDENTITY FULL, whatever is published.
func (p plan) barsFull(t *catalog.Table) bool {
	return p.sendsGenerated && hasGenerated(t.Columns, "v")
}

// refusesWrites reports whether the server refuses to update a member while it is published.
func (p plan) refusesWrites(t *catalog.Table, m catalog.Member) bool {
	if m.Blind == catalog.Filtered { // unless the filter has only columns of the identity, and the list all of them
		return true
	}
	if m.Full {
		return p.barsFull(t) || p.sendsGenerated && hasGenerated(t.Columns, "s") && !p.Publication.Generated
	}
	return m.Identity == nil
}

// statements returns those for some tables. No table is published before its identity lets it be written.
func (p plan) statements(tables ...*catalog.Table) []string {
	alter := "ALTER PUBLICATION " + pgx.Identifier{p.name}.Sanitize()
	var ofPublication, ofTables, additions []string
	generated := false
	for _, t := range tables {
		writable, full := true, false
		for _, m := range t.Members {
			switch name := catalog.Quote(m.Name); m.Blind {
			case catalog.Unlogged:
				ofTables = append(ofTables, "ALTER TABLE "+name+" SET LOGGED")
			case catalog.Filtered:
				ofPublication = append(ofPublication, alter+" DROP TABLE "+catalog.Quote(t.Name))
			default:
			}
		}
		for _, m := range t.Leaves() {
			if !m.Full && !p.barsFull(t) && (m.Identity == nil || p.unkeyed(t, m) != nil) {
				ofTables, m.Full = append(ofTables, "ALTER TABLE "+catalog.Quote(m.Name)+" REPLICA IDENTITY FULL"), true
			}
			writable, full = writable && (m.Full && !p.barsFull(t) || !m.Full && m.Identity != nil), full || m.Full
		}
		generated = generated || p.sendsGenerated && (full && hasGenerated(t.Columns, "s") || hasGenerated(p.fields(t), "s"))
		absent := func(m catalog.Member) bool {
			return m.Blind == catalog.Unpublished || m.Blind == catalog.Filtered || m.Blind == catalog.Unlogged && m.Entry == ""
		}
		for _, m := range t.Members {
			if writable && absent(m) && (m.OID == t.Root().OID || t.Root().Kind != catalog.Partitioned) {
				additions = append(additions, alter+" ADD TABLE ONLY "+catalog.Quote(m.Name))
			}
		}
	}
	switch {
	case !p.Publication.Exists:
		ofPublication = []string{"CREATE" + strings.TrimPrefix(alter, "ALTER")}
	case !p.Publication.Whole:
		additions = append(additions, alter+" SET (publish = 'insert, update, delete, truncate')")
	}
	if generated && !p.Publication.Generated {
		ofPublication = append(ofPublication, alter+" SET (publish_generated_columns = stored)")
	}
	return slices.Concat(slices.Compact(ofPublication), ofTables, additions)
}

func (p plan) remedy(tables ...*catalog.Table) string {
	statements := p.statements(tables...)
	if len(statements) == 0 {
		return "give it a unique index of NOT NULL columns that has those of the keys, and run ALTER TABLE … REPLICA IDENTITY USING INDEX; FULL would make its updates fail"
	}
	return "have the owner run, in this order: " + strings.Join(statements, "; ") + ";"
}

// faultOf returns why some changes of a table cannot be followed, or the zero Problem.
func (p plan) faultOf(t *catalog.Table) sources.Problem {
	for _, m := range t.Members {
		switch {
		case m.Blind == catalog.Materialized:
			return sources.Problem{Warning: true, What: fmt.Sprint(m.Name, " ", m.Blind, ", so each refresh is a gap"), Remedy: "leave on_gap at purge for its rules"}
		case m.Kind == catalog.Foreign:
			return sources.Problem{What: m.Name.String() + " is a foreign table, and has no rows in the log", Remedy: "follow the database that holds its rows"}
		case m.Blind != "" && p.Publication.Exists: // Check reports a missing one, once
			return sources.Problem{What: fmt.Sprint(m.Name, " ", m.Blind, ", so every write to it is a gap"), Remedy: p.remedy(t)}
		}
	}
	switch fields := p.fields(t); {
	case hasGenerated(fields, "v"), hasGenerated(fields, "s") && !p.sendsGenerated:
		return sources.Problem{What: "a rule uses a generated column of " + t.Name.String() + ", which this server does not log", Remedy: "use the columns from which it is computed"}
	case hasGenerated(fields, "s") && !p.Publication.Generated:
		return sources.Problem{What: "a rule uses a generated column of " + t.Name.String() + ", which is not published", Remedy: p.remedy(t)}
	}
	return sources.Problem{}
}

func (p plan) adviceOn(t *catalog.Table) (problems []sources.Problem) {
	warn := func(remedy string, what ...any) {
		problems = append(problems, sources.Problem{Warning: true, What: fmt.Sprint(what...), Remedy: remedy})
	}
	leaves := t.Leaves()
	if i := slices.IndexFunc(leaves, func(m catalog.Member) bool { return p.refusesWrites(t, m) }); i >= 0 {
		warn(p.remedy(t), "the application's UPDATE and DELETE on ", leaves[i].Name, " fail while it is published, unless it has a replica identity that fits the publication")
	} else if i := slices.IndexFunc(leaves, func(m catalog.Member) bool { return p.unkeyed(t, m) != nil }); i >= 0 {
		warn(p.remedy(t), "the log lacks the old ", strings.Join(p.unkeyed(t, leaves[i]), " and "), " of ", leaves[i].Name, ", so each update or delete that needs it is a gap")
	}
	if !t.Readable {
		warn("GRANT SELECT ON "+catalog.Quote(t.Name)+" to the worker's user", "the user may not read ", t.Name, ", which joins, purges and audits do")
	}
	return problems
}
