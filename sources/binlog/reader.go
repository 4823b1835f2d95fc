package binlog

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/invalidator/invalidator/internal/text/sqltext"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/misuse"
)

// Tables implements sources.Reader. A JSON column has the kind List.
func (s *Source) Tables(ctx context.Context) ([]sources.TableInfo, error) {
	tables, err := s.listTables(ctx)
	if err != nil {
		return nil, s.named(err)
	}
	var infos []sources.TableInfo
	for _, t := range tables {
		if t.view {
			continue
		}
		info := sources.TableInfo{Table: t.table, Rows: t.rows}
		columns, err := declaredColumns(ctx, s.db, t.table)
		if err == nil {
			info.Keys, err = s.uniqueKeys(ctx, t.table)
		}
		if err != nil {
			return nil, s.named(err)
		}
		for _, d := range columns {
			c := sources.Column{Name: d.name, Kind: dataTypes[d.dataType].kind, Labels: d.labels(), Set: d.dataType == "set"}
			if d.dataType == "binary" {
				c.Size = d.octets
			}
			info.Columns = append(info.Columns, c)
		}
		infos = append(infos, info)
	}
	return infos, nil
}

func (s *Source) uniqueKeys(ctx context.Context, t sources.Table) ([][]string, error) {
	rows, err := textRows(ctx, s.db, `SELECT SEQ_IN_INDEX, COLUMN_NAME FROM information_schema.STATISTICS
		WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND NON_UNIQUE = 0
		ORDER BY INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX`, t.DB, t.Name)
	var keys [][]string
	for _, row := range rows {
		if row[0] == "1" {
			keys = append(keys, nil)
		}
		keys[len(keys)-1] = append(keys[len(keys)-1], row[1])
	}
	// A key over an expression has no column name.
	return slices.DeleteFunc(keys, func(key []string) bool { return slices.Contains(key, "") }), err
}

// Query implements sources.Reader. It runs in a read-only transaction, in
// q.Table.DB if that is set.
func (s *Source) Query(ctx context.Context, q sources.Query) ([][]sources.Value, error) {
	if err := misuse.CheckQuery(q); err != nil {
		return nil, err
	}
	if q.SQL == "" {
		conditions := []string{"TRUE"}
		for _, column := range q.Match {
			conditions = append(conditions, sqltext.Quote(column)+" = ?")
		}
		q.SQL = fmt.Sprintf("%s WHERE %s LIMIT %d", selectFrom(q.Table, q.Fields), strings.Join(conditions, " AND "), q.Limit)
	}
	rows, err := s.query(ctx, q)
	if err == nil {
		err = s.findDeclared(ctx, q, rows)
	}
	return rows, s.named(err)
}

func (s *Source) query(ctx context.Context, q sources.Query) ([][]sources.Value, error) {
	tx, err := s.db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer func() { _ = tx.Rollback() }() // nothing was written
	if q.Table.DB != "" {
		if _, err := tx.ExecContext(ctx, "USE "+sqltext.Quote(q.Table.DB)); err != nil {
			return nil, err
		}
	}
	return s.selectRows(ctx, tx, q)
}

// selectRows reads up to q.Limit rows. If there are more, it gives up the connection.
func (s *Source) selectRows(ctx context.Context, tx *sql.Tx, q sources.Query) ([][]sources.Value, error) {
	// Cancelling is the one way to leave a result without reading all of it.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	args := make([]any, len(q.Args))
	for i, v := range q.Args {
		args[i] = parameter(v)
	}
	rows, err := tx.QueryContext(ctx, q.SQL, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	types, err := rows.ColumnTypes()
	if err != nil {
		return nil, err
	}
	fields := make([]field, len(q.Fields))
	for i, name := range q.Fields {
		fields[i] = findField(name, len(types), func(i int) string { return types[i].Name() })
		if fields[i].column < 0 {
			return nil, fmt.Errorf("the result has no column %s", name)
		}
	}
	var all [][]sources.Value
	err = eachRow(rows, func(cells []sql.RawBytes) bool {
		if len(all) == q.Limit {
			cancel()
			return false
		}
		row := make([]sources.Value, len(fields))
		for i, f := range fields {
			row[i] = follow(s.selected(types[f.column], cells[f.column]), f.path)
		}
		all = append(all, row)
		return true
	})
	if len(all) == q.Limit {
		err = nil
	}
	return all, err
}

// Sweep implements sources.Reader, by pages of the table's first unique key.
func (s *Source) Sweep(ctx context.Context, t sources.Table, fields []string, page func([][]sources.Value) error) error {
	const pageSize = 500
	keys, err := s.uniqueKeys(ctx, t)
	if err != nil {
		return s.named(err)
	}
	if len(keys) == 0 {
		return fmt.Errorf("%s has no primary or unique key to page by", t)
	}
	key := quoteColumns(keys[0])
	q := sources.Query{Table: t, Fields: slices.Concat(fields, keys[0]), Limit: pageSize}
	for after := ""; ; after = fmt.Sprintf("WHERE (%s) > (?%s)", key, strings.Repeat(", ?", len(keys[0])-1)) {
		q.SQL = fmt.Sprintf("%s %s ORDER BY %s LIMIT %d", selectFrom(t, q.Fields), after, key, pageSize)
		rows, err := s.Query(ctx, q)
		if err != nil || len(rows) == 0 {
			return err
		}
		q.Args = rows[len(rows)-1][len(fields):]
		for i := range rows {
			rows[i] = rows[i][:len(fields)]
		}
		if err := page(rows); err != nil {
			return err
		}
	}
}

func selectFrom(t sources.Table, fields []string) string {
	if len(fields) == 0 {
		return "SELECT 1 FROM " + quoteTable(t)
	}
	return "SELECT " + quoteColumns(fields) + " FROM " + quoteTable(t)
}

// quoteColumns lists the columns that hold fields.
func quoteColumns(fields []string) string {
	columns := make([]string, len(fields))
	for i, f := range fields {
		column, _, _ := strings.Cut(f, ".")
		columns[i] = sqltext.Quote(column)
	}
	return strings.Join(columns, ", ")
}

// parameter gives v the Go type under which the driver binds it as what it is.
func parameter(v sources.Value) any {
	switch v.Kind {
	case sources.Null:
		return nil
	case sources.Integer:
		if n, err := strconv.ParseInt(v.Text, 10, 64); err == nil {
			return n
		}
		if n, err := strconv.ParseUint(v.Text, 10, 64); err == nil {
			return n
		}
	case sources.Bool:
		return v.Text == "true"
	case sources.Binary:
		return []byte(v.Text)
	case sources.Instant:
		return time.UnixMicro(v.UnixMicro) // sent in UTC, the zone of the session
	}
	return v.Text
}

// selected converts a cell of a result as value does one of the log.
func (s *Source) selected(t *sql.ColumnType, cell sql.RawBytes) sources.Value {
	if cell == nil {
		return sources.Value{Kind: sources.Null}
	}
	name := strings.ToLower(strings.TrimPrefix(t.DatabaseTypeName(), "UNSIGNED "))
	v := sources.Value{Kind: dataTypes[name].kind, Text: string(cell)}
	switch {
	case name == "bit":
		v.Text = strconv.FormatUint(mysql.BFixedLengthInt(cell), 10)
	case v.Kind == sources.Instant:
		at, err := time.Parse(time.DateTime, v.Text)
		if err != nil {
			at = time.UnixMicro(0) // the zero date
		}
		_, fraction, _ := strings.Cut(v.Text, ".")
		return instant(at, len(fraction), s.opts.Location)
	case v.Kind == sources.Unknown:
		return unknown("its type is not known")
	}
	return v
}
