package server

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// Settings are those of whoever answers at the address just now.
type Settings map[string]string

// MariaDB reports whether the server is one.
func (v Settings) MariaDB() bool { return strings.Contains(v["version"], "MariaDB") }

// HasGTIDs reports whether each transaction has one of MySQL's.
func (v Settings) HasGTIDs() bool { return v["gtid_mode"] == "ON" }

// FoldsNames reports whether table names are compared in lower case.
func (v Settings) FoldsNames() bool { return v["lower_case_table_names"] != "0" }

// Fold returns a name as the server compares it.
func (v Settings) Fold(t sources.Table) sources.Table {
	if v.FoldsNames() {
		return sources.Table{DB: strings.ToLower(t.DB), Name: strings.ToLower(t.Name)}
	}
	return t
}

// LogsCascades reports whether all the rows that foreign keys change are in the log, as from MySQL 9.6.
// A replica logs what its primary did, and that may be older.
func (s *Server) LogsCascades(ctx context.Context, v Settings) (bool, error) {
	if v["innodb_native_foreign_keys"] != "OFF" {
		return false, nil
	}
	channels, err := s.Channels(ctx, v)
	return !slices.ContainsFunc(channels, func(c Channel) bool { return c.Counts(v) }), err
}

// Dialect says how the server reads DDL.
func (v Settings) Dialect() ddl.Context {
	return ddl.Context{
		Folds:              v.FoldsNames(),
		MariaDB:            v.MariaDB(),
		InlineKeys:         !strings.HasPrefix(v["version"], "8."),
		ImplicitTimestamps: v["explicit_defaults_for_timestamp"] == "OFF",
	}
}

// Identity tells the server from others that may come to answer.
func (v Settings) Identity() string {
	if v.MariaDB() { // which has no UUID
		return "server_id " + v["server_id"]
	}
	return v["server_uuid"]
}

// Settings asks for those that matter to a reader of the log.
func (s *Server) Settings(ctx context.Context) (Settings, error) {
	rows, err := TextRows(ctx, s.DB, `SHOW GLOBAL VARIABLES WHERE Variable_name IN (
		'version', 'server_id', 'server_uuid', 'gtid_mode', 'log_bin', 'lower_case_table_names',
		'binlog_format', 'binlog_row_image', 'binlog_row_metadata', 'binlog_row_value_options',
		'log_replica_updates', 'log_slave_updates', 'read_only', 'wsrep_on', 'innodb_native_foreign_keys',
		'explicit_defaults_for_timestamp') OR Variable_name LIKE 'replicate\_%'`)
	v := Settings{}
	for _, row := range rows {
		v[row[0]] = row[1]
	}
	return v, err
}

// AdviceMetadata is the remedy for all that comes of a log without column names.
const AdviceMetadata = "set binlog_row_metadata to FULL"

// Problems reports the settings that are wrong, or could be better.
func (v Settings) Problems() []sources.Problem {
	var found []sources.Problem
	want := func(name, value string, warning bool, why string) {
		if have, exists := v[name]; exists && have != value {
			remedy := fmt.Sprintf("run SET PERSIST %s = '%s'", name, value)
			if v.MariaDB() {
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
	if !v.MariaDB() && !v.HasGTIDs() {
		found = append(found, sources.Problem{
			Warning: true,
			What:    "gtid_mode is " + v["gtid_mode"] + ", so every failover is a gap",
			Remedy:  "start the server with --gtid-mode=ON --enforce-gtid-consistency=ON",
		})
	}
	return found
}
