// Package reach finds the tables that a write can change when it is logged as its text,
// which need not name them. MySQL logs which databases it opened; within those, the
// triggers, views and routines tell where it can lead.
package reach

import (
	"context"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// Programs are the triggers, views and routines that the user could see at a point.
type Programs struct {
	At position.Point

	grants server.Grants
	exists map[sources.Table]bool
	// A nil text is one that may not be read. triggers are listed under their table.
	triggers, views, routines map[sources.Table][]*ddl.Write
}

// Load returns the Programs of now.
func Load(ctx context.Context, s *server.Server, v server.Settings) (p *Programs, err error) {
	p = &Programs{exists: map[sources.Table]bool{}}
	p.grants, err = s.LoadGrants(ctx)
	load := func(query string) map[sources.Table][]*ddl.Write {
		texts := map[sources.Table][]*ddl.Write{}
		var rows [][]string
		if err == nil {
			rows, err = server.TextRows(ctx, s.DB, query)
		}
		for _, row := range rows {
			c := v.Dialect()
			c.DB = row[0]
			t := v.Fold(sources.Table{DB: row[0], Name: row[1]})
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
		p.At, err = server.Present(ctx, s.DB, v)
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Reach returns the tables that w can write, and whether all ways from it could be seen.
func (p *Programs) Reach(w *ddl.Write, databases []string) (written []sources.Table, known bool) {
	dropped := w.Target.Name != "" && !p.exists[w.Target] // and its triggers with it
	if w.Cut || dropped {
		return nil, false
	}
	// Any other qualifier is an alias.
	elsewhere := func(t sources.Table) bool {
		return databases != nil && !slices.ContainsFunc(databases, func(db string) bool { return strings.EqualFold(db, t.DB) })
	}
	mayHideTriggers := func(t sources.Table) bool { return !elsewhere(t) && !p.grants.Allow("TRIGGER", t.DB) }
	texts := []*ddl.Write{w}
	visited := map[*ddl.Write]bool{}
	visit := func(more []*ddl.Write) {
		for _, text := range more {
			if !visited[text] {
				visited[text] = true
				texts = append(texts, text)
			}
		}
	}
	for ; len(texts) > 0; texts = texts[1:] {
		text := texts[0]
		if text == nil || slices.ContainsFunc(text.Named, mayHideTriggers) {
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
			if routine == nil && !p.grants.ShowRoutines() {
				return nil, false
			}
			visit(routine)
		}
	}
	return written, true
}
