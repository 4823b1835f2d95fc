package binlog

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// A hiding is a watched table, or with no name all of them, whose writes do not
// reach the log.
type hiding struct {
	table       sources.Table
	why, remedy string
}

// hidings are all that a server hides of the watched tables.
type hidings struct {
	each []hiding
	// total says that no watched table is left.
	total bool
}

func (h hiding) problem() sources.Problem {
	what := "every table"
	if h.table.Name != "" {
		what = h.table.String()
	}
	return sources.Problem{What: what + " is missing from the log: " + h.why, Remedy: h.remedy}
}

func (h hidings) tables() (tables []tableName) {
	for _, one := range h.each {
		tables = append(tables, tableName(one.table))
	}
	return tables
}

// gapsSince returns a gap for each table that has come to be hidden, and one for
// each that no longer is: a purge in between did not cover the writes after it.
func (h hidings) gapsSince(before []tableName) (gaps []sources.Gap) {
	for _, one := range h.each {
		if !slices.Contains(before, tableName(one.table)) {
			gaps = append(gaps, sources.Gap{Kind: sources.GapHistory, Table: one.table, Reason: "writes are missing from the log: " + one.why})
		}
	}
	now := h.tables()
	for _, t := range before {
		if !slices.Contains(now, t) {
			gaps = append(gaps, sources.Gap{Kind: sources.GapHistory, Table: sources.Table(t), Reason: "writes were missing from the log until now"})
		}
	}
	return gaps
}

// findHidden asks what the server leaves out of its log.
func (s *Source) findHidden(ctx context.Context, v server) (hidings, error) {
	if v["log_bin"] != "ON" {
		return hidings{}, nil // which is refused by itself
	}
	status, err := logStatus(ctx, s.db)
	if err != nil {
		return hidings{}, err
	}
	channels, err := s.channels(ctx, v)
	if err != nil {
		return hidings{}, err
	}
	for _, setting := range []string{"log_replica_updates", "log_slave_updates"} {
		if v[setting] == "OFF" && (len(channels) > 0 || v["wsrep_on"] == "ON") {
			return hidings{total: true, each: []hiding{{
				why:    "the server takes its writes from another, and " + setting + " is OFF",
				remedy: "point address at the primary, or start this server with " + setting + "=ON",
			}}}, nil
		}
	}
	binlog := filter{"replicate_do_db": status[2], "replicate_ignore_db": status[3]}
	if binlog.isEmpty() && !slices.ContainsFunc(channels, func(f filter) bool { return !f.isEmpty() }) {
		return hidings{}, nil
	}

	tables, err := s.watchedNames(ctx)
	var found hidings
	for _, t := range tables {
		switch {
		case !binlog.passes(t):
			found.each = append(found.each, hiding{t, "binlog-do-db or binlog-ignore-db leaves it out", "start the server without that filter"})
		case len(channels) > 0 && !slices.ContainsFunc(channels, func(f filter) bool { return f.passes(t) }):
			found.each = append(found.each, hiding{t, "the server is a replica, and a replicate-* filter leaves it out", "point address at the primary, or remove that filter"})
		}
	}
	found.total = len(tables) > 0 && len(found.each) == len(tables)
	return found, err
}

// watchedNames returns the tables that watches name, and those that their globs fit.
func (s *Source) watchedNames(ctx context.Context) (tables []sources.Table, err error) {
	var existing []listed
	for _, w := range s.opts.Watches {
		if !strings.Contains(w.Table.String(), "*") {
			tables = append(tables, w.Table)
		}
	}
	if len(tables) < len(s.opts.Watches) {
		existing, err = s.listWatched(ctx, false)
	}
	for _, t := range existing {
		tables = append(tables, t.table)
	}
	slices.SortFunc(tables, compareTables)
	return slices.Compact(tables), err
}

// channels returns the filter of each channel through which the server replicates.
// One that is stopped counts only on a read-only server: a promoted one may keep it.
func (s *Source) channels(ctx context.Context, v server) (filters []filter, err error) {
	if v.mariaDB() { // where the status of a replica takes a further grant
		rows, err := textRows(ctx, s.db, "SHOW GLOBAL STATUS LIKE 'Slaves_running'")
		if len(rows) > 0 && rows[0][1] != "0" {
			filters = append(filters, filter(v))
		}
		return filters, err
	}
	rows, err := namedRows(ctx, s.db, "SHOW REPLICA STATUS")
	if isServerError(err, errSyntax) { // before 8.0.22
		rows, err = namedRows(ctx, s.db, "SHOW SLAVE STATUS")
	}
	for _, row := range rows {
		stopped := cmp.Or(row["replica_io_running"], row["slave_io_running"]) == "No" && cmp.Or(row["replica_sql_running"], row["slave_sql_running"]) == "No"
		if !stopped || v["read_only"] == "ON" {
			filters = append(filters, row)
		}
	}
	return filters, err
}
