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
		columns = append(columns, c)
		quoted = append(quoted, r.Quote(c.Name))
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

// origins returns the column from which each argument of q comes. It is the zero Column where that is not known.
func (r *Reader) origins(ctx context.Context, q sources.Query) ([]catalog.Column, error) {
	columns := make([]catalog.Column, max(len(q.Origins), len(q.Match)))
	if !slices.ContainsFunc(q.Origins, func(name string) bool { return name != "" }) {
		return columns, nil
	}
	t, err := r.table(ctx, q.From)
	if errors.Is(err, errNoTable) { // it has been dropped since
		return columns, nil
	}
	if err != nil {
		return nil, err
	}
	for i, name := range q.Origins {
		if c, found := t.Column(name); found && !c.Type.IsJSON() {
			columns[i] = c
		}
	}
	return columns, nil
}

// Matching implements sqlquery.Dialect.
func (r *Reader) Matching(ctx context.Context, q sources.Query, sets [][]sources.Value) (sqlquery.Statement, error) {
	columns, quoted, err := r.columns(ctx, q.Table, q.Match)
	if err != nil {
		return sqlquery.Statement{}, err
	}
	origins, err := r.origins(ctx, q)
	if err != nil {
		return sqlquery.Statement{}, err
	}
	conditions := make([]string, len(columns))
	allPlain := true
	for i, c := range columns {
		conditions[i] = equalsAny(quoted[i], c, origins[i])
		allPlain = allPlain && conditions[i] == quoted[i]+plainEquality
	}
	if len(columns) > 1 && allPlain {
		return sqlquery.Among(quoted, sets), nil
	}
	return sqlquery.ColumnByColumn(sets, func(i int, values [][]sources.Value) sqlquery.Statement {
		if columns[i].Type.Depth == 0 && columns[i].Type.IsJSON() {
			return sqlquery.Statement{Text: conditions[i], Args: []sources.Value{sqlquery.JSONArray(values)}}
		}
		return sqlquery.Statement{Text: conditions[i], Args: []sources.Value{value.Array(values)}}
	}), nil
}

const plainEquality = " = ANY (?)"

// equalsAny returns the condition that a column equals an element of an array, whose values come from some origin.
// It takes all rows that a join of the two columns would, or a foreign key between them.
func equalsAny(quoted string, c, origin catalog.Column) string {
	isText := c.Type.Depth == 0 && c.Type.HasCollation()
	if isText && origin.Type.IsPadded() && !c.Type.IsPadded() {
		quoted += "::bpchar"
	}
	if isText && origin.Collation != "" && c.Collation == "" {
		quoted += " COLLATE " + origin.Collation
	}
	switch {
	case c.Type.Depth > 0: // which matches by any element, as an array of JSON does
		return quoted + " && ?"
	case c.Type.IsJSON():
		return quoted + "::jsonb @> ANY (ARRAY(SELECT jsonb_array_elements(?::jsonb)))"
	case c.Type.Enum: // the server has no operator for a domain over one
		return quoted + "::text = ANY (?)"
	case c.Period:
		return quoted + " && ANY (?::" + c.Type.Name + "[])"
	case c.Type.Schema != "": // which need not be on the search path
		return quoted + " OPERATOR(" + c.Type.Schema + ".=) ANY (?::" + c.Type.Name + "[])"
	}
	return quoted + plainEquality
}

// Combine implements sqlquery.Dialect. Every copy of a query has the same types.
func (r *Reader) Combine(_ context.Context, q sources.Query, sets [][]sources.Value) (sqlquery.Statement, error) {
	return sqlquery.Union(r, q.SQL, sets)
}

// PagingKey implements sqlquery.Dialect. The keys of a table do not hold across its heirs.
func (r *Reader) PagingKey(ctx context.Context, name sources.Table) ([]string, error) {
	t, err := r.table(ctx, name)
	if err != nil {
		return nil, err
	}
	if hasHeirs := len(t.Members) > 1 && t.Root().Kind != catalog.Partitioned; hasHeirs {
		return nil, nil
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
