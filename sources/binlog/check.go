package binlog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/dump"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/schema"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// admit refuses a server that cannot be followed, and says once what would be better.
func (s *Source) admit(v server.Settings, hidden server.Hidden) error {
	problems := v.Problems()
	if hidden.Total {
		problems = append(problems, hidden.Problems()[0])
	}
	for _, p := range problems {
		if !p.Warning {
			return fmt.Errorf("%s; %s", p.What, p.Remedy)
		}
	}
	s.advised.Do(func() {
		for _, p := range problems {
			s.opts.Logger.Warn(p.What, "remedy", p.Remedy)
		}
	})
	return nil
}

// Check implements sources.Source.
func (s *Source) Check(ctx context.Context) ([]sources.Problem, error) {
	v, err := s.conn.Settings(ctx)
	if err != nil {
		return nil, s.conn.Named(err)
	}
	found := v.Problems()
	if v["log_bin"] == "ON" {
		found = append(found, s.checkLog(ctx, v)...)
	}
	for i, db := range s.replicas {
		if _, err := server.TextRow(ctx, db, "SELECT 1"); err != nil {
			found = append(found, sources.Problem{
				What:   fmt.Sprintf("replica %s: %v", s.opts.Replicas[i], err),
				Remedy: "check its address, and that it has the same login",
			})
		}
	}
	return found, nil
}

func (s *Source) checkLog(ctx context.Context, v server.Settings) []sources.Problem {
	grant := fmt.Sprintf("run GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '%s'", s.opts.User)
	status, err := server.LogStatus(ctx, s.conn.DB)
	if err != nil {
		return []sources.Problem{{What: "the position of the log cannot be read: " + err.Error(), Remedy: grant}}
	}
	channels, err := s.conn.Channels(ctx, v)
	if err != nil {
		return []sources.Problem{{What: "the server's replication cannot be read: " + err.Error(), Remedy: grant}}
	}
	hidden, err := s.conn.FindHidden(ctx, v, channels, s.opts.Watches)
	if err != nil {
		return []sources.Problem{{What: "the filters of the log cannot be read: " + err.Error(), Remedy: grant}}
	}
	found := append(hidden.Problems(), s.upstream.problems(v, channels, s.opts.User)...)
	if status[2] != "" || status[3] != "" {
		found = append(found, sources.Problem{
			Warning: true,
			What:    "the server filters its log by database, which can hide a TRUNCATE or other DDL on any table",
			Remedy:  "start it without --binlog-do-db and --binlog-ignore-db",
		})
	}
	l := dump.Link{Endpoint: s.conn.Endpoint, MariaDB: v.MariaDB(), Handle: func(dump.Event) error { return errEndOfRange }}
	if err := l.Follow(ctx, position.Point{File: status[0], Offset: position.FirstOffset}); !errors.Is(err, errEndOfRange) {
		found = append(found, sources.Problem{What: "the log cannot be streamed: " + err.Error(), Remedy: grant})
	}
	return found
}

// Advise implements sources.Advisor. It is about the grants on tables, cascades and read replicas.
func (s *Source) Advise(ctx context.Context) (found []sources.Problem, err error) {
	defer func() { err = s.conn.Named(err) }()
	v, err := s.conn.Settings(ctx)
	if err != nil {
		return nil, err
	}
	tables, err := s.conn.ListWatched(ctx, s.opts.Watches)
	if err != nil {
		return nil, err
	}
	catalog := server.Catalog{Server: s.conn, Settings: v}
	for _, t := range tables {
		if t.View { // which Inspect reports
			continue
		}
		if _, err := catalog.Definition(ctx, t.Table); errors.Is(err, server.ErrUnseen) || !catalog.MaySee(ctx, t.Table) {
			found = append(found, sources.Problem{
				Warning: true,
				What:    t.Table.String() + " cannot be read, which lookups, audits, cascades and a log without column names need",
				Remedy:  fmt.Sprintf("run GRANT SELECT ON %s TO '%s'", server.QuoteTable(t.Table), s.opts.User),
			})
		}
	}
	ofGrants, err := s.checkGrants(ctx, tables)
	if err != nil {
		return nil, err
	}
	return slices.Concat(found, s.checkCascades(ctx, v), ofGrants, s.checkReplicas(ctx, v)), nil
}

// checkReplicas names those that the worker does not wait for.
func (s *Source) checkReplicas(ctx context.Context, v server.Settings) []sources.Problem {
	unlisted, err := s.conn.Replicas(ctx, v)
	if err != nil {
		return []sources.Problem{{
			Warning: true, Note: true, What: "the server's read replicas cannot be listed",
			Remedy: fmt.Sprintf("list any under wait_for_replicas; to see them here, run GRANT REPLICATION MASTER ADMIN ON *.* TO '%s'", s.opts.User),
		}}
	}
	for _, db := range s.replicas {
		if id, err := server.TextRow(ctx, db, "SELECT @@server_id"); err == nil { // Check reports one that is away
			delete(unlisted, id[0])
		}
	}
	if len(unlisted) == 0 {
		return nil
	}
	return []sources.Problem{{
		Warning: true,
		What:    "a read replica that lags by more than the last repeat can refill a key with an old value: " + strings.Join(slices.Sorted(maps.Values(unlisted)), ", "),
		Remedy:  "list under wait_for_replicas each one that the application reads",
	}}
}

func (s *Source) checkCascades(ctx context.Context, v server.Settings) []sources.Problem {
	h, err := s.openHistory(ctx, v, schema.Known{})
	if logged, _ := s.conn.LogsCascades(ctx, v); err != nil || logged { // the error is one that other checks report
		return nil
	}
	when := "the worker reads those rows from a snapshot, but has none after an outage, and then each is a gap"
	if s.opts.SnapshotAge == 0 {
		when = "snapshots are off, so each is a gap"
	}
	g := h.Graph()
	var paths []string
	for _, parent := range slices.SortedFunc(maps.Keys(g.From), sources.Table.Compare) {
		for _, t := range g.Downstream(parent) {
			reached := t != parent || slices.ContainsFunc(g.From[t], func(e *schema.Edge) bool { return e.Child == t })
			if reached && len(g.Names(t)) > 0 {
				paths = append(paths, fmt.Sprintf("writes to %s cascade into %s", parent, t))
			}
		}
	}
	if len(paths) == 0 {
		return nil
	}
	const shown = 3
	what := strings.Join(paths[:min(len(paths), shown)], ", ")
	if len(paths) > shown {
		what += fmt.Sprintf(" and likewise for %d more pairs of tables,", len(paths)-shown)
	}
	return []sources.Problem{{Warning: true, What: what + " unlogged; " + when, Remedy: "a gap purges the rule's keys by itself; to avoid those misses, build keys only from the foreign key's columns, or use MySQL 9.6"}}
}

// checkGrants names what would let a write that is logged as a statement concern fewer rules.
func (s *Source) checkGrants(ctx context.Context, tables []server.Listed) ([]sources.Problem, error) {
	grants, err := s.conn.LoadGrants(ctx)
	i := slices.IndexFunc(tables, func(t server.Listed) bool { return !grants.Allow("TRIGGER", t.Table.DB) })
	if err != nil || i < 0 {
		return nil, err
	}
	db := tables[i].Table.DB
	return []sources.Problem{{
		Warning: true,
		Note:    true,
		What:    "the triggers and views of " + db + " cannot be seen, so a write there that is logged as a statement is a gap for all its rules",
		Remedy:  fmt.Sprintf("if any session writes statements, run GRANT TRIGGER, SHOW VIEW ON %s.* TO '%s'", sqltext.Quote(db), s.opts.User),
	}}, nil
}
