package server

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"

	driver "github.com/go-sql-driver/mysql"
)

// Error numbers of the server.
const (
	NoSuchColumn   = 1054
	badSyntax      = 1064
	tableDenied    = 1142
	needsPrivilege = 1227
	NoSuchTable    = 1146
	NoSuchDB       = 1049
	dbDenied       = 1044
	ReadingLog     = 1236
	TableChanged   = 1412
)

// brokenTable stand for a missing file, engine or tablespace, a crashed table, and a
// view or MERGE table whose parts are gone.
var brokenTable = []uint16{1017, 1033, 1168, 1194, 1195, 1286, 1356, 1812, 1814, 1932}

// IsError reports whether err is the server's, with one of the numbers.
func IsError(err error, numbers ...uint16) bool {
	e, isServers := errors.AsType[*driver.MySQLError](err)
	return isServers && slices.Contains(numbers, e.Number)
}

// A Querier is a pool or a transaction.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// TextRows runs a query about the server itself. NULL comes back as "".
func TextRows(ctx context.Context, q Querier, query string, args ...any) ([][]string, error) {
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	var all [][]string
	err = EachRow(rows, func(cells []sql.RawBytes) bool {
		row := make([]string, len(cells))
		for i, c := range cells {
			row[i] = string(c)
		}
		all = append(all, row)
		return true
	})
	return all, err
}

// NamedRows is TextRows with each value under the name of its column, in lower case.
func NamedRows(ctx context.Context, q Querier, query string) ([]map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, QueryTimeout)
	defer cancel()
	rows, err := q.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	names, _ := rows.Columns() // EachRow reports a failure
	var all []map[string]string
	err = EachRow(rows, func(cells []sql.RawBytes) bool {
		row := map[string]string{}
		for i, c := range cells {
			row[strings.ToLower(names[i])] = string(c)
		}
		all = append(all, row)
		return true
	})
	return all, err
}

// TextRow runs a query that always gives one row.
func TextRow(ctx context.Context, q Querier, query string, args ...any) ([]string, error) {
	rows, err := TextRows(ctx, q, query, args...)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, sql.ErrNoRows
	}
	return rows[0], nil
}

// EachRow visits rows until visit returns false, and closes them.
func EachRow(rows *sql.Rows, visit func([]sql.RawBytes) bool) error {
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil {
		return err
	}
	cells := make([]sql.RawBytes, len(names))
	targets := make([]any, len(names))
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
			return nil
		}
	}
	return rows.Err()
}
