package binlog

import (
	"context"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// A write that is logged as its text need not name the tables that it changes. MySQL
// logs which databases it opened; within those, the catalogue tells where it can lead.

const statementReason = "a write was logged as a statement; keep binlog_format at ROW in every session"

// unloggedWrite raises the gaps of a write. databases is nil if the log does not list them.
func (s *session) unloggedWrite(w *ddl.Write, databases []string) error {
	tables := []sources.Table{{}}
	if databases != nil {
		tables = nil
	}
	for _, db := range databases {
		tables = append(tables, s.server.fold(sources.Table{DB: db}))
	}
	if s.tx.early || !slices.ContainsFunc(tables, s.concerns) {
		return nil
	}
	p, err := s.currentPrograms()
	if err != nil {
		return err
	}
	if written, known := p.reach(w, databases); known {
		tables = written
		if !s.at.reached(p.at) {
			s.at.Narrowed = &p.at
		}
	}
	for _, t := range tables {
		s.written(t, statementReason)
	}
	return nil
}

// concerns reports whether a write somewhere in t can show in a watched table.
func (s *session) concerns(t sources.Table) bool {
	for needed := range s.currentGraph().tables {
		if (ddl.Effect{Table: t}).Covers(needed) {
			return true
		}
	}
	return len(s.history.spellings(t)) > 0
}

// written raises the gaps for unknown writes somewhere in t.
func (s *session) written(t sources.Table, reason string) {
	s.gap(sources.GapStatement, t, reason)
	g, where := s.currentGraph(), ddl.Effect{Table: t}
	for needed := range g.tables {
		if !where.Covers(needed) {
			continue
		}
		for _, reached := range slices.Concat(g.downstream(needed), g.merged[needed]) {
			s.past.forget(reached)
			if !where.Covers(reached) {
				s.gap(sources.GapStatement, reached, reason)
			}
		}
	}
}

// programs are the triggers, views and routines that the user could see at a point.
type programs struct {
	at     point
	grants grants
	exists map[sources.Table]bool
	// A nil text is one that may not be read. triggers are listed under their table.
	triggers, views, routines map[sources.Table][]*ddl.Write
}

func (s *session) currentPrograms() (*programs, error) {
	var err error
	if s.programs == nil {
		s.programs, err = s.loadPrograms(s.ctx, s.server)
	}
	return s.programs, err
}

func (s *Source) loadPrograms(ctx context.Context, v server) (p *programs, err error) {
	p = &programs{exists: map[sources.Table]bool{}}
	p.grants, err = s.loadGrants(ctx)
	load := func(query string) map[sources.Table][]*ddl.Write {
		texts := map[sources.Table][]*ddl.Write{}
		var rows [][]string
		if err == nil {
			rows, err = textRows(ctx, s.db, query)
		}
		for _, row := range rows {
			c := v.dialect()
			c.DB = row[0]
			t := v.fold(sources.Table{DB: row[0], Name: row[1]})
			texts[t] = append(texts[t], ddl.Body(row[2], c))
		}
		return texts
	}
	for t := range load("SELECT TABLE_SCHEMA, TABLE_NAME, '' FROM information_schema.TABLES") {
		p.exists[t] = true
	}
	p.triggers = load("SELECT EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE, ACTION_STATEMENT FROM information_schema.TRIGGERS")
	p.views = load("SELECT TABLE_SCHEMA, TABLE_NAME, VIEW_DEFINITION FROM information_schema.VIEWS")
	p.routines = load("SELECT ROUTINE_SCHEMA, LOWER(ROUTINE_NAME), ROUTINE_DEFINITION FROM information_schema.ROUTINES")
	if err == nil {
		p.at, err = present(ctx, s.db, v)
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

// reach returns the tables that w can write, and whether all ways from it could be seen.
func (p *programs) reach(w *ddl.Write, databases []string) (written []sources.Table, known bool) {
	if w.Target.Name != "" && !p.exists[w.Target] { // it has been dropped, with its triggers
		return nil, false
	}
	// Any other qualifier is an alias.
	elsewhere := func(t sources.Table) bool {
		return databases != nil && !slices.ContainsFunc(databases, func(db string) bool { return strings.EqualFold(db, t.DB) })
	}
	texts, visited := []*ddl.Write{w}, map[*ddl.Write]bool{}
	visit := func(more []*ddl.Write) {
		for _, text := range more {
			if !visited[text] {
				texts, visited[text] = append(texts, text), true
			}
		}
	}
	for ; len(texts) > 0; texts = texts[1:] {
		text := texts[0]
		if text == nil || slices.ContainsFunc(text.Named, func(t sources.Table) bool { return !elsewhere(t) && !p.grants.allow("TRIGGER", t.DB) }) {
			return nil, false
		}
		for _, t := range text.Named {
			visit(p.views[t])
		}
		for _, t := range text.Written {
			if p.exists[t] && !elsewhere(t) && !slices.Contains(written, t) {
				written = append(written, t)
				visit(p.triggers[t])
			}
		}
		for _, t := range text.Called {
			routine := p.routines[sources.Table{DB: t.DB, Name: strings.ToLower(t.Name)}]
			if routine == nil && !p.grants.showRoutines() {
				return nil, false
			}
			visit(routine)
		}
	}
	return written, true
}
