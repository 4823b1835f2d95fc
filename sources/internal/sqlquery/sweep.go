package sqlquery

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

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
		return r.sweepThroughFile(ctx, sources.Query{Table: t, Fields: fields}, page)
	}
	return r.sweepByKey(ctx, t, fields, key, page)
}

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
		rows, err := r.rows(ctx, q, Statement{fmt.Sprintf("%s %s ORDER BY %s LIMIT %d", from, after.Text, order, pageSize), after.Args})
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

// sweepThroughFile reads the table in one query, as fast as the server gives it: a query that
// waited for page would block an ALTER TABLE, and every statement behind that.
func (r Reader) sweepThroughFile(ctx context.Context, q sources.Query, page func([][]sources.Value) error) error {
	file, err := os.CreateTemp("", "invalidator-sweep")
	if err != nil {
		return err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil { // so that no row outlives the process
		return err
	}
	if err := r.copyRows(ctx, q, file); err != nil {
		return err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	for decoder := gob.NewDecoder(bufio.NewReader(file)); ; {
		var rows [][]sources.Value
		if err := decoder.Decode(&rows); err != nil || len(rows) == 0 {
			return err
		}
		if err := page(rows); err != nil {
			return err
		}
	}
}

// copyRows writes pages of rows, and then an empty one.
func (r Reader) copyRows(ctx context.Context, q sources.Query, to io.Writer) error {
	from, err := r.Select(ctx, q)
	if err != nil {
		return err
	}
	encoder := gob.NewEncoder(to)
	var rows [][]sources.Value
	var unwritten error
	flush := func() { unwritten, rows = errors.Join(unwritten, encoder.Encode(rows)), rows[:0] }
	err = r.dialect.EachRow(ctx, q, Statement{Text: from}, func(row []sources.Value) bool {
		if rows = append(rows, row); len(rows) == pageSize {
			flush()
		}
		return unwritten == nil
	})
	if len(rows) > 0 {
		flush()
	}
	flush()
	return errors.Join(unwritten, err)
}
