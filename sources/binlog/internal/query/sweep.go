package query

import (
	"bufio"
	"context"
	"database/sql"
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
func (r *Reader) Sweep(ctx context.Context, t sources.Table, fields []string, page func([][]sources.Value) error) error {
	key, err := r.pagingKey(ctx, t)
	switch {
	case err != nil:
		return r.server.Named(err)
	case key == nil:
		return r.sweepThroughFile(ctx, sources.Query{Table: t, Fields: fields}, page)
	}
	return r.sweepByKey(ctx, t, fields, key, page)
}

// pagingKey returns a unique key for which "greater than the last row's values" means "after that row", if there is one.
// That fails for NULL, for an ENUM, which sorts by number and compares as text, and for values that lose something as text.
func (r *Reader) pagingKey(ctx context.Context, t sources.Table) ([]string, error) {
	described, err := r.describeAll(ctx, []sources.Table{t})
	if err != nil {
		return nil, err
	}
	var unfit []string
	err = r.eachAbout(ctx, []sources.Table{t}, "COLUMN_NAME", "COLUMNS", `AND NOT (IS_NULLABLE = 'NO' AND (
		DATA_TYPE IN ('tinyint', 'smallint', 'mediumint', 'int', 'bigint', 'binary', 'varbinary') OR
		DATA_TYPE IN ('char', 'varchar') AND CHARACTER_SET_NAME LIKE 'utf8%'))`, func(_ int, row []string) { unfit = append(unfit, row[0]) })
	for _, key := range described[0].Keys {
		if !slices.ContainsFunc(key, func(column string) bool { return slices.Contains(unfit, column) }) {
			return key, err
		}
	}
	return nil, err
}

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

// sweepThroughFile reads the table in one query, as fast as the server gives it: a query that
// waited for page would block an ALTER TABLE, and every statement behind that.
func (r *Reader) sweepThroughFile(ctx context.Context, q sources.Query, page func([][]sources.Value) error) error {
	file, err := os.CreateTemp("", "invalidator-sweep")
	if err != nil {
		return err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil { // so that no row outlives the process
		return err
	}
	if err := r.copyRows(ctx, q, file); err != nil {
		return r.server.Named(err)
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	for decoder := gob.NewDecoder(bufio.NewReader(file)); ; {
		var rows [][]sources.Value
		if err := decoder.Decode(&rows); err != nil || len(rows) == 0 {
			return err
		}
		if err := r.findDeclared(ctx, q, rows); err != nil {
			return r.server.Named(err)
		}
		if err := page(rows); err != nil {
			return err
		}
	}
}

// copyRows writes pages of rows, and then an empty one.
func (r *Reader) copyRows(ctx context.Context, q sources.Query, to io.Writer) error {
	encoder := gob.NewEncoder(to)
	var rows [][]sources.Value
	var unwritten error
	flush := func() { unwritten, rows = errors.Join(unwritten, encoder.Encode(rows)), rows[:0] }
	err := r.readOnly(ctx, q.Table.DB, func(tx *sql.Tx) error {
		return r.eachRow(ctx, tx, statement{text: selectFrom(q.Table, q.Fields)}, q.Fields, func(row []sources.Value) bool {
			if rows = append(rows, row); len(rows) == pageSize {
				flush()
			}
			return unwritten == nil
		})
	})
	if len(rows) > 0 {
		flush()
	}
	flush()
	return errors.Join(unwritten, err)
}
