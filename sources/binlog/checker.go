package binlog

import (
	"context"
	"database/sql"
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
	"github.com/invalidator/invalidator/sources/internal/tail"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// A checker says what stands in the way of streaming from a server, and what would be better.
type checker struct {
	opts     Options
	conn     *server.Server
	replicas []*sql.DB
	upstream *upstream
}

// Check implements sources.Source.
func (c checker) Check(ctx context.Context) ([]sources.Problem, error) {
	settings, err := c.conn.Settings(ctx)
	if err != nil {
		return nil, c.conn.Named(err)
	}
	found := settings.Problems()
	if settings["log_bin"] == "ON" {
		found = append(found, c.checkLog(ctx, settings)...)
	}
	for i, db := range c.replicas {
		if _, err := server.TextRow(ctx, db, "SELECT 1"); err != nil {
			found = append(found, sources.Problem{
				What:   fmt.Sprintf("replica %s: %v", c.opts.Replicas[i], err),
				Remedy: "check its address, and that it has the same login",
			})
		}
	}
	return found, nil
}

// checkLog reports what keeps the log from being read whole: a missing grant, a filter, or stopped replication.
func (c checker) checkLog(ctx context.Context, settings server.Settings) []sources.Problem {
	grant := fmt.Sprintf("run GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '%s'", c.opts.User)
	status, err := server.LogStatus(ctx, c.conn.DB)
	if err != nil {
		return []sources.Problem{{What: "the position of the log cannot be read: " + err.Error(), Remedy: grant}}
	}
	channels, err := c.conn.Channels(ctx, settings)
	if err != nil {
		return []sources.Problem{{What: "the server's replication cannot be read: " + err.Error(), Remedy: grant}}
	}
	hidden, err := c.conn.FindHidden(ctx, settings, channels, c.opts.Watches)
	if err != nil {
		return []sources.Problem{{What: "the filters of the log cannot be read: " + err.Error(), Remedy: grant}}
	}
	found := append(hidden.Problems(), c.upstream.problems(settings, channels, c.opts.User)...)
	file := status[0]
	filtersDatabases := status[2] != "" || status[3] != ""
	if filtersDatabases {
		found = append(found, sources.Problem{
			Warning: true,
			What:    "the server filters its log by database, which can hide a TRUNCATE or other DDL on any table",
			Remedy:  "start it without --binlog-do-db and --binlog-ignore-db",
		})
	}
	l := dump.Link{Endpoint: c.conn.Endpoint, MariaDB: settings.MariaDB(), Handle: func(dump.Event) error { return tail.ErrEnd }}
	if err := l.Follow(ctx, position.Point{File: file, Offset: position.FirstOffset}); !errors.Is(err, tail.ErrEnd) {
		found = append(found, sources.Problem{What: "the log cannot be streamed: " + err.Error(), Remedy: grant})
	}
	return found
}

// Advise implements sources.Advisor. It is about the grants on tables, cascades and read replicas.
func (c checker) Advise(ctx context.Context) (found []sources.Problem, err error) {
	defer func() { err = c.conn.Named(err) }()
	settings, err := c.conn.Settings(ctx)
	if err != nil {
		return nil, err
	}
	tables, err := c.conn.ListWatched(ctx, c.opts.Watches)
	if err != nil {
		return nil, err
	}
	catalog := server.Catalog{Server: c.conn, Settings: settings}
	for _, t := range tables {
		if t.View { // which Inspect reports
			continue
		}
		if _, err := catalog.Definition(ctx, t.Table); errors.Is(err, server.ErrUnseen) || !catalog.MaySee(ctx, t.Table) {
			found = append(found, sources.Problem{
				Warning: true,
				What:    t.Table.String() + " cannot be read, which lookups, audits, cascades and a log without column names need",
				Remedy:  fmt.Sprintf("run GRANT SELECT ON %s TO '%s'", server.QuoteTable(t.Table), c.opts.User),
			})
		}
	}
	ofGrants, err := c.checkGrants(ctx, tables)
	if err != nil {
		return nil, err
	}
	return slices.Concat(found, c.checkCascades(ctx, settings), ofGrants, c.checkReplicas(ctx, settings)), nil
}

// checkReplicas names those that the worker does not wait for.
func (c checker) checkReplicas(ctx context.Context, settings server.Settings) []sources.Problem {
	unlisted, err := c.conn.Replicas(ctx, settings)
	if err != nil {
		return []sources.Problem{{
			Warning: true,
			Note:    true,
			What:    "the server's read replicas cannot be listed",
			Remedy:  fmt.Sprintf("list any under wait_for_replicas; to see them here, run GRANT REPLICATION MASTER ADMIN ON *.* TO '%s'", c.opts.User),
		}}
	}
	for _, db := range c.replicas {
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

// checkCascades warns of foreign keys that change watched rows, if the server does not log those.
func (c checker) checkCascades(ctx context.Context, settings server.Settings) []sources.Problem {
	history, err := openHistory(ctx, c.conn, settings, c.opts.Watches, schema.Known{})
	if err != nil { // which other checks report
		return nil
	}
	if logged, _ := c.conn.LogsCascades(ctx, settings); logged {
		return nil
	}
	when := "the worker reads those rows from a snapshot, but has none after an outage, and then each is a gap"
	if c.opts.SnapshotAge == 0 {
		when = "snapshots are off, so each is a gap"
	}
	paths := describeCascades(history.Graph())
	if len(paths) == 0 {
		return nil
	}
	const shown = 3
	what := strings.Join(paths[:min(len(paths), shown)], ", ")
	if len(paths) > shown {
		what += fmt.Sprintf(" and likewise for %d more pairs of tables,", len(paths)-shown)
	}
	return []sources.Problem{{
		Warning: true,
		What:    what + " unlogged; " + when,
		Remedy:  "a gap purges the rule's keys by itself; to avoid those misses, build keys only from the foreign key's columns, or use MySQL 9.6",
	}}
}

// describeCascades has a phrase for each table and each watched table that its writes can change.
func describeCascades(g *schema.Graph) (phrases []string) {
	for _, parent := range slices.SortedFunc(maps.Keys(g.From), sources.Table.Compare) {
		refersToItself := slices.ContainsFunc(g.From[parent], func(e *schema.Edge) bool { return e.Child == parent })
		for _, t := range g.Downstream(parent) {
			watched := len(g.Names(t)) > 0
			if watched && (t != parent || refersToItself) {
				phrases = append(phrases, fmt.Sprintf("writes to %s cascade into %s", parent, t))
			}
		}
	}
	return phrases
}

// checkGrants names what would let a write that is logged as a statement concern fewer rules.
func (c checker) checkGrants(ctx context.Context, tables []server.Listed) ([]sources.Problem, error) {
	grants, err := c.conn.LoadGrants(ctx)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(tables, func(t server.Listed) bool { return !grants.Allow("TRIGGER", t.Table.DB) })
	if i < 0 {
		return nil, nil
	}
	db := tables[i].Table.DB
	return []sources.Problem{{
		Warning: true,
		Note:    true,
		What:    "the triggers and views of " + db + " cannot be seen, so a write there that is logged as a statement is a gap for all its rules",
		Remedy:  fmt.Sprintf("if any session writes statements, run GRANT TRIGGER, SHOW VIEW ON %s.* TO '%s'", sqltext.Quote(db), c.opts.User),
	}}, nil
}
