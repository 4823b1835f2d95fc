package sqlquery

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/spool"
	"github.com/invalidator/invalidator/sources"
)

const pageSize = 500

// Sweep implements sources.Reader. It holds neither a snapshot nor a lock while page runs.
func (r Reader) Sweep(ctx context.Context, t sources.Table, fields []string, page func([][]sources.Value) error) error {
	key, err := r.dialect.PagingKey(ctx, t)
	switch {
	case err != nil:
		return err
	case key == nil:
		return r.sweepAtOnce(ctx, sources.Query{Table: t, Fields: fields, Limit: math.MaxInt}, page)
	}
	return r.sweepByKey(ctx, t, fields, key, page)
}

// sweepByKey reads a table a page at a time, each from where the key of the last one ended.
func (r Reader) sweepByKey(ctx context.Context, t sources.Table, fields, key []string, page func([][]sources.Value) error) error {
	q := sources.Query{Table: t, Fields: slices.Concat(fields, key), Limit: pageSize}
	from, err := r.Select(ctx, q)
	if err != nil {
		return err
	}
	quoted := make([]string, len(key))
	for i, column := range key {
		quoted[i] = r.dialect.Quote(column)
	}
	order := strings.Join(quoted, ", ")
	var after Statement
	for {
		var rows [][]sources.Value
		next := Statement{fmt.Sprintf("%s %s ORDER BY %s LIMIT %d", from, after.Text, order, pageSize), after.Args}
		err := r.dialect.EachRow(ctx, q, next, Collect(&rows, pageSize))
		if err != nil || len(rows) == 0 {
			return err
		}
		after = Statement{fmt.Sprintf("WHERE (%s) > (?%s)", order, strings.Repeat(", ?", len(key)-1)), rows[len(rows)-1][len(fields):]}
		for i := range rows {
			rows[i] = rows[i][:len(fields)]
		}
		if err := page(rows); err != nil {
			return err
		}
	}
}

// sweepAtOnce reads the table in one query, as fast as the server gives it: a query that
// waited for page would block an ALTER TABLE, and every statement behind that.
func (r Reader) sweepAtOnce(ctx context.Context, q sources.Query, page func([][]sources.Value) error) error {
	from, err := r.Select(ctx, q)
	if err != nil {
		return err
	}
	var all spool.Rows
	defer all.Close()
	if err := r.eachRow(ctx, q, Statement{Text: from}, func(row []sources.Value) error { return all.Add(0, row) }); err != nil {
		return err
	}
	for all.Len() > 0 {
		taken, err := all.Take()
		if err != nil {
			return err
		}
		rows := make([][]sources.Value, len(taken))
		for i, row := range taken {
			rows[i] = row.Values
		}
		for part := range slices.Chunk(rows, pageSize) {
			if err := page(part); err != nil {
				return err
			}
		}
	}
	return nil
}
