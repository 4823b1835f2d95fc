package binlog

import (
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/invalidator/invalidator/sources"
)

// A layout is how to read the rows that follow one table map.
type layout struct {
	table   sources.Table
	columns []column
	// views are the names under which the table is watched. Most have one, or none.
	views []view
	// changed says that updates must list the columns that they altered.
	changed bool
	// unfit says why the rows cannot be read.
	unfit string
	// doubt, if set, is the sighting that will tell whether the columns are rightly named.
	doubt *sighting
	// rowEnd is the column that ends a version in a system-versioned table, or -1.
	rowEnd int

	// linked is what cascades need of the rows, if they take part in any.
	linked      []field
	linkedNames []string
	// journalled says that inserts count for that, too.
	journalled bool

	before, after []cell // reused for each row
}

type view struct {
	table  sources.Table
	fields []field
	linked []string
}

// A field is a watched column, or a path into one.
type field struct {
	column int // -1 if the table lacks it
	name   string
	path   []string
}

func (s *session) layout(m *replication.TableMapEvent) (*layout, error) {
	s.currentGraph() // which drops those that it outdates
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
	l := &layout{table: s.server.fold(sources.Table{DB: string(m.Schema), Name: string(m.Table)}), rowEnd: -1}
	if g := s.currentGraph(); len(g.names(l.table)) == 0 && len(g.columns(l.table)) == 0 {
		return l, nil
	}
	if err := s.describe(l, m); err != nil {
		return nil, err
	}
	find := func(names []string) (fields []field) {
		for _, name := range names {
			fields = append(fields, findField(name, len(l.columns), func(i int) string { return l.columns[i].name }))
		}
		return fields
	}
	g := s.currentGraph()
	for _, w := range g.watches(l.table) {
		l.views, l.changed = append(l.views, view{w.Table, find(w.Fields), w.linked}), l.changed || w.Changed
	}
	l.journalled = s.past.journals[l.table] != nil
	if l.journalled || len(g.from[l.table]) > 0 {
		l.linkedNames = g.columns(l.table)
		l.linked = find(l.linkedNames)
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
	add("uuid", sources.UUID, mysql.MYSQL_TYPE_STRING)
	add("inet4 inet6", sources.Text, mysql.MYSQL_TYPE_STRING)
	add("vector", sources.Document, mysql.MYSQL_TYPE_VECTOR, mysql.MYSQL_TYPE_VARCHAR)
	add("json", sources.List, mysql.MYSQL_TYPE_JSON)
	add("geometry point linestring polygon multipoint multilinestring multipolygon geomcollection", sources.Document, mysql.MYSQL_TYPE_GEOMETRY)
	return all
}()
