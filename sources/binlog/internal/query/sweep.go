package query

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

const pageSize = 500

// Sweep implements sources.Reader, by pages of the table's first unique key.
func (r *Reader) Sweep(ctx context.Context, t sources.Table, fields []string, page func([][]sources.Value) error) error {
	described, err := r.describeAll(ctx, []sources.Table{t})
	if err != nil {
		return r.server.Named(err)
	}
	keys := described[0].Keys
	if len(keys) == 0 {
		return fmt.Errorf("%s has no primary or unique key to page by", t)
	}
	return r.sweepByKey(ctx, t, fields, keys[0], page)
}

// sweepByKey holds no snapshot between pages.
func (r *Reader) sweepByKey(ctx context.Context, t sources.Table, fields, key []string, page func([][]sources.Value) error) error {
	q, order := sources.Query{Table: t, Fields: slices.Concat(fields, key), Limit: pageSize}, quoteColumns(key)
	var after statement
	for {
		rows, err := r.run(ctx, q, statement{fmt.Sprintf("%s %s ORDER BY %s LIMIT %d", selectFrom(t, q.Fields), after.text, order, pageSize), after.args})
		if err != nil || len(rows) == 0 {
			return err
		}
		after = statement{fmt.Sprintf("WHERE (%s) > (?%s)", order, strings.Repeat(", ?", len(key)-1)), rows[len(rows)-1][len(fields):]}
		for i := range rows {
			rows[i] = rows[i][:len(fields)]
		}
		if err := page(rows); err != nil {
			return err
		}
	}
}
