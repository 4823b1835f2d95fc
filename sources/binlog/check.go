package binlog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/text/sqltext"
	"github.com/invalidator/invalidator/sources"
)

const adviceMetadata = "set binlog_row_metadata to FULL"

// problems reports the settings that are wrong, or could be better.
func (v server) problems() []sources.Problem {
	var found []sources.Problem
	want := func(name, value string, warning bool, why string) {
		if have, exists := v[name]; exists && have != value {
			remedy := fmt.Sprintf("run SET PERSIST %s = '%s'", name, value)
			if v.mariaDB() {
				remedy = fmt.Sprintf("run SET GLOBAL %s = '%s', and put it in my.cnf", name, value)
			}
			found = append(found, sources.Problem{Warning: warning, What: fmt.Sprintf("%s is %s, so %s", name, have, why), Remedy: remedy})
		}
	}
	if v["log_bin"] != "ON" {
		found = append(found, sources.Problem{What: "the binary log is off", Remedy: "start the server with --log-bin"})
	}
	want("binlog_format", "ROW", false, "changed rows are not logged")
	want("binlog_row_image", "FULL", true, "a key that uses more than the primary key is a gap")
	want("binlog_row_metadata", "FULL", true, "column names come from the saved definitions, and a replay across DDL is a gap")
	want("binlog_row_value_options", "", true, "a key from a JSON column can be a gap")
	if !v.mariaDB() && !v.hasGTIDs() {
		found = append(found, sources.Problem{
			Warning: true,
			What:    "gtid_mode is " + v["gtid_mode"] + ", so the first delete can come before the change is readable, and a failover is a gap",
			Remedy:  "start the server with --gtid-mode=ON --enforce-gtid-consistency=ON",
		})
	}
	return found
}

// admit refuses a server that cannot be followed, and says once what would be better.
func (s *Source) admit(v server, hidden hidings) error {
	problems := v.problems()
	if hidden.total {
		problems = append(problems, hidden.each[0].problem())
	}
	for _, p := range problems {
		if !p.Warning {
			return fmt.Errorf("%s; %s", p.What, p.Remedy)
		}
	}
	s.advise.Do(func() {
		for _, p := range problems {
			s.opts.Logger.Warn(p.What, "remedy", p.Remedy)
		}
	})
	return nil
}

// Check implements sources.Reader.
func (s *Source) Check(ctx context.Context) ([]sources.Problem, error) {
	v, err := s.settings(ctx)
	if err != nil {
		return nil, s.named(err)
	}
	ofTables, err := s.checkTables(ctx, v)
	return append(s.checkServer(ctx, v), ofTables...), s.named(err)
}

// CheckServer implements sources.Inspector.
func (s *Source) CheckServer(ctx context.Context) ([]sources.Problem, error) {
	v, err := s.settings(ctx)
	if err != nil {
		return nil, s.named(err)
	}
	return s.checkServer(ctx, v), nil
}

func (s *Source) checkServer(ctx context.Context, v server) []sources.Problem {
	found := v.problems()
	if v["log_bin"] == "ON" {
		found = append(found, s.checkLog(ctx, v)...)
	}
	for i, db := range s.replicas {
		if _, err := textRow(ctx, db, "SELECT 1"); err != nil {
			found = append(found, sources.Problem{
				What:   fmt.Sprintf("replica %s: %v", s.opts.Replicas[i], err),
				Remedy: "check its address, and that it has the same login",
			})
		}
	}
	return found
}

func viewProblem(t sources.Table) sources.Problem {
	return sources.Problem{What: t.String() + " is a view, and has no rows in the log", Remedy: "write rules for the tables under it"}
}

func (s *Source) checkLog(ctx context.Context, v server) []sources.Problem {
	grant := fmt.Sprintf("run GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '%s'", s.opts.User)
	status, err := logStatus(ctx, s.db)
	if err != nil {
		return []sources.Problem{{What: "the position of the log cannot be read: " + err.Error(), Remedy: grant}}
	}
	hidden, err := s.findHidden(ctx, v)
	if err != nil {
		return []sources.Problem{{What: "the filters of the log cannot be read: " + err.Error(), Remedy: grant}}
	}
	var found []sources.Problem
	for _, h := range hidden.each {
		found = append(found, h.problem())
	}
	if status[2] != "" || status[3] != "" {
		found = append(found, sources.Problem{
			Warning: true,
			What:    "the server filters its log by database, which can hide a TRUNCATE or other DDL on any table",
			Remedy:  "start it without --binlog-do-db and --binlog-ignore-db",
		})
	}
	l := link{event: func(event) error { return errEndOfRange }}
	if err := l.follow(ctx, s.opts, v, point{File: status[0], Offset: firstOffset}); !errors.Is(err, errEndOfRange) {
		found = append(found, sources.Problem{What: "the log cannot be streamed: " + err.Error(), Remedy: grant})
	}
	return found
}

func (s *Source) checkTables(ctx context.Context, v server) ([]sources.Problem, error) {
	tables, err := s.listWatched(ctx, false)
	if err != nil {
		return nil, err
	}
	var found []sources.Problem
	for _, t := range tables {
		if t.view {
			found = append(found, viewProblem(t.table))
		} else if _, err := s.readDefinition(ctx, v, t.table); errors.Is(err, errUnseen) || !s.maySee(ctx, t.table) {
			found = append(found, sources.Problem{
				Warning: true,
				What:    t.table.String() + " cannot be read, which lookups, audits, cascades and a log without column names need",
				Remedy:  fmt.Sprintf("run GRANT SELECT ON %s TO '%s'", quoteTable(t.table), s.opts.User),
			})
		}
	}
	ofGrants, err := s.checkGrants(ctx, tables)
	if err != nil {
		return nil, err
	}
	return slices.Concat(found, s.checkCascades(ctx, v), ofGrants), nil
}

func (s *Source) checkCascades(ctx context.Context, v server) []sources.Problem {
	h, err := s.openHistory(ctx, v, nil, false)
	if err != nil || v.logsCascades() { // the error is one that other checks report
		return nil
	}
	when := "after an outage, each is a gap"
	if s.opts.SnapshotAge == 0 {
		when = "snapshots are off, so each is a gap"
	}
	g := h.currentGraph()
	var paths []string
	for _, parent := range slices.SortedFunc(maps.Keys(g.from), compareTables) {
		for _, t := range g.downstream(parent) {
			reached := t != parent || slices.ContainsFunc(g.from[t], func(e *edge) bool { return e.child == t })
			if reached && len(g.names(t)) > 0 {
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
	return []sources.Problem{{Warning: true, What: what + " unlogged; " + when, Remedy: "set on_gap: {cascade: purge}, or key only on the foreign key's columns"}}
}

// checkGrants names what would let a write that is logged as a statement concern fewer rules.
func (s *Source) checkGrants(ctx context.Context, tables []listed) ([]sources.Problem, error) {
	grants, err := s.loadGrants(ctx)
	i := slices.IndexFunc(tables, func(t listed) bool { return !grants.allow("TRIGGER", t.table.DB) })
	if err != nil || i < 0 {
		return nil, err
	}
	db := tables[i].table.DB
	return []sources.Problem{{
		Warning: true,
		Note:    true,
		What:    "the triggers and views of " + db + " cannot be seen, so a write there that is logged as a statement is a gap for all its rules",
		Remedy:  fmt.Sprintf("if any session writes statements, run GRANT TRIGGER, SHOW VIEW ON %s.* TO '%s'", sqltext.Quote(db), s.opts.User),
	}}, nil
}
