package binlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/text/sqltext"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// The catalogue answers for the present, which may be later than the events being read.

// errUnseen says that a table may not be read, or is too broken to be opened.
var errUnseen = errors.New("the table cannot be seen")

// readTogether is how many definitions are asked for at once. The server opens each table.
const readTogether = 4

// readDefinitions leaves out the tables that cannot be seen.
func (s *Source) readDefinitions(ctx context.Context, v server, tables []sources.Table) (map[sources.Table]*ddl.Table, error) {
	var mu sync.Mutex
	defs := map[sources.Table]*ddl.Table{}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(readTogether)
	for _, t := range tables {
		g.Go(func() error {
			def, err := s.readDefinition(ctx, v, t)
			if errors.Is(err, errUnseen) {
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			defs[t] = def
			return err
		})
	}
	return defs, g.Wait()
}

// readDefinition returns nil if there is no such table.
func (s *Source) readDefinition(ctx context.Context, v server, t sources.Table) (*ddl.Table, error) {
	// Under some modes, MariaDB leaves out the character set.
	row, err := textRow(ctx, s.db, "/*M! SET STATEMENT sql_mode = '' FOR */ SHOW CREATE TABLE "+quoteTable(t))
	switch {
	case isServerError(err, errNoSuchTable, errNoSuchDB), err == nil && len(row) != 2: // a view has four
		return nil, nil
	case isServerError(err, errTableDenied, errDBDenied), isServerError(err, errsOfBrokenTable...):
		return nil, errUnseen
	case err != nil:
		return nil, fmt.Errorf("read the definition of %s: %w", t, err)
	}
	def := ddl.Define(row[1], t, v.dialect())
	if def == nil {
		return nil, fmt.Errorf("the definition of %s is not understood", t)
	}
	return def, nil
}

// maySee reports whether a table would be listed if it existed, or all those of a database.
func (s *Source) maySee(ctx context.Context, t sources.Table) bool {
	if t.Name == "" {
		t.Name = "any table"
	}
	_, err := textRows(ctx, s.db, "SELECT 1 FROM "+quoteTable(t)+" LIMIT 0")
	return err == nil || isServerError(err, errNoSuchTable, errNoSuchDB)
}

// A declared column is one row of information_schema.COLUMNS.
type declared struct {
	name, dataType, columnType string
}

func declaredColumns(ctx context.Context, q querier, t sources.Table) ([]declared, error) {
	rows, err := textRows(ctx, q, `SELECT COLUMN_NAME, DATA_TYPE, COLUMN_TYPE
		FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? ORDER BY ORDINAL_POSITION`, t.DB, t.Name)
	columns := make([]declared, len(rows))
	for i, row := range rows {
		columns[i] = declared{name: row[0], dataType: row[1], columnType: row[2]}
	}
	return columns, err
}

// labels returns the labels of an ENUM or a SET.
func (d declared) labels() []string {
	tokens, _ := sqltext.Split(d.columnType, sqltext.Mode{}) // the server closes its quotes
	var labels []string
	for _, t := range tokens {
		if t.Kind == sqltext.String {
			labels = append(labels, t.Text)
		}
	}
	return labels
}

// A listed table is one row of information_schema.TABLES.
type listed struct {
	table       sources.Table
	view, merge bool
	rows        int64
}

// listAll returns the tables and views that the user can see, as the server spells them.
// To count their rows, the server may have to open each.
func (s *Source) listAll(ctx context.Context, count bool) ([]listed, error) {
	estimate := "0"
	if count {
		estimate = "TABLE_ROWS"
	}
	rows, err := textRows(ctx, s.db, `SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, `+estimate+`, ENGINE FROM information_schema.TABLES
		WHERE TABLE_SCHEMA NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema') ORDER BY 1, 2`)
	tables := make([]listed, len(rows))
	for i, row := range rows {
		n, _ := strconv.ParseInt(row[3], 10, 64) // NULL for a view
		tables[i] = listed{sources.Table{DB: row[0], Name: row[1]}, row[2] == "VIEW", strings.EqualFold(row[4], "MRG_MyISAM"), n}
	}
	return tables, err
}

func (s *Source) foldsNames(ctx context.Context) (bool, error) {
	folding, err := textRow(ctx, s.db, "SELECT @@lower_case_table_names")
	return err == nil && folding[0] != "0", err
}

// listWatched returns those that are watched, as the watches spell them.
func (s *Source) listWatched(ctx context.Context, count bool) ([]listed, error) {
	folds, err := s.foldsNames(ctx)
	if err != nil {
		return nil, err
	}
	all, err := s.listAll(ctx, count)
	var tables []listed
	for _, t := range all {
		for _, t.table = range spellings(s.opts.Watches, t.table, folds) {
			tables = append(tables, t)
		}
	}
	return tables, err
}

func quoteTable(t sources.Table) string { return sqltext.Quote(t.DB) + "." + sqltext.Quote(t.Name) }

// tableKey names t in a stored map. No identifier can hold a NUL.
func tableKey(t sources.Table) string { return t.DB + "\x00" + t.Name }

func compareTables(a, b sources.Table) int {
	return cmp.Or(strings.Compare(a.DB, b.DB), strings.Compare(a.Name, b.Name))
}
