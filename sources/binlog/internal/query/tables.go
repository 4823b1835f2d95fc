package query

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// tablesPerQuery is how many are asked about at once.
const tablesPerQuery = 200

// Names implements sources.Catalog.
func (r *Reader) Names(ctx context.Context) ([]sources.Table, error) {
	tables, err := r.server.ListWatched(ctx, r.watches)
	names := make([]sources.Table, len(tables))
	for i, t := range tables {
		names[i] = t.Table
	}
	return names, r.server.Named(err)
}

// Inspect implements sources.Catalog. A JSON column has the kind List.
func (r *Reader) Inspect(ctx context.Context, tables []sources.Table) ([]sources.TableInfo, map[sources.Table]sources.Problem, error) {
	exists := map[sources.Table]bool{}
	problems := map[sources.Table]sources.Problem{}
	err := r.eachAbout(ctx, tables, "TABLE_TYPE", "TABLES", "", func(i int, row []string) {
		if t := tables[i]; row[0] == "VIEW" {
			problems[t] = sources.Problem{What: t.String() + " is a view, and has no rows in the log", Remedy: "write rules for the tables under it"}
		} else {
			exists[t] = true
		}
	})
	if err != nil {
		return nil, nil, r.server.Named(err)
	}
	infos, err := r.describeAll(ctx, slices.DeleteFunc(slices.Clone(tables), func(t sources.Table) bool { return !exists[t] }))
	return infos, problems, r.server.Named(err)
}

// Estimate implements sources.Reader.
func (r *Reader) Estimate(ctx context.Context, t sources.Table) (rows int64, err error) {
	err = r.eachAbout(ctx, []sources.Table{t}, "TABLE_ROWS", "TABLES", "", func(_ int, row []string) {
		rows, _ = strconv.ParseInt(row[0], 10, 64) // NULL for a view
	})
	return rows, r.server.Named(err)
}

// describeAll reads the columns, indexes and foreign keys of some tables.
func (r *Reader) describeAll(ctx context.Context, tables []sources.Table) ([]sources.TableInfo, error) {
	infos := make([]sources.TableInfo, len(tables))
	for i, t := range tables {
		infos[i].Table = t
	}
	folds, err := r.server.FoldsNames(ctx)
	if err != nil {
		return nil, err
	}
	err = r.eachAbout(ctx, tables, "COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_OCTET_LENGTH", "COLUMNS", "ORDER BY ORDINAL_POSITION",
		func(i int, row []string) { addColumn(&infos[i], row) })
	if err != nil {
		return nil, err
	}
	err = r.eachAbout(ctx, tables, "SEQ_IN_INDEX, COLUMN_NAME, NON_UNIQUE", "STATISTICS", "ORDER BY INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX",
		func(i int, row []string) { addIndexed(&infos[i], row) })
	if err != nil {
		return nil, err
	}
	err = r.eachAbout(ctx, tables, "ORDINAL_POSITION, COLUMN_NAME, REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME",
		"KEY_COLUMN_USAGE", "AND REFERENCED_TABLE_NAME IS NOT NULL ORDER BY CONSTRAINT_NAME, ORDINAL_POSITION",
		func(i int, row []string) { addReferring(&infos[i], row) })
	for i := range infos {
		t := &infos[i]
		// A key over an expression has no column name.
		t.Keys = slices.DeleteFunc(t.Keys, func(key []string) bool { return slices.Contains(key, "") })
		var spelt []sources.ForeignKey
		for _, k := range t.ForeignKeys {
			for _, name := range r.watches.Spellings(k.Parent, folds) {
				k.Parent = name
				spelt = append(spelt, k)
			}
		}
		t.ForeignKeys = spelt
	}
	return infos, err
}

func addColumn(t *sources.TableInfo, row []string) {
	name := row[0]
	dataType := row[1]
	columnType := row[2]
	c := sources.Column{Name: name, Kind: ddl.KindOf(dataType), Set: dataType == "set"}
	tokens, _ := sqltext.Split(columnType, sqltext.Mode{}) // the server closes its quotes
	for _, token := range tokens {
		if token.Kind == sqltext.String {
			c.Labels = append(c.Labels, token.Text)
		}
	}
	if dataType == "binary" {
		c.Size, _ = strconv.Atoi(row[3]) // it is a number for this type
	}
	t.Columns = append(t.Columns, c)
}

// addIndexed adds a row of STATISTICS, which starts an index or continues the last.
func addIndexed(t *sources.TableInfo, row []string) {
	isFirst := row[0] == "1"
	column := row[1]
	isUnique := row[2] == "0"
	extend := func(lists [][]string) [][]string {
		if isFirst || len(lists) == 0 {
			lists = append(lists, nil)
		}
		last := len(lists) - 1
		lists[last] = append(lists[last], column)
		return lists
	}
	t.Indexes = extend(t.Indexes)
	if isUnique {
		t.Keys = extend(t.Keys)
	}
}

func addReferring(t *sources.TableInfo, row []string) {
	isFirst := row[0] == "1"
	column := row[1]
	parent := sources.Table{DB: row[2], Name: row[3]}
	refers := row[4]
	if isFirst || len(t.ForeignKeys) == 0 {
		t.ForeignKeys = append(t.ForeignKeys, sources.ForeignKey{Parent: parent})
	}
	k := &t.ForeignKeys[len(t.ForeignKeys)-1]
	k.Columns = append(k.Columns, column)
	k.Refers = append(k.Refers, refers)
}

// eachAbout visits the rows that a view of information_schema has about some tables,
// with the index of each one's table.
func (r *Reader) eachAbout(ctx context.Context, tables []sources.Table, columns, view, rest string, visit func(int, []string)) error {
	folds, err := r.server.FoldsNames(ctx)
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
		db := tables[start].DB
		args := []any{db}
		places := map[string][]int{}
		for ; start < len(tables) && tables[start].DB == db && len(args) <= tablesPerQuery; start++ {
			name := tables[start].Name
			args = append(args, name)
			places[key(db, name)] = append(places[key(db, name)], start)
		}
		rows, err := server.TextRows(ctx, r.server.DB, fmt.Sprintf("SELECT TABLE_SCHEMA, TABLE_NAME, %s FROM information_schema.%s WHERE TABLE_SCHEMA = ? AND TABLE_NAME IN (?%s) %s",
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
