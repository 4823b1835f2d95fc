package query

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/sqlquery"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// This file makes a Reader an sqlquery.Dialect.

// Quote implements sqlquery.Dialect.
func (*Reader) Quote(name string) string { return sqltext.Quote(name) }

// Columns implements sqlquery.Dialect.
func (*Reader) Columns(_ context.Context, _ sources.Table, fields []string) ([]string, error) {
	return quoteColumns(fields), nil
}

// quoteColumns lists the columns that hold fields.
func quoteColumns(fields []string) []string {
	columns := make([]string, len(fields))
	for i, f := range fields {
		column, _, _ := strings.Cut(f, ".")
		columns[i] = sqltext.Quote(column)
	}
	return columns
}

// Matching implements sqlquery.Dialect.
func (r *Reader) Matching(ctx context.Context, q sources.Query, sets [][]sources.Value) (sqlquery.Statement, error) {
	types, err := r.typesOf(ctx, q.Table, q.Match)
	switch columns := quoteColumns(q.Match); {
	case err != nil:
		return sqlquery.Statement{}, r.server.Named(err)
	case slices.Contains(types, "json"), slices.Contains(types, "longtext"): // which is what MariaDB makes of JSON
		return overlaps(columns, types, sets), nil
	case strings.HasSuffix(types[0], "int"): // others have values between two integers or, as YEAR does, take integers in another order
		return isInRuns(columns, sets), nil
	default:
		return sqlquery.Among(columns, sets), nil
	}
}

// overlaps is the condition where a column may be an array, which matches by any element.
func overlaps(columns, types []string, sets [][]sources.Value) sqlquery.Statement {
	return sqlquery.ColumnByColumn(sets, func(i int, values [][]sources.Value) sqlquery.Statement {
		one := sqlquery.Among(columns[i:i+1], values)
		switch types[i] {
		case "json":
			one.Text = "JSON_OVERLAPS(" + columns[i] + ", CAST(? AS JSON))"
			one.Args = []sources.Value{sqlquery.JSONArray(values)}
		case "longtext":
			one.Text = fmt.Sprintf("(%s OR IF(JSON_VALID(%s), JSON_OVERLAPS(%[2]s, ?), FALSE))", one.Text, columns[i])
			one.Args = append(slices.Clip(one.Args), sqlquery.JSONArray(values))
		}
		return one
	})
}

// EachRow implements sqlquery.Dialect.
func (r *Reader) EachRow(ctx context.Context, q sources.Query, st sqlquery.Statement, visit func([]sources.Value) bool) (err error) {
	var declared []string
	if q.Table.Name != "" {
		declared, err = r.typesOf(ctx, q.Table, q.Fields)
	}
	if err == nil {
		err = r.readOnly(ctx, q.Table.DB, func(tx *sql.Tx) error { return r.eachRow(ctx, tx, st, q.Fields, declared, visit) })
	}
	return r.server.Named(err)
}

// PagingKey implements sqlquery.Dialect. No key serves that has NULL, an ENUM, which
// sorts by number and compares as text, or values that lose something as text.
func (r *Reader) PagingKey(ctx context.Context, t sources.Table) ([]string, error) {
	described, err := r.describeAll(ctx, []sources.Table{t})
	if err != nil {
		return nil, r.server.Named(err)
	}
	var unfit []string
	err = r.eachAbout(ctx, []sources.Table{t}, "COLUMN_NAME", "COLUMNS", `AND NOT (IS_NULLABLE = 'NO' AND (
		DATA_TYPE IN ('tinyint', 'smallint', 'mediumint', 'int', 'bigint', 'binary', 'varbinary') OR
		DATA_TYPE IN ('char', 'varchar') AND CHARACTER_SET_NAME LIKE 'utf8%'))`, func(_ int, row []string) { unfit = append(unfit, row[0]) })
	for _, key := range described[0].Keys {
		if !slices.ContainsFunc(key, func(column string) bool { return slices.Contains(unfit, column) }) {
			return key, r.server.Named(err)
		}
	}
	return nil, r.server.Named(err)
}

// typesOf returns the type of each of some fields, or "" if it is not known.
func (r *Reader) typesOf(ctx context.Context, t sources.Table, fields []string) ([]string, error) {
	columns, err := r.types.Get(t, func() (map[string]string, error) {
		columns := map[string]string{}
		err := r.eachAbout(ctx, []sources.Table{t}, "COLUMN_NAME, DATA_TYPE", "COLUMNS", "", func(_ int, row []string) {
			name, dataType := row[0], row[1]
			columns[strings.ToLower(name)] = dataType
		})
		return columns, err
	})
	types := make([]string, len(fields))
	for i, name := range fields {
		types[i] = columns[strings.ToLower(name)]
	}
	return types, err
}
