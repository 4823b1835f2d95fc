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
	// journalled says that the inserts of the current event count for that, too.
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
	if s.past.journals[l.table] != nil || len(g.from[l.table]) > 0 {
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

// loggedTypes holds what the log may call each type of information_schema.
var loggedTypes = func() map[string][]byte {
	all := map[string][]byte{}
	add := func(names string, logged ...byte) {
		for name := range strings.FieldsSeq(names) {
			all[name] = logged
		}
	}
	add("tinyint", mysql.MYSQL_TYPE_TINY)
	add("smallint", mysql.MYSQL_TYPE_SHORT)
	add("mediumint", mysql.MYSQL_TYPE_INT24)
	add("int", mysql.MYSQL_TYPE_LONG)
	add("bigint", mysql.MYSQL_TYPE_LONGLONG)
	add("bit", mysql.MYSQL_TYPE_BIT)
	add("year", mysql.MYSQL_TYPE_YEAR)
	add("decimal", mysql.MYSQL_TYPE_NEWDECIMAL)
	add("float", mysql.MYSQL_TYPE_FLOAT)
	add("double", mysql.MYSQL_TYPE_DOUBLE)
	add("date", mysql.MYSQL_TYPE_DATE, mysql.MYSQL_TYPE_NEWDATE)
	add("datetime", mysql.MYSQL_TYPE_DATETIME2, mysql.MYSQL_TYPE_DATETIME)
	add("timestamp", mysql.MYSQL_TYPE_TIMESTAMP2, mysql.MYSQL_TYPE_TIMESTAMP)
	add("time", mysql.MYSQL_TYPE_TIME2, mysql.MYSQL_TYPE_TIME)
	add("char", mysql.MYSQL_TYPE_STRING)
	add("binary", mysql.MYSQL_TYPE_STRING)
	add("varchar", mysql.MYSQL_TYPE_VARCHAR)
	add("varbinary", mysql.MYSQL_TYPE_VARCHAR)
	add("tinytext text mediumtext longtext", mysql.MYSQL_TYPE_BLOB)
	add("tinyblob blob mediumblob longblob", mysql.MYSQL_TYPE_BLOB)
	add("enum", mysql.MYSQL_TYPE_ENUM)
	add("set", mysql.MYSQL_TYPE_SET)
	add("uuid", mysql.MYSQL_TYPE_STRING)
	add("inet4 inet6", mysql.MYSQL_TYPE_STRING)
	add("vector", mysql.MYSQL_TYPE_VECTOR, mysql.MYSQL_TYPE_VARCHAR)
	add("json", mysql.MYSQL_TYPE_JSON)
	add("geometry point linestring polygon multipoint multilinestring multipolygon geomcollection", mysql.MYSQL_TYPE_GEOMETRY)
	return all
}()
