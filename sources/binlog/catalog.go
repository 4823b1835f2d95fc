package binlog

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/internal/text/sqltext"
	"github.com/invalidator/invalidator/sources"
)

// A catalog is what a session has asked the server about its tables. The
// server answers for the present, which may be later than the events being read.
type catalog struct {
	src      *Source
	server   server
	charsets *charsets

	// definitions serve for table maps that carry no column names.
	definitions map[sources.Table]definition

	cascades      cascades
	cascadesAt    point
	cascadesStale bool
}

// A definition is the columns that a table had at one point of the log.
type definition struct {
	columns []declared
	at      point
	// missing says why there are no columns.
	missing string
}

// A declared column is one row of information_schema.COLUMNS.
type declared struct {
	name, dataType, columnType, charset string
	octets                              int
}

func (s *Source) openCatalog(ctx context.Context, v server) (*catalog, error) {
	c := &catalog{src: s, server: v, definitions: map[sources.Table]definition{}, cascadesStale: true}
	var err error
	c.charsets, err = s.loadCharsets(ctx, v)
	if err != nil {
		return nil, err
	}
	if _, err := c.currentCascades(ctx); err != nil {
		return nil, err
	}
	return c, c.refresh(ctx, effect{})
}

// refresh forgets the definitions that e outdated. Where they will be needed it
// reads them again at once, before more DDL can come in between.
func (c *catalog) refresh(ctx context.Context, e effect) error {
	maps.DeleteFunc(c.definitions, func(t sources.Table, _ definition) bool { return e.covers(t) })
	if c.server["binlog_row_metadata"] == "FULL" || !c.src.opts.Watches.Cover(e.table) {
		return nil
	}
	tables := []listed{{table: e.table}}
	if e.table.Name == "" {
		var err error
		tables, err = c.src.listTables(ctx)
		if err != nil {
			return err
		}
	}
	for _, t := range tables {
		if _, err := c.definition(ctx, t.table); err != nil {
			return err
		}
	}
	return nil
}

func (c *catalog) definition(ctx context.Context, t sources.Table) (definition, error) {
	if d, ok := c.definitions[t]; ok {
		return d, nil
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	tx, err := c.src.db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return definition{}, err
	}
	defer func() { _ = tx.Rollback() }() // it only held the lock

	// Reading the table takes its metadata lock until the transaction ends, so
	// no DDL can fall between the columns and the point.
	var d definition
	_, err = textRows(ctx, tx, "SELECT 1 FROM "+quoteTable(t)+" LIMIT 0")
	switch {
	case isServerError(err, errNoSuchTable, errNoSuchDB):
		d.missing, err = "the table is gone", nil
	case isServerError(err, errTableDenied):
		// Not remembered, so that a grant helps at once.
		return definition{missing: "the user may not SELECT from the table"}, nil
	case err == nil:
		d.columns, err = declaredColumns(ctx, tx, t)
	}
	if err == nil {
		d.at, err = present(ctx, tx, c.server)
	}
	if err != nil {
		return d, fmt.Errorf("read the columns of %s: %w", t, err)
	}
	c.definitions[t] = d
	return d, nil
}

func (c *catalog) currentCascades(ctx context.Context) (cascades, error) {
	if !c.cascadesStale {
		return c.cascades, nil
	}
	keys, err := c.src.loadCascades(ctx)
	if err != nil {
		return nil, err
	}
	at, err := present(ctx, c.src.db, c.server)
	if err != nil {
		return nil, err
	}
	c.cascades, c.cascadesAt, c.cascadesStale = keys, at, false
	return keys, nil
}

func declaredColumns(ctx context.Context, q querier, t sources.Table) ([]declared, error) {
	rows, err := textRows(ctx, q, `SELECT COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_SET_NAME, CHARACTER_OCTET_LENGTH
		FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? ORDER BY ORDINAL_POSITION`, t.DB, t.Name)
	columns := make([]declared, len(rows))
	for i, row := range rows {
		octets, _ := strconv.Atoi(row[4]) // NULL for most types
		columns[i] = declared{name: row[0], dataType: row[1], columnType: row[2], charset: row[3], octets: octets}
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
	table sources.Table
	view  bool
	rows  int64
}

// listTables returns the watched tables and views that the user can see.
func (s *Source) listTables(ctx context.Context) ([]listed, error) {
	rows, err := textRows(ctx, s.db, `SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, TABLE_ROWS FROM information_schema.TABLES
		WHERE TABLE_SCHEMA NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema') ORDER BY 1, 2`)
	var tables []listed
	for _, row := range rows {
		if t := (sources.Table{DB: row[0], Name: row[1]}); s.opts.Watches.Cover(t) {
			n, _ := strconv.ParseInt(row[3], 10, 64) // NULL for a view
			tables = append(tables, listed{table: t, view: row[2] == "VIEW", rows: n})
		}
	}
	return tables, err
}

func quoteTable(t sources.Table) string { return sqltext.Quote(t.DB) + "." + sqltext.Quote(t.Name) }

// tableKey names t in a stored map. No identifier can hold a NUL.
func tableKey(t sources.Table) string { return t.DB + "\x00" + t.Name }

func parseTableKey(key string) sources.Table {
	db, name, _ := strings.Cut(key, "\x00")
	return sources.Table{DB: db, Name: name}
}
