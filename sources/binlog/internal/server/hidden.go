package server

import (
	"context"
	"slices"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// A hiding is a watched table, or with no name all of them, whose writes do not
// reach the log.
type hiding struct {
	table       sources.Table
	why, remedy string
}

// Hidden is all that a server hides of the watched tables.
type Hidden struct {
	each []hiding
	// Total says that no watched table is left.
	Total bool
}

// Problems returns one for each hidden table.
func (h Hidden) Problems() (found []sources.Problem) {
	for _, one := range h.each {
		what := "every table"
		if one.table.Name != "" {
			what = one.table.String()
		}
		found = append(found, sources.Problem{What: what + " is missing from the log: " + one.why, Remedy: one.remedy})
	}
	return found
}

// Tables returns the hidden ones, as a position stores them.
func (h Hidden) Tables() (tables []ddl.Name) {
	for _, one := range h.each {
		tables = append(tables, ddl.Name(one.table))
	}
	return tables
}

// GapsSince returns a gap for each table that has come to be hidden, and one for
// each that no longer is: a purge in between did not cover the writes after it.
func (h Hidden) GapsSince(before []ddl.Name) (gaps []sources.Gap) {
	for _, one := range h.each {
		if !slices.Contains(before, ddl.Name(one.table)) {
			gaps = append(gaps, sources.Gap{Kind: sources.GapHistory, Table: one.table, Reason: "writes are missing from the log: " + one.why})
		}
	}
	now := h.Tables()
	for _, t := range before {
		if !slices.Contains(now, t) {
			gaps = append(gaps, sources.Gap{Kind: sources.GapHistory, Table: sources.Table(t), Reason: "writes were missing from the log until now"})
		}
	}
	return gaps
}

// FindHidden asks what the server leaves out of its log.
func (s *Server) FindHidden(ctx context.Context, v Settings, all []Channel, watches sources.Watches) (Hidden, error) {
	if v["log_bin"] != "ON" {
		return Hidden{}, nil // which is refused by itself
	}
	status, err := LogStatus(ctx, s.DB)
	if err != nil {
		return Hidden{}, err
	}
	var channels []filter
	for _, c := range all {
		if c.Counts(v) {
			channels = append(channels, c.filter)
		}
	}
	for _, setting := range []string{"log_replica_updates", "log_slave_updates"} {
		if v[setting] == "OFF" && (len(channels) > 0 || v["wsrep_on"] == "ON") {
			return Hidden{Total: true, each: []hiding{{
				why:    "the server takes its writes from another, and " + setting + " is OFF",
				remedy: "point address at the primary, or start this server with " + setting + "=ON",
			}}}, nil
		}
	}
	binlog := filter{"replicate_do_db": status[2], "replicate_ignore_db": status[3]}
	if binlog.isEmpty() && !slices.ContainsFunc(channels, func(f filter) bool { return !f.isEmpty() }) {
		return Hidden{}, nil
	}

	tables, err := s.watchedNames(ctx, watches)
	var found Hidden
	for _, t := range tables {
		switch {
		case !binlog.passes(t):
			found.each = append(found.each, hiding{t, "binlog-do-db or binlog-ignore-db leaves it out", "start the server without that filter"})
		case len(channels) > 0 && !slices.ContainsFunc(channels, func(f filter) bool { return f.passes(t) }):
			found.each = append(found.each, hiding{t, "the server is a replica, and a replicate-* filter leaves it out", "point address at the primary, or remove that filter"})
		}
	}
	found.Total = len(tables) > 0 && len(found.each) == len(tables)
	return found, err
}

// watchedNames returns the tables that watches name, and those that their globs fit.
func (s *Server) watchedNames(ctx context.Context, watches sources.Watches) (tables []sources.Table, err error) {
	var existing []Listed
	tables = watches.Named()
	if slices.ContainsFunc(watches, func(w sources.Watch) bool { return !slices.Contains(tables, w.Table) }) {
		existing, err = s.ListWatched(ctx, watches)
	}
	for _, t := range existing {
		tables = append(tables, t.Table)
	}
	slices.SortFunc(tables, sources.Table.Compare)
	return slices.Compact(tables), err
}
