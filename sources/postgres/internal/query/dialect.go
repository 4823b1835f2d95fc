package query

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/sqlquery"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
	"github.com/invalidator/invalidator/sources/postgres/internal/value"
)

// This file, with EachRow, makes a Reader an sqlquery.Dialect.

var errNoTable = errors.New("there is no table")

func (r *Reader) table(ctx context.Context, name sources.Table) (*catalog.Table, error) {
	return r.tables.Get(name, func() (*catalog.Table, error) {
		read, err := r.catalog.Read(ctx, []sources.Table{name})
		if err != nil {
			return nil, err
		}
		if t := read.Table(name); t != nil {
			return t, nil
		}
		return nil, fmt.Errorf("%w %s", errNoTable, name)
	})
}

func (r *Reader) columns(ctx context.Context, name sources.Table, fields []string) (columns []catalog.Column, quoted []string, err error) {
	t, err := r.table(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	for _, field := range fields {
		c, found := t.Column(field)
		if !found {
			return nil, nil, fmt.Errorf("%w %s", sqlquery.ErrNoColumn, field)
		}
		columns, quoted = append(columns, c), append(quoted, r.Quote(c.Name))
	}
	return columns, quoted, nil
}

// Quote implements sqlquery.Dialect.
func (*Reader) Quote(name string) string { return pgx.Identifier{name}.Sanitize() }

// Columns implements sqlquery.Dialect.
func (r *Reader) Columns(ctx context.Context, t sources.Table, fields []string) ([]string, error) {
	_, quoted, err := r.columns(ctx, t, fields)
	return quoted, err
}

// Matching implements sqlquery.Dialect. An array, also one of JSON, matches by any element.
func (r *Reader) Matching(ctx context.Context, t sources.Table, fields []string, sets [][]sources.Value) (sqlquery.Statement, error) {
	columns, quoted, err := r.columns(ctx, t, fields)
	if err != nil {
		return sqlquery.Statement{}, err
	}
	if len(columns) > 1 && !slices.ContainsFunc(columns, func(c catalog.Column) bool { return c.Type.Kind() == sources.List }) {
		return sqlquery.Among(quoted, sets), nil
	}
	return sqlquery.ColumnByColumn(sets, func(i int, values [][]sources.Value) sqlquery.Statement {
		switch of := columns[i].Type; {
		case of.Depth > 0:
			return sqlquery.Statement{Text: quoted[i] + " && ?", Args: []sources.Value{value.Array(values)}}
		case of.IsJSON():
			return sqlquery.Statement{Text: quoted[i] + "::jsonb @> ANY (ARRAY(SELECT jsonb_array_elements(?::jsonb)))", Args: []sources.Value{sqlquery.JSONArray(values)}}
		case of.Enum: // the server has no operator for a domain over one
			return sqlquery.Statement{Text: quoted[i] + "::text = ANY (?)", Args: []sources.Value{value.Array(values)}}
		}
		return sqlquery.Statement{Text: quoted[i] + " = ANY (?)", Args: []sources.Value{value.Array(values)}}
	}), nil
}

// MayUnite implements sqlquery.Dialect. Every copy of a query has the same types.
func (*Reader) MayUnite(context.Context, sources.Query, []sources.Value) (bool, error) {
	return true, nil
}

// PagingKey implements sqlquery.Dialect. The keys of a table do not hold across its heirs.
func (r *Reader) PagingKey(ctx context.Context, name sources.Table) ([]string, error) {
	t, err := r.table(ctx, name)
	if err != nil || len(t.Members) > 1 && t.Root().Kind != catalog.Partitioned {
		return nil, err
	}
	unfit := func(name string) bool {
		c, _ := t.Column(name)
		return !c.NotNull || !c.Type.RoundTrips()
	}
	for _, key := range t.Keys {
		if !slices.ContainsFunc(key, unfit) {
			return key, nil
		}
	}
	return nil, nil
}
