// Package query reads the rows and the tables of a server as they are now. It knows nothing of the log.
package query

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/internal/sqlquery"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// A Reader is a sources.Reader and a sources.Catalog.
type Reader struct {
	sqlquery.Reader

	server  *server.Server
	watches sources.Watches
	zone    *time.Location
	// combinations holds a combination for the SQL of each lookup.
	combinations sync.Map
	// types holds those of each table's columns, by their names in lower case.
	types sqlquery.Recent[map[string]string]
}

// NewReader returns a Reader that prints TIMESTAMP in a zone.
func NewReader(s *server.Server, watches sources.Watches, zone *time.Location) *Reader {
	r := &Reader{server: s, watches: watches, zone: zone}
	r.Reader = sqlquery.NewReader(r)
	return r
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

// eachRow visits the fields of each row, whose declared types may be given. If visit returns false, it gives up the connection.
func (r *Reader) eachRow(ctx context.Context, tx *sql.Tx, st sqlquery.Statement, names, declared []string, visit func([]sources.Value) bool) error {
	// Cancelling is the one way to leave a result without reading all of it.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rows, err := tx.QueryContext(ctx, st.Text, parameters(st.Args)...) //nolint:rowserrcheck // EachRow does
	if err != nil {
		return withoutValues(err)
	}
	defer rows.Close()
	types, err := rows.ColumnTypes()
	if err != nil {
		return err
	}
	fields := make([]sqlvalue.Field, len(names))
	typeNames := make([]string, len(names))
	for i, name := range names {
		fields[i] = sqlvalue.FindField(name, len(types), func(i int) string { return types[i].Name() })
		if fields[i].Column < 0 {
			return fmt.Errorf("%w %s", sqlquery.ErrNoColumn, name)
		}
		typeNames[i] = typeName(types[fields[i].Column])
	}
	err = server.EachRow(rows, func(cells []sql.RawBytes) bool {
		row := make([]sources.Value, len(fields))
		for i, f := range fields {
			row[i] = sqlvalue.Follow(selected(typeNames[i], cells[f.Column], r.zone), f.Path)
		}
		for i, dataType := range declared {
			markDeclared(&row[i], dataType)
		}
		more := visit(row)
		if !more {
			cancel()
		}
		return more
	})
	return withoutValues(err)
}

// errorsOfNames quote only the text of a query, or the names of its tables, columns and functions.
var errorsOfNames = []uint16{1044, 1046, 1049, 1052, 1054, 1055, 1064, 1066, 1109, 1140, 1142, 1143, 1146, 1241, 1242, 1267, 1305, 1356, 1370, 1582, 1792}

// withoutValues leaves out the message of any other error from the server, since it may quote a row, which may be personal data.
func withoutValues(err error) error {
	e, isServers := errors.AsType[*mysql.MySQLError](err)
	if !isServers || slices.Contains(errorsOfNames, e.Number) || slices.Contains(transientErrors, e.Number) {
		return err
	}
	return &mysql.MySQLError{
		Number:   e.Number,
		SQLState: e.SQLState,
		Message:  "the query failed; its message is left out, since it may quote a row",
	}
}

// transientErrors are those of a server that is full, short of memory, stopping or starting;
// of a lock, a deadlock or a kill; and of a table that was redefined meanwhile.
var transientErrors = []uint16{1037, 1038, 1040, 1041, 1047, 1053, 1135, 1203, 1205, 1213, 1226, 1317, server.TableChanged, 1461, 1615, 1927, 1969, 3024, 3032, 4031}

// Transient implements sources.Reader.
func (*Reader) Transient(err error) bool {
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return slices.Contains(transientErrors, e.Number)
	}
	return !errors.Is(err, sqlquery.ErrNoColumn)
}
