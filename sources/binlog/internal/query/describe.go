package query

import (
	"context"
	"database/sql"
	"errors"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// selectsArguments reports whether the type of a result may depend on an argument, or
// a variable may carry over from one copy of a query to the next.
func selectsArguments(query string) bool {
	tokens, err := sqltext.Split(query, sqltext.Mode{})
	var lists []int // the depths of the select lists that are open
	for _, t := range tokens {
		for len(lists) > 0 && endsList(t, lists[len(lists)-1]) {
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

// endsList reports whether a token comes after a select list at some depth.
func endsList(t sqltext.Token, depth int) bool {
	return t.Depth < depth || (t.Depth == depth && t.Is("FROM"))
}

// resultTypes asks for the columns of q's result, and none of its rows.
func (r *Reader) resultTypes(ctx context.Context, q sources.Query, args []sources.Value) (types []*sql.ColumnType, err error) {
	if q.SQL == "" {
		q.SQL, _ = r.Select(ctx, q) // Columns cannot fail
		args = nil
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
