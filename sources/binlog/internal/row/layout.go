package row

import (
	"bytes"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

// A Layout is how to read the rows that follow one table map.
type Layout struct {
	// Unfit says why the rows cannot be read.
	Unfit string
	// Doubtful says that the columns are rightly named only if no DDL comes before Definitions.Later holds.
	Doubtful bool
	// Contradicts says that Definitions.Sure is not that of the logged table.
	Contradicts bool

	columns []column
	// rowEnd is the column that ends a version in a system-versioned table, or -1.
	rowEnd        int
	before, after Image // reused for each row
}

// An Image is the cells of a row, before or after a change.
type Image []cell

// A Row is one change, which is valid until the next is cut. It has neither image if no ordinary query sees it.
type Row struct {
	Before, After Image
	// Changed lists the columns that an update altered, if that was asked for.
	Changed []string
}

// Fields finds columns, or paths into them.
func (l *Layout) Fields(names []string) (fields []sqlvalue.Field) {
	for _, name := range names {
		fields = append(fields, sqlvalue.FindField(name, len(l.columns), func(i int) string { return l.columns[i].name }))
	}
	return fields
}

// Touches reports whether an update changed any of some fields.
func (l *Layout) Touches(r *Row, fields []sqlvalue.Field) bool {
	return slices.ContainsFunc(fields, func(f sqlvalue.Field) bool {
		return f.Column >= 0 && slices.Contains(r.Changed, l.columns[f.Column].name)
	})
}

// An Event is what is needed of a rows event to cut its body.
type Event struct {
	*replication.RowsEvent
	Op replication.EnumRowsEventType
	// Partial says that JSON columns may hold edits.
	Partial bool
}

// Cut splits the first row off the body of an event, into r. Compare asks for Row.Changed.
func (l *Layout) Cut(r *Row, e Event, body []byte, compare bool) (rest []byte, err error) {
	*r = Row{}
	rest, err = cut(l.before, l.columns, e.ColumnBitmap1, body, false)
	if err == nil && e.Op == replication.EnumRowsEventTypeUpdate {
		rest, err = cut(l.after, l.columns, e.ColumnBitmap2, rest, e.Partial)
	}
	switch {
	case err != nil, len(rest) == len(body):
		return nil, errShortRow
	case l.isHistory(l.before):
	case e.Op == replication.EnumRowsEventTypeInsert:
		r.After = l.before
	case e.Op == replication.EnumRowsEventTypeDelete, l.isHistory(l.after):
		r.Before = l.before
	default:
		*r = Row{l.before, l.after, l.complete(compare)}
	}
	return rest, nil
}

// complete fills in what the after image of an update leaves out, and returns the changed columns if they are wanted.
func (l *Layout) complete(compare bool) (changed []string) {
	if compare {
		changed = []string{}
	}
	for i, after := range l.after {
		before := l.before[i]
		switch {
		case after.state == absent, after.state == patched && len(after.data) == 0:
			l.after[i] = before
		case compare && (after.state != before.state || !bytes.Equal(after.data, before.data)):
			changed = append(changed, l.columns[i].name)
		}
	}
	return changed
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
