// Package query reads rows as they are now. It knows nothing of the log.
package query

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/sqlquery"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
	"github.com/invalidator/invalidator/sources/postgres/internal/value"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// A Reader is a sources.Reader.
type Reader struct {
	sqlquery.Reader

	db      *pgxpool.Pool
	catalog catalog.Reader
	zone    *time.Location
	tables  sqlquery.Recent[*catalog.Table]
	// untyped holds the SQL of the lookups that the server takes only if it may infer the types of their arguments.
	untyped sync.Map
}

// NewReader returns one that runs the queries of rules on the connections of c, and prints instants in a zone.
func NewReader(c catalog.Reader, zone *time.Location) *Reader {
	r := &Reader{db: c.DB, catalog: c, zone: zone}
	r.Reader = sqlquery.NewReader(r)
	return r
}

// Query implements sources.Reader. The server refuses a value that its column cannot hold, such as
// a word for a number. No row has it, so the sets are halved until it is alone, and then left out.
func (r *Reader) Query(ctx context.Context, q sources.Query, sets [][]sources.Value, visit func([]sources.Value) error) error {
	err := r.Reader.Query(ctx, q, sets, visit)
	isFraction := func(v sources.Value) bool { return v.Kind == sources.Decimal || v.Kind == sources.Float } // 7.0 equals 7
	switch {
	case !errors.Is(err, errUnfit), len(sets) == 1 && slices.ContainsFunc(sets[0], isFraction):
		return err
	case len(sets) <= 1:
		return nil
	}
	found := 0
	err = r.Query(ctx, q, sets[:len(sets)/2], func(row []sources.Value) error {
		found++
		return visit(row)
	})
	if err != nil || found == q.Limit {
		return err
	}
	q.Limit -= found
	return r.Query(ctx, q, sets[len(sets)/2:], visit)
}

var (
	errUnfit = errors.New("an argument does not fit the type of its column")
	errData  = errors.New("a value cannot be computed or printed")
)

// EachRow implements sqlquery.Dialect.
func (r *Reader) EachRow(ctx context.Context, q sources.Query, st sqlquery.Statement, visit func([]sources.Value) bool) error {
	return r.run(ctx, q, st, func(result *pgconn.ResultReader) (more bool, err error) {
		columns := result.FieldDescriptions()
		fields := make([]sqlvalue.Field, len(q.Fields))
		types := make([]value.Type, len(q.Fields))
		for i, name := range q.Fields {
			fields[i] = sqlvalue.FindField(name, len(columns), func(i int) string { return columns[i].Name })
			if fields[i].Column < 0 {
				return false, fmt.Errorf("%w %s", sqlquery.ErrNoColumn, name)
			}
			types[i], err = r.catalog.Types.Resolve(ctx, columns[fields[i].Column].DataTypeOID)
			if err != nil {
				return false, err
			}
		}
		for result.NextRow() {
			row := make([]sources.Value, len(fields))
			for i, f := range fields {
				row[i].Kind = sources.Null
				if cell := result.Values()[f.Column]; cell != nil {
					row[i] = types[i].Read(string(cell), f.Path, r.zone)
				}
			}
			if !visit(row) {
				return false, nil
			}
		}
		return true, nil
	})
}

// A reading takes a result, and reports whether it has come to the end of that. If not, the connection is given up.
type reading func(*pgconn.ResultReader) (bool, error)

// run sends a statement that stands for q. The arguments of a lookup have the types of their columns, unless
// the statement makes no sense with those, as when it compares a text with the value of an integer column.
func (r *Reader) run(ctx context.Context, q sources.Query, st sqlquery.Statement, read reading) error {
	how := setting{schema: q.Table.DB}
	if _, untyped := r.untyped.Load(q.SQL); untyped || q.SQL == "" {
		return r.send(ctx, how, st, nil, read)
	}
	origins, err := r.origins(ctx, q)
	if err != nil {
		return err
	}
	refusal := r.send(ctx, how, st, origins, read)
	const (
		noOperator = "42883"
		ambiguous  = "42725"
		mismatch   = "42804"
		noCast     = "42846"
	)
	if !slices.Contains([]string{noOperator, ambiguous, mismatch, noCast}, server.Code(refusal)) {
		return refusal
	}
	if r.send(ctx, how, st, nil, read) != nil {
		return refusal
	}
	r.untyped.Store(q.SQL, true)
	return nil
}

// A setting says how a statement is run.
type setting struct {
	// schema comes first on the search path.
	schema string
	// timeout, if set, is when the server ends it.
	timeout time.Duration
}

// send runs a statement in a transaction that cannot write, and all in one round trip. The schemas with the operators
// of its arguments come last on the search path. The statement may hold several sets of arguments, each of which has the origins.
func (r *Reader) send(ctx context.Context, how setting, st sqlquery.Statement, origins []catalog.Column, read reading) error {
	text, err := numberMarks(st.Text)
	if err != nil {
		return err
	}
	args := make([][]byte, len(st.Args))
	oids := make([]uint32, len(st.Args))
	for i, v := range st.Args {
		args[i], oids[i] = value.Parameter(v)
		if oids[i] == 0 && len(origins) > 0 {
			oids[i] = origins[i%len(origins)].Type.ParameterOID()
		}
	}
	var ofOperators []string
	for _, c := range origins {
		if c.Type.Schema != "" {
			ofOperators = append(ofOperators, c.Type.Schema)
		}
	}
	conn, err := r.db.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	var batch pgconn.Batch
	setUp := `SELECT set_config('transaction_read_only', 'on', true), set_config('jit', 'off', true),
		set_config('search_path', concat_ws(',', quote_ident(nullif($1, '')), nullif(current_setting('search_path'), ''), nullif($2, '')), true)`
	if how.timeout > 0 {
		setUp += fmt.Sprintf(", set_config('statement_timeout', '%d', true)", how.timeout.Milliseconds())
	}
	batch.ExecParams(setUp, [][]byte{[]byte(how.schema), []byte(strings.Join(ofOperators, ","))}, nil, nil, nil)
	batch.ExecParams(text, args, oids, nil, nil)
	results := conn.Conn().PgConn().ExecBatch(ctx, &batch)
	isSetUp := results.NextResult() && results.ResultReader().Read().Err == nil
	hasRows := isSetUp && results.NextResult() && results.ResultReader().FieldDescriptions() != nil
	if hasRows {
		if ended, err := read(results.ResultReader()); !ended {
			// The rest of the result may be without end, so the socket goes first.
			_ = conn.Conn().PgConn().Conn().Close()
			_ = results.Close()
			_ = conn.Conn().Close(ctx)
			return err
		}
	}
	return explain(results.Close())
}

// explain replaces the errors that may quote a value, which may be personal data, and adds the remedy for row-level security.
// The server gives a position with an error in the text of a query, which holds no values.
func explain(err error) error {
	e, isServers := errors.AsType[*pgconn.PgError](err)
	switch {
	case !isServers, server.IsPassing(err) && e.Where == "":
		return err
	case e.Routine == "check_enable_rls":
		return fmt.Errorf("%w; %s", err, catalog.BypassRemedy)
	case server.IsDataError(err) && strings.Contains(e.Where, "$"):
		return errUnfit
	case server.IsDataError(err):
		return fmt.Errorf("%w (SQLSTATE %s)", errData, e.Code)
	case e.Position > 0, e.Routine == "aclcheck_error":
		return err
	default:
		return &pgconn.PgError{
			Severity: e.Severity,
			Code:     e.Code,
			Message:  "the query failed; the server's log has its message, which may quote a row",
		}
	}
}

// numberMarks writes each ? as the server wants it, and each ?? as the operator ?.
func numberMarks(sql string) (string, error) {
	tokens, err := sqltext.Split(sql, sqltext.Mode{Postgres: true})
	var text strings.Builder
	n := 0
	copied := 0
	for _, t := range tokens {
		switch {
		case !t.Is("?"), t.Offset < copied:
		case strings.HasPrefix(sql[t.Offset:], "??"):
			text.WriteString(sql[copied:t.Offset] + "?")
			copied = t.Offset + 2
		default:
			n++
			text.WriteString(sql[copied:t.Offset] + " $" + strconv.Itoa(n) + " ")
			copied = t.Offset + 1
		}
	}
	return text.String() + sql[copied:], err
}

// Describe implements sources.Reader.
func (r *Reader) Describe(ctx context.Context, q sources.Query, args []sources.Value) (columns []sources.Column, err error) {
	if q.SQL == "" {
		q.SQL, err = r.Select(ctx, q)
		if err != nil {
			return nil, err
		}
		args = nil
	}
	nulls := slices.Repeat([]sources.Value{{Kind: sources.Null}}, len(args))
	err = r.run(ctx, q, sqlquery.Statement{Text: "SELECT q.* FROM (" + q.SQL + "\n) AS q LIMIT 0", Args: nulls}, func(result *pgconn.ResultReader) (bool, error) {
		for _, c := range result.FieldDescriptions() {
			of, err := r.catalog.Types.Resolve(ctx, c.DataTypeOID)
			if err != nil {
				return false, err
			}
			columns = append(columns, of.Describe(c.Name, nil))
		}
		return true, nil
	})
	return columns, err
}

// Estimate implements sources.Reader.
func (r *Reader) Estimate(ctx context.Context, name sources.Table) (rows int64, err error) {
	t, err := r.table(ctx, name)
	if err != nil {
		return 0, err
	}
	var leaves []uint32
	for _, m := range t.Leaves() {
		leaves = append(leaves, m.OID)
	}
	err = r.db.QueryRow(ctx, "SELECT coalesce(sum(greatest(reltuples::bigint, pg_stat_get_live_tuples(oid))), 0)::bigint FROM pg_class WHERE oid = ANY ($1)", leaves).Scan(&rows)
	return rows, err
}

// Transient implements sources.Reader.
func (*Reader) Transient(err error) bool {
	if server.Code(err) != "" {
		return server.IsPassing(err)
	}
	return !slices.ContainsFunc([]error{sqlquery.ErrNoColumn, errNoTable, errUnfit, errData}, func(final error) bool { return errors.Is(err, final) })
}
