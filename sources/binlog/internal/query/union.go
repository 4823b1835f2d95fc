package query

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// setColumn tells, in a UNION, which set of arguments found a row.
const setColumn = "invalidator set"

// QueryEach implements sources.Reader. Each set has its own copy of the query in
// one UNION ALL, so that its LIMIT, DISTINCT or GROUP BY means what it does alone.
func (r *Reader) QueryEach(ctx context.Context, q sources.Query, sets ...[]sources.Value) ([][][]sources.Value, error) {
	switch {
	case len(sets) == 0:
		return nil, nil
	case len(sets) == 1 && q.SQL == "":
		rows, err := r.Query(ctx, q, sets...)
		return [][][]sources.Value{rows}, err
	case len(sets) == 1:
		rows, err := r.run(ctx, q, statement{q.SQL, sets[0]})
		return [][][]sources.Value{rows}, err
	}
	if err := r.mayUnite(ctx, q, sets[0]); err != nil {
		return nil, err
	}
	parts := make([]string, len(sets))
	for i := range sets {
		parts[i] = fmt.Sprintf("SELECT q.*, %d AS %s FROM (%s\n) AS q", i, sqltext.Quote(setColumn), q.SQL)
	}
	fields := len(q.Fields)
	q.Fields = append(slices.Clip(q.Fields), setColumn)
	rows, err := r.run(ctx, q, statement{strings.Join(parts, " UNION ALL "), slices.Concat(sets...)})
	each := make([][][]sources.Value, len(sets))
	for _, row := range rows {
		i, _ := strconv.Atoi(row[fields].Text) // it is one of those above
		each[i] = append(each[i], row[:fields])
	}
	return each, err
}

// mayUnite returns errors.ErrUnsupported if a UNION could give other values than q does alone.
func (r *Reader) mayUnite(ctx context.Context, q sources.Query, args []sources.Value) error {
	may, known := r.unions.Load(q.SQL)
	if !known {
		types, err := r.resultTypes(ctx, q, args)
		if err != nil && r.Transient(err) {
			return err
		}
		// A UNION gives a BIT as digits on some servers.
		may = err == nil && q.SQL != "" && !selectsArguments(q.SQL) && !slices.ContainsFunc(types, func(t *sql.ColumnType) bool { return typeName(t) == "bit" })
		r.unions.Store(q.SQL, may)
	}
	if !may.(bool) {
		return errors.ErrUnsupported
	}
	return nil
}

// selectsArguments reports whether the type of a result may depend on an argument, or
// a variable may carry over from one copy of a query to the next.
func selectsArguments(query string) bool {
	tokens, err := sqltext.Split(query, sqltext.Mode{})
	var lists []int // the depths of the select lists that are open
	for _, t := range tokens {
		for len(lists) > 0 && (t.Depth < lists[len(lists)-1] || t.Depth == lists[len(lists)-1] && t.Is("FROM")) {
			lists = lists[:len(lists)-1]
		}
		switch {
		case t.Is("SELECT", "VALUES"):
			lists = append(lists, t.Depth)
		case t.Is("?") && len(lists) > 0, t.Is("@"):
			return true
		}
	}
	return err != nil
}

// resultTypes asks for the columns of q's result, and none of its rows.
func (r *Reader) resultTypes(ctx context.Context, q sources.Query, args []sources.Value) (types []*sql.ColumnType, err error) {
	if q.SQL == "" {
		q.SQL, args = selectFrom(q.Table, q.Fields), nil
	}
	err = r.readOnly(ctx, q.Table.DB, func(tx *sql.Tx) error {
		rows, err := tx.QueryContext(ctx, "SELECT q.* FROM ("+q.SQL+"\n) AS q LIMIT 0", parameters(args)...)
		if err != nil {
			return err
		}
		defer rows.Close()
		types, err = rows.ColumnTypes()
		return errors.Join(err, rows.Err())
	})
	return types, r.server.Named(err)
}

// Describe implements sources.Reader.
func (r *Reader) Describe(ctx context.Context, q sources.Query, args []sources.Value) (columns []sources.Column, err error) {
	if selectsArguments(q.SQL) {
		return nil, nil
	}
	types, err := r.resultTypes(ctx, q, args)
	for _, t := range types {
		columns = append(columns, sources.Column{Name: t.Name(), Kind: ddl.KindOf(typeName(t))})
	}
	return columns, err
}
