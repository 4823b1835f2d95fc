// Package query reads the rows and the tables of a server as they are now. It knows nothing of the log.
package query

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// A Reader is a sources.Reader and a sources.Catalog.
type Reader struct {
	server  *server.Server
	watches sources.Watches
	zone    *time.Location
	// unions holds, for each lookup's SQL, whether it may be run in a UNION.
	unions sync.Map
	types  dataTypes
}

// NewReader returns a Reader that prints TIMESTAMP in a zone.
func NewReader(s *server.Server, watches sources.Watches, zone *time.Location) *Reader {
	return &Reader{server: s, watches: watches, zone: zone}
}

// Query implements sources.Reader.
func (r *Reader) Query(ctx context.Context, q sources.Query, sets ...[]sources.Value) ([][]sources.Value, error) {
	if len(q.Match) == 0 {
		return r.run(ctx, q, selectWhere(q, statement{text: "TRUE"}))
	}
	if len(sets) == 0 {
		return nil, nil
	}
	types, err := r.typesOf(ctx, q.Table, q.Match)
	switch {
	case err != nil:
		return nil, r.server.Named(err)
	case slices.ContainsFunc(types, mayHoldJSON):
		return r.run(ctx, q, selectWhere(q, overlaps(q.Match, types, sets)))
	case strings.HasSuffix(types[0], "int"): // others have values between two integers or, as YEAR does, take integers in another order
		return r.run(ctx, q, selectWhere(q, isInRuns(q.Match, sets)))
	}
	return r.run(ctx, q, selectWhere(q, isAmong(q.Match, sets)))
}

// run returns the rows of a statement that stands for q.
func (r *Reader) run(ctx context.Context, q sources.Query, st statement) (rows [][]sources.Value, err error) {
	err = r.readOnly(ctx, q.Table.DB, func(tx *sql.Tx) (err error) {
		rows, err = r.selectRows(ctx, tx, st, q.Fields, q.Limit)
		return err
	})
	if err == nil {
		err = r.findDeclared(ctx, q, rows)
	}
	return rows, r.server.Named(err)
}

// IndexesFor names the indexes of a table that begin with some columns, and that a query may use.
func IndexesFor(ctx context.Context, tx *sql.Tx, t sources.Table, columns []string) (names []string, err error) {
	parts, err := server.NamedRows(ctx, tx, "SHOW INDEX FROM "+server.QuoteTable(t))
	matched := map[string]int{}
	for _, p := range parts {
		name, n := p["key_name"], matched[p["key_name"]]
		usable := p["index_type"] == "BTREE" && p["visible"] != "NO" && p["ignored"] != "YES"
		if usable && n < len(columns) && p["seq_in_index"] == strconv.Itoa(n+1) && strings.EqualFold(p["column_name"], columns[n]) {
			matched[name]++
			if n+1 == len(columns) {
				names = append(names, name)
			}
		}
	}
	return names, err
}

// Within is Query in an open transaction, on a table whose definition is known, and through one of some indexes.
func (r *Reader) Within(ctx context.Context, tx *sql.Tx, q sources.Query, def *ddl.Table, indexes []string, sets [][]sources.Value) ([][]sources.Value, error) {
	// A UNION gives a BIT as digits on some servers.
	unite := !slices.ContainsFunc(q.Fields, func(field string) bool {
		c, _ := def.Column(strings.Split(field, ".")[0])
		return c.Type == "bit"
	})
	// With room for one more, the result is read to its end, which keeps the connection.
	rows, err := r.selectRows(ctx, tx, selectByIndex(q, indexes, sets, unite), q.Fields, q.Limit+1)
	for i, name := range q.Fields {
		c, _ := def.Column(name)
		markDeclared(rows, i, c.Type)
	}
	return rows, err
}

// readOnly runs read in a transaction that cannot write, in db if that is set.
func (r *Reader) readOnly(ctx context.Context, db string, read func(*sql.Tx) error) error {
	tx, err := r.server.DB.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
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

// selectRows reads up to limit rows. If there are more, it gives up the connection.
func (r *Reader) selectRows(ctx context.Context, tx *sql.Tx, st statement, fields []string, limit int) (all [][]sources.Value, err error) {
	err = r.eachRow(ctx, tx, st, fields, func(row []sources.Value) bool {
		if len(all) == limit {
			return false
		}
		all = append(all, row)
		return true
	})
	return all, err
}

var errNoResultColumn = errors.New("the result has no column")

// eachRow visits the fields of each row. If visit returns false, it gives up the connection.
func (r *Reader) eachRow(ctx context.Context, tx *sql.Tx, st statement, names []string, visit func([]sources.Value) bool) error {
	// Cancelling is the one way to leave a result without reading all of it.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() //nolint:rowserrcheck // EachRow does
	rows, err := tx.QueryContext(ctx, st.text, parameters(st.args)...)
	if err != nil {
		return err
	}
	defer rows.Close()
	types, err := rows.ColumnTypes()
	if err != nil {
		return err
	}
	fields, typeNames := make([]sqlvalue.Field, len(names)), make([]string, len(names))
	for i, name := range names {
		fields[i] = sqlvalue.FindField(name, len(types), func(i int) string { return types[i].Name() })
		if fields[i].Column < 0 {
			return fmt.Errorf("%w %s", errNoResultColumn, name)
		}
		typeNames[i] = typeName(types[fields[i].Column])
	}
	return server.EachRow(rows, func(cells []sql.RawBytes) bool {
		row := make([]sources.Value, len(fields))
		for i, f := range fields {
			row[i] = sqlvalue.Follow(selected(typeNames[i], cells[f.Column], r.zone), f.Path)
		}
		more := visit(row)
		if !more {
			cancel()
		}
		return more
	})
}

// transientErrors are those of a server that is full, short of memory, stopping or starting;
// of a lock, a deadlock or a kill; and of a table that was redefined meanwhile.
var transientErrors = []uint16{1037, 1038, 1040, 1041, 1047, 1053, 1135, 1203, 1205, 1213, 1226, 1317, server.TableChanged, 1461, 1615, 1927, 1969, 3024, 3032, 4031}

// Transient implements sources.Reader.
func (*Reader) Transient(err error) bool {
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return slices.Contains(transientErrors, e.Number)
	}
	return !errors.Is(err, errNoResultColumn)
}
