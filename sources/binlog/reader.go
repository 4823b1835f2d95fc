package binlog

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/invalidator/invalidator/internal/text/sqltext"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/internal/misuse"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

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
		q = selectWhere(q, strings.Join(conditions, " AND "), q.Args)
	}
	var rows [][]sources.Value
	err := s.readOnly(ctx, q.Table.DB, func(tx *sql.Tx) (err error) {
		rows, err = s.selectRows(ctx, tx, q)
		return err
	})
	if err == nil {
		err = s.findDeclared(ctx, q, rows)
	}
	return rows, s.named(err)
}

// readOnly runs read in a transaction that cannot write, in db if that is set.
func (s *Source) readOnly(ctx context.Context, db string, read func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // nothing was written
	if db != "" {
		if _, err := tx.ExecContext(ctx, "USE "+sqltext.Quote(db)); err != nil {
			return err
		}
	}
	return read(tx)
}

func parameters(values []sources.Value) []any {
	args := make([]any, len(values))
	for i, v := range values {
		args[i] = parameter(v)
	}
	return args
}

var errNoResultColumn = errors.New("the result has no column")

// selectRows reads up to q.Limit rows. If there are more, it gives up the connection.
func (s *Source) selectRows(ctx context.Context, tx *sql.Tx, q sources.Query) ([][]sources.Value, error) {
	// Cancelling is the one way to leave a result without reading all of it.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rows, err := tx.QueryContext(ctx, q.SQL, parameters(q.Args)...)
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
			return nil, fmt.Errorf("%w %s", errNoResultColumn, name)
		}
	}
	names := make([]string, len(types))
	for i, t := range types {
		names[i] = typeName(t)
	}
	var all [][]sources.Value
	err = eachRow(rows, func(cells []sql.RawBytes) bool {
		if len(all) == q.Limit {
			cancel()
			return false
		}
		row := make([]sources.Value, len(fields))
		for i, f := range fields {
			row[i] = sqlvalue.Follow(s.selected(names[f.column], cells[f.column]), f.path)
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
	described, err := s.describeAll(ctx, []listed{{table: t}})
	if err != nil {
		return s.named(err)
	}
	keys := described[0].Keys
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

// typeName returns the type of a result's column as information_schema has it.
func typeName(t *sql.ColumnType) string {
	return strings.ToLower(strings.TrimPrefix(t.DatabaseTypeName(), "UNSIGNED "))
}

// selected converts a cell of a result as value does one of the log.
func (s *Source) selected(name string, cell sql.RawBytes) sources.Value {
	if cell == nil {
		return sources.Value{Kind: sources.Null}
	}
	v := sources.Value{Kind: ddl.KindOf(name), Text: string(cell)}
	switch {
	case name == "bit":
		v.Text = strconv.FormatUint(mysql.BFixedLengthInt(cell), 10)
	case v.Kind == sources.Integer && len(cell) > 1 && cell[0] == '0': // ZEROFILL, and the year 0000
		v.Text = cmp.Or(strings.TrimLeft(v.Text, "0"), "0")
	case v.Kind == sources.Decimal && len(cell) > 1 && cell[0] == '0':
		whole, fraction, point := strings.Cut(v.Text, ".")
		v.Text = cmp.Or(strings.TrimLeft(whole, "0"), "0")
		if point {
			v.Text += "." + fraction
		}
	case v.Kind == sources.Instant:
		at, err := time.Parse(time.DateTime, v.Text)
		if err != nil {
			at = time.UnixMicro(0) // the zero date
		}
		_, fraction, _ := strings.Cut(v.Text, ".")
		return sqlvalue.Instant(at, len(fraction), s.opts.Location)
	case v.Kind == sources.Unknown:
		return sqlvalue.Unknown("its type is not known")
	}
	return v
}
