package binlog

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// This file describes tables to the users of a Reader, many with one query.

// Tables implements sources.Reader. A JSON column has the kind List.
func (s *Source) Tables(ctx context.Context) ([]sources.TableInfo, error) {
	tables, err := s.listWatched(ctx, true)
	if err != nil {
		return nil, s.named(err)
	}
	infos, err := s.describeAll(ctx, slices.DeleteFunc(tables, func(t listed) bool { return t.view }))
	return infos, s.named(err)
}

// Names implements sources.Inspector.
func (s *Source) Names(ctx context.Context) ([]sources.Table, error) {
	tables, err := s.listWatched(ctx, false)
	names := make([]sources.Table, len(tables))
	for i, t := range tables {
		names[i] = t.table
	}
	return names, s.named(err)
}

// Inspect implements sources.Inspector.
func (s *Source) Inspect(ctx context.Context, tables []sources.Table) ([]sources.TableInfo, map[sources.Table]sources.Problem, error) {
	asked := make([]listed, len(tables))
	for i, t := range tables {
		asked[i].table = t
	}
	var found []listed
	problems := map[sources.Table]sources.Problem{}
	err := s.eachAbout(ctx, asked, "TABLE_TYPE", "TABLES", "", func(i int, row []string) {
		if row[0] == "VIEW" {
			problems[tables[i]] = viewProblem(tables[i])
		} else {
			found = append(found, asked[i])
		}
	})
	if err != nil {
		return nil, nil, s.named(err)
	}
	infos, err := s.describeAll(ctx, found)
	return infos, problems, s.named(err)
}

func (s *Source) describeAll(ctx context.Context, tables []listed) ([]sources.TableInfo, error) {
	infos := make([]sources.TableInfo, len(tables))
	for i, t := range tables {
		infos[i] = sources.TableInfo{Table: t.table, Rows: t.rows}
	}
	folds, err := s.foldsNames(ctx)
	if err != nil {
		return nil, err
	}
	err = s.eachAbout(ctx, tables, "COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_OCTET_LENGTH", "COLUMNS", "ORDER BY ORDINAL_POSITION",
		func(i int, row []string) { addColumn(&infos[i], row) })
	if err != nil {
		return nil, err
	}
	err = s.eachAbout(ctx, tables, "SEQ_IN_INDEX, COLUMN_NAME, NON_UNIQUE", "STATISTICS", "ORDER BY INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX",
		func(i int, row []string) { addIndexed(&infos[i], row) })
	if err != nil {
		return nil, err
	}
	err = s.eachAbout(ctx, tables, "ORDINAL_POSITION, COLUMN_NAME, REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME",
		"KEY_COLUMN_USAGE", "AND REFERENCED_TABLE_NAME IS NOT NULL ORDER BY CONSTRAINT_NAME, ORDINAL_POSITION",
		func(i int, row []string) { addReferring(&infos[i], row) })
	for i := range infos {
		t := &infos[i]
		// A key over an expression has no column name.
		t.Keys = slices.DeleteFunc(t.Keys, func(key []string) bool { return slices.Contains(key, "") })
		var spelt []sources.ForeignKey
		for _, k := range t.ForeignKeys {
			for _, k.Parent = range spellings(s.opts.Watches, k.Parent, folds) {
				spelt = append(spelt, k)
			}
		}
		t.ForeignKeys = spelt
	}
	return infos, err
}

func addColumn(t *sources.TableInfo, row []string) {
	d := declared{name: row[0], dataType: row[1], columnType: row[2]}
	c := sources.Column{Name: d.name, Kind: ddl.KindOf(d.dataType), Labels: d.labels(), Set: d.dataType == "set"}
	if d.dataType == "binary" {
		c.Size, _ = strconv.Atoi(row[3]) // it is a number for this type
	}
	t.Columns = append(t.Columns, c)
}

func addIndexed(t *sources.TableInfo, row []string) {
	extend := func(lists [][]string) [][]string {
		if row[0] == "1" || len(lists) == 0 {
			lists = append(lists, nil)
		}
		lists[len(lists)-1] = append(lists[len(lists)-1], row[1])
		return lists
	}
	t.Indexes = extend(t.Indexes)
	if row[2] == "0" {
		t.Keys = extend(t.Keys)
	}
}

func addReferring(t *sources.TableInfo, row []string) {
	if row[0] == "1" || len(t.ForeignKeys) == 0 {
		t.ForeignKeys = append(t.ForeignKeys, sources.ForeignKey{Parent: sources.Table{DB: row[2], Name: row[3]}})
	}
	k := &t.ForeignKeys[len(t.ForeignKeys)-1]
	k.Columns, k.Refers = append(k.Columns, row[1]), append(k.Refers, row[4])
}

// eachAbout visits the rows that a view of information_schema has about some tables,
// with the index of each one's table.
func (s *Source) eachAbout(ctx context.Context, tables []listed, columns, view, rest string, visit func(int, []string)) error {
	folds, err := s.foldsNames(ctx)
	if err != nil {
		return err
	}
	// Some servers compare names without regard to case here, though they tell such tables apart.
	key := func(db, name string) string {
		if folds {
			return strings.ToLower(db + "\x00" + name)
		}
		return db + "\x00" + name
	}
	for start := 0; start < len(tables); {
		db := tables[start].table.DB
		args := []any{db}
		places := map[string][]int{}
		for ; start < len(tables) && tables[start].table.DB == db && len(args) <= perQuery; start++ {
			name := tables[start].table.Name
			args = append(args, name)
			places[key(db, name)] = append(places[key(db, name)], start)
		}
		rows, err := textRows(ctx, s.db, fmt.Sprintf("SELECT TABLE_SCHEMA, TABLE_NAME, %s FROM information_schema.%s WHERE TABLE_SCHEMA = ? AND TABLE_NAME IN (?%s) %s",
			columns, view, strings.Repeat(", ?", len(args)-2), rest), args...)
		if err != nil {
			return err
		}
		for _, row := range rows {
			for _, i := range places[key(row[0], row[1])] {
				visit(i, row[2:])
			}
		}
	}
	return nil
}
