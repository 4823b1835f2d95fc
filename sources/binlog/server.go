package binlog

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"strings"

	driver "github.com/go-sql-driver/mysql"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// firstOffset is where the first event of a log file starts.
const firstOffset = 4

// A server is the settings of whoever answers at the address just now.
type server map[string]string

func (v server) mariaDB() bool  { return strings.Contains(v["version"], "MariaDB") }
func (v server) hasGTIDs() bool { return v["gtid_mode"] == "ON" }

// foldsNames reports whether table names are compared in lower case.
func (v server) foldsNames() bool { return v["lower_case_table_names"] != "0" }

func (v server) fold(t sources.Table) sources.Table {
	if v.foldsNames() {
		return sources.Table{DB: strings.ToLower(t.DB), Name: strings.ToLower(t.Name)}
	}
	return t
}

// logsCascades reports whether the rows that foreign keys change are in the log, as from MySQL 9.6.
func (v server) logsCascades() bool { return v["innodb_native_foreign_keys"] == "OFF" }

// dialect says how the server reads DDL.
func (v server) dialect() ddl.Context {
	return ddl.Context{
		Folds: v.foldsNames(), MariaDB: v.mariaDB(), InlineKeys: !strings.HasPrefix(v["version"], "8."),
		ImplicitTimestamps: v["explicit_defaults_for_timestamp"] == "OFF",
	}
}

func (v server) identity() string {
	if v.mariaDB() { // which has no UUID
		return "server_id " + v["server_id"]
	}
	return v["server_uuid"]
}

func (s *Source) settings(ctx context.Context) (server, error) {
	rows, err := textRows(ctx, s.db, `SHOW GLOBAL VARIABLES WHERE Variable_name IN (
		'version', 'server_id', 'server_uuid', 'gtid_mode', 'log_bin', 'lower_case_table_names',
		'binlog_format', 'binlog_row_image', 'binlog_row_metadata', 'binlog_row_value_options',
		'log_replica_updates', 'log_slave_updates', 'read_only', 'wsrep_on', 'innodb_native_foreign_keys',
		'explicit_defaults_for_timestamp') OR Variable_name LIKE 'replicate\_%'`)
	v := server{}
	for _, row := range rows {
		v[row[0]] = row[1]
	}
	return v, err
}

// logStatus returns the file, offset, do-db filter, ignore-db filter and, on
// MySQL, the executed GTIDs.
func logStatus(ctx context.Context, q querier) ([]string, error) {
	rows, err := textRows(ctx, q, "SHOW BINARY LOG STATUS")
	if isServerError(err, errSyntax) { // before MySQL 8.2, and MariaDB
		rows, err = textRows(ctx, q, "SHOW MASTER STATUS")
	}
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, errors.New("the binary log is off; start the server with --log-bin")
	}
	return rows[0], nil
}

// present returns the end of the log.
func present(ctx context.Context, q querier, v server) (point, error) {
	status, err := logStatus(ctx, q)
	if err != nil {
		return point{}, err
	}
	p := point{Server: v.identity(), File: status[0]}
	offset, err := strconv.ParseUint(status[1], 10, 32)
	p.Offset = uint32(offset)
	if err == nil && v.hasGTIDs() {
		p.GTIDs, err = parseGTIDs(status[4])
	}
	return p, err
}

type logFile struct {
	name string
	size uint64
}

// logFiles lists the files that the server still has, oldest first.
func (s *Source) logFiles(ctx context.Context) ([]logFile, error) {
	rows, err := textRows(ctx, s.db, "SHOW BINARY LOGS")
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, errors.New("the server lists no binary logs")
	}
	files := make([]logFile, len(rows))
	for i, row := range rows {
		files[i].name = row[0]
		files[i].size, err = strconv.ParseUint(row[1], 10, 64)
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// Error numbers of the server.
const (
	errNoSuchColumn = 1054
	errSyntax       = 1064
	errTableDenied  = 1142
	errNoSuchTable  = 1146
	errNoSuchDB     = 1049
	errDBDenied     = 1044
	errReadingLog   = 1236
	errTableChanged = 1412
)

// errsOfBrokenTable stand for a missing file, engine or tablespace, a crashed table, and a
// view or MERGE table whose parts are gone.
var errsOfBrokenTable = []uint16{1017, 1033, 1168, 1194, 1195, 1286, 1356, 1812, 1814, 1932}

func isServerError(err error, numbers ...uint16) bool {
	if e, ok := errors.AsType[*driver.MySQLError](err); ok {
		for _, n := range numbers {
			if e.Number == n {
				return true
			}
		}
	}
	return false
}

type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// textRows runs a query about the server itself. NULL comes back as "".
func textRows(ctx context.Context, q querier, query string, args ...any) ([][]string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	var all [][]string
	err = eachRow(rows, func(cells []sql.RawBytes) bool {
		row := make([]string, len(cells))
		for i, c := range cells {
			row[i] = string(c)
		}
		all = append(all, row)
		return true
	})
	return all, err
}

// namedRows is textRows with each value under the name of its column, in lower case.
func namedRows(ctx context.Context, q querier, query string) ([]map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	rows, err := q.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	names, _ := rows.Columns() // eachRow reports a failure
	var all []map[string]string
	err = eachRow(rows, func(cells []sql.RawBytes) bool {
		row := map[string]string{}
		for i, c := range cells {
			row[strings.ToLower(names[i])] = string(c)
		}
		all = append(all, row)
		return true
	})
	return all, err
}

// textRow runs a query that always gives one row.
func textRow(ctx context.Context, q querier, query string, args ...any) ([]string, error) {
	rows, err := textRows(ctx, q, query, args...)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, sql.ErrNoRows
	}
	return rows[0], nil
}

// eachRow visits rows until visit returns false, and closes them.
func eachRow(rows *sql.Rows, visit func([]sql.RawBytes) bool) error {
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil {
		return err
	}
	cells, targets := make([]sql.RawBytes, len(names)), make([]any, len(names))
	for i := range cells {
		targets[i] = &cells[i]
	}
	for rows.Next() {
		// Scan appends a number to the cell's memory, and gives nil for NULL.
		for i := range cells {
			cells[i] = sql.RawBytes{}
		}
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		if !visit(cells) {
			break
		}
	}
	return rows.Err()
}
