package binlog

import (
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/invalidator/invalidator/sources"
)

// A layout is how to read the rows that follow one table map.
type layout struct {
	table   sources.Table
	watched bool
	// changed says that updates must list the columns that they altered.
	changed bool
	columns []column
	fields  []field
	// unfit says why the rows cannot be read.
	unfit string
	// namedAt is where the catalogue gave the names, if the map had none.
	namedAt *point

	// onDelete lists the watched tables that a delete cascades into, and
	// onUpdate those that a change to each column does.
	onDelete []sources.Table
	onUpdate map[int][]sources.Table

	before, after []cell // reused for each row
}

// A field is a watched column, or a path into one.
type field struct {
	column int // -1 if the table lacks it
	name   string
	path   []string
}

func (s *session) layout(m *replication.TableMapEvent) (*layout, error) {
	if l, ok := s.layouts[m.TableID]; ok {
		return l, nil
	}
	// A server that reopens its tables often gives them new ids each time.
	if len(s.layouts) >= 10_000 {
		clear(s.layouts)
	}
	l, err := s.newLayout(m)
	if err == nil {
		s.layouts[m.TableID] = l
	}
	return l, err
}

func (s *session) newLayout(m *replication.TableMapEvent) (*layout, error) {
	l := &layout{table: sources.Table{DB: string(m.Schema), Name: string(m.Table)}}
	watch, watched := s.opts.Watches.For(l.table)
	l.watched, l.changed = watched, watch.Changed

	keys, err := s.catalog.currentCascades(s.ctx)
	if err != nil {
		return nil, err
	}
	onlyWatched := func(tables []sources.Table) []sources.Table {
		return slices.DeleteFunc(tables, func(t sources.Table) bool { return !s.opts.Watches.Cover(t) })
	}
	downstream := onlyWatched(keys.downstream(l.table))
	if !watched && len(downstream) == 0 {
		return l, nil
	}
	if err := s.describe(l, m); err != nil {
		return nil, err
	}

	l.onDelete = onlyWatched(keys.reach(l.table, ""))
	l.onUpdate = map[int][]sources.Table{}
	for i, c := range l.columns {
		reached := downstream // any column might be the key
		if l.unfit == "" {
			reached = onlyWatched(keys.reach(l.table, c.name))
		}
		if len(reached) > 0 {
			l.onUpdate[i] = reached
		}
	}
	for _, name := range watch.Fields {
		l.fields = append(l.fields, findField(name, len(l.columns), func(i int) string { return l.columns[i].name }))
	}
	l.before, l.after = make([]cell, len(l.columns)), make([]cell, len(l.columns))
	return l, nil
}

// findField finds a column, or a path into one, among n names. Case is ignored.
func findField(name string, n int, nameOf func(int) string) field {
	path := strings.Split(name, ".")
	for _, f := range []field{{name: name}, {name: path[0], path: path[1:]}} {
		for i := range n {
			if strings.EqualFold(nameOf(i), f.name) {
				f.column = i
				return f
			}
		}
	}
	return field{column: -1, name: path[0]}
}

// describe fills l.columns from the table map and, where that has no names,
// from the catalogue.
func (s *session) describe(l *layout, m *replication.TableMapEvent) error {
	l.columns = make([]column, len(m.ColumnType))
	for i := range l.columns {
		var known bool
		l.columns[i], known = newColumn(m.ColumnType[i], m.ColumnMeta[i])
		if !known {
			l.unfit = fmt.Sprintf("column %d has type %d, which is not known", i+1, m.ColumnType[i])
			return nil
		}
	}
	if len(m.ColumnName) == len(l.columns) {
		return s.nameFromMap(l, m)
	}
	d, err := s.catalog.definition(s.ctx, l.table)
	if err != nil {
		return err
	}
	switch {
	case d.missing != "":
		l.unfit = "the log has no column names and " + d.missing + "; " + adviceMetadata
	case !slices.EqualFunc(l.columns, d.columns, fits):
		l.unfit = "the logged columns are not those that the table has now; " + adviceMetadata
	default:
		l.namedAt = &d.at
		for i, declared := range d.columns {
			s.nameFromCatalog(&l.columns[i], declared)
		}
	}
	return nil
}

func (s *session) nameFromMap(l *layout, m *replication.TableMapEvent) error {
	unsigned := m.UnsignedMap()
	collations := m.CollationMap()
	labelCollations := m.EnumSetCollationMap()
	enums := m.EnumStrValueMap()
	sets := m.SetStrValueMap()
	for i := range l.columns {
		c := &l.columns[i]
		c.name = string(m.ColumnName[i])
		c.unsigned = unsigned[i]
		c.charset = s.catalog.charsets.byCollation(max(collations[i], labelCollations[i]))
		for _, stored := range slices.Concat(enums[i], sets[i]) {
			label, err := c.charset.decode(s.ctx, nil, []byte(stored))
			if err != nil {
				return err
			}
			c.labels = append(c.labels, string(label))
		}
	}
	return nil
}

func (s *session) nameFromCatalog(c *column, d declared) {
	c.name = d.name
	c.charset = s.catalog.charsets.names[d.charset]
	if d.charset == "" {
		c.charset = s.catalog.charsets.names["binary"]
	}
	if c.typ == mysql.MYSQL_TYPE_ENUM || c.typ == mysql.MYSQL_TYPE_SET {
		c.labels = d.labels()
		// The catalogue prints ? for a character of four bytes.
		c.doubtfulLabels = slices.Contains([]string{"utf8mb4", "utf16", "utf16le", "utf32", "gb18030"}, d.charset)
	} else {
		c.unsigned = strings.Contains(d.columnType, "unsigned")
	}
}

// fits reports whether a logged column can be the declared one.
func fits(c column, d declared) bool {
	t, known := dataTypes[d.dataType]
	return !known || slices.Contains(t.logged, c.typ)
}

type dataType struct {
	kind   sources.Kind
	logged []byte
}

// dataTypes holds the types of information_schema and of result sets.
var dataTypes = func() map[string]dataType {
	all := map[string]dataType{}
	add := func(names string, kind sources.Kind, logged ...byte) {
		for name := range strings.FieldsSeq(names) {
			all[name] = dataType{kind, logged}
		}
	}
	add("tinyint", sources.Integer, mysql.MYSQL_TYPE_TINY)
	add("smallint", sources.Integer, mysql.MYSQL_TYPE_SHORT)
	add("mediumint", sources.Integer, mysql.MYSQL_TYPE_INT24)
	add("int", sources.Integer, mysql.MYSQL_TYPE_LONG)
	add("bigint", sources.Integer, mysql.MYSQL_TYPE_LONGLONG)
	add("bit", sources.Integer, mysql.MYSQL_TYPE_BIT)
	add("year", sources.Integer, mysql.MYSQL_TYPE_YEAR)
	add("decimal", sources.Decimal, mysql.MYSQL_TYPE_NEWDECIMAL)
	add("float", sources.Float, mysql.MYSQL_TYPE_FLOAT)
	add("double", sources.Float, mysql.MYSQL_TYPE_DOUBLE)
	add("date", sources.Date, mysql.MYSQL_TYPE_DATE, mysql.MYSQL_TYPE_NEWDATE)
	add("datetime", sources.Date, mysql.MYSQL_TYPE_DATETIME2, mysql.MYSQL_TYPE_DATETIME)
	add("timestamp", sources.Instant, mysql.MYSQL_TYPE_TIMESTAMP2, mysql.MYSQL_TYPE_TIMESTAMP)
	add("time", sources.Duration, mysql.MYSQL_TYPE_TIME2, mysql.MYSQL_TYPE_TIME)
	add("char", sources.Text, mysql.MYSQL_TYPE_STRING)
	add("binary", sources.Binary, mysql.MYSQL_TYPE_STRING)
	add("varchar", sources.Text, mysql.MYSQL_TYPE_VARCHAR)
	add("varbinary", sources.Binary, mysql.MYSQL_TYPE_VARCHAR)
	add("tinytext text mediumtext longtext", sources.Text, mysql.MYSQL_TYPE_BLOB)
	add("tinyblob blob mediumblob longblob", sources.Binary, mysql.MYSQL_TYPE_BLOB)
	add("enum", sources.Text, mysql.MYSQL_TYPE_ENUM)
	add("set", sources.Text, mysql.MYSQL_TYPE_SET)
	add("json", sources.List, mysql.MYSQL_TYPE_JSON)
	add("geometry point linestring polygon multipoint multilinestring multipolygon geomcollection", sources.Document, mysql.MYSQL_TYPE_GEOMETRY)
	return all
}()
