package server

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// ErrUnseen says that a table may not be read, or is too broken to be opened.
var ErrUnseen = errors.New("the table cannot be seen")

// readTogether is how many definitions are asked for at once. The server opens each table.
const readTogether = 4

// A Catalog gives the definitions of a server's tables. It answers for the present,
// which may be later than the events being read.
type Catalog struct {
	Server   *Server
	Settings Settings
}

// Names lists the tables that are not views, and says of each whether it is a MERGE table.
func (c Catalog) Names(ctx context.Context) (map[sources.Table]bool, error) {
	all, err := c.Server.ListAll(ctx)
	merges := map[sources.Table]bool{}
	for _, t := range all {
		if !t.View {
			merges[c.Settings.Fold(t.Table)] = t.Merge
		}
	}
	return merges, err
}

// Definitions has nil for a table that does not exist, and leaves out those that cannot be seen.
func (c Catalog) Definitions(ctx context.Context, tables []sources.Table) (map[sources.Table]*ddl.Table, error) {
	if len(tables) == 0 {
		return map[sources.Table]*ddl.Table{}, nil
	}
	// A definition waits for DDL that is under way, and a birth does not. So that counts only if it is the same before and after.
	before, err := c.Births(ctx, tables)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	defs := map[sources.Table]*ddl.Table{}
	pool := ddl.Pool{}
	g, reading := errgroup.WithContext(ctx)
	g.SetLimit(readTogether)
	for _, t := range tables {
		g.Go(func() error {
			def, err := c.Definition(reading, t)
			if errors.Is(err, ErrUnseen) {
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			pool.Add(def)
			defs[t] = def
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	after, err := c.Births(ctx, tables)
	for t, def := range defs {
		if def != nil && before[t] == after[t] {
			def.Birth = after[t]
		}
	}
	return defs, err
}

// Births returns the ddl.Table.Birth of some tables, or with none of all. It may return more.
func (c Catalog) Births(ctx context.Context, tables []sources.Table) (map[sources.Table]string, error) {
	const (
		query = "SELECT TABLE_SCHEMA, TABLE_NAME, CREATE_TIME FROM information_schema.TABLES WHERE "
		few   = 20
	)
	births := map[sources.Table]string{}
	ask := func(condition string, args ...any) error {
		rows, err := TextRows(ctx, c.Server.DB, query+condition, args...)
		for _, row := range rows {
			if row[2] != "" {
				births[c.Settings.Fold(sources.Table{DB: row[0], Name: row[1]})] = c.Settings.Identity() + "," + row[2]
			}
		}
		return err
	}
	if len(tables) > few || tables == nil {
		return births, ask(notSystem)
	}
	for _, t := range tables {
		if err := ask("TABLE_SCHEMA = ? AND TABLE_NAME = ?", t.DB, t.Name); err != nil {
			return nil, err
		}
	}
	return births, nil
}

const notSystem = "TABLE_SCHEMA NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')"

// Definition returns nil if there is no such table.
func (c Catalog) Definition(ctx context.Context, t sources.Table) (*ddl.Table, error) {
	// Under some modes, MariaDB leaves out the character set.
	row, err := TextRow(ctx, c.Server.DB, "/*M! SET STATEMENT sql_mode = '' FOR */ SHOW CREATE TABLE "+QuoteTable(t))
	switch {
	case IsError(err, NoSuchTable, NoSuchDB), err == nil && len(row) != 2: // a view has four
		return nil, nil
	case IsError(err, tableDenied, dbDenied), IsError(err, brokenTable...):
		return nil, ErrUnseen
	case err != nil:
		return nil, fmt.Errorf("read the definition of %s: %w", t, err)
	}
	def := ddl.Define(row[1], t, c.Settings.Dialect())
	if def == nil {
		return nil, fmt.Errorf("the definition of %s is not understood", t)
	}
	return def, nil
}

// Present returns the end of the log.
func (c Catalog) Present(ctx context.Context) (position.Point, error) {
	return Present(ctx, c.Server.DB, c.Settings)
}

// MaySee reports whether a table would be listed if it existed, or all those of a database.
func (c Catalog) MaySee(ctx context.Context, t sources.Table) bool {
	if t.Name == "" {
		t.Name = "any table"
	}
	_, err := TextRows(ctx, c.Server.DB, "SELECT 1 FROM "+QuoteTable(t)+" LIMIT 0")
	return err == nil || IsError(err, NoSuchTable, NoSuchDB)
}

// A Listed table is one row of information_schema.TABLES.
type Listed struct {
	Table       sources.Table
	View, Merge bool
}

// ListAll returns the tables and views that the user can see, as the server spells them.
func (s *Server) ListAll(ctx context.Context) ([]Listed, error) {
	rows, err := TextRows(ctx, s.DB, "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, ENGINE FROM information_schema.TABLES WHERE "+notSystem+" ORDER BY 1, 2")
	tables := make([]Listed, len(rows))
	for i, row := range rows {
		tables[i] = Listed{sources.Table{DB: row[0], Name: row[1]}, row[2] == "VIEW", strings.EqualFold(row[3], "MRG_MyISAM")}
	}
	return tables, err
}

// FoldsNames is Settings.FoldsNames, for a fraction of the cost of all settings.
func (s *Server) FoldsNames(ctx context.Context) (bool, error) {
	folding, err := TextRow(ctx, s.DB, "SELECT @@lower_case_table_names")
	return err == nil && folding[0] != "0", err
}

// ListWatched returns those that are watched, as the watches spell them.
func (s *Server) ListWatched(ctx context.Context, watches sources.Watches) ([]Listed, error) {
	folds, err := s.FoldsNames(ctx)
	if err != nil {
		return nil, err
	}
	all, err := s.ListAll(ctx)
	var tables []Listed
	for _, t := range all {
		for _, name := range watches.Spellings(t.Table, folds) {
			t.Table = name
			tables = append(tables, t)
		}
	}
	return tables, err
}

// QuoteTable returns t as it stands in a statement.
func QuoteTable(t sources.Table) string { return sqltext.Quote(t.DB) + "." + sqltext.Quote(t.Name) }
