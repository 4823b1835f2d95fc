package row

import (
	"context"
	"fmt"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// Definitions are what is known of a table at a place in the log. Either may be nil.
type Definitions struct {
	// Sure is the one that holds there, and Later one that the catalogue gave for a place still ahead.
	Sure, Later *ddl.Table
}

// NeedsDefinition reports whether a table map alone does not tell how to read its rows.
func (d *Decoder) NeedsDefinition(m *replication.TableMapEvent) bool {
	return d.MariaDB || len(m.ColumnName) != len(m.ColumnType)
}

// Describe makes a Layout from a table map and, for what that lacks, from the definitions.
func (d *Decoder) Describe(ctx context.Context, m *replication.TableMapEvent, defs Definitions) (*Layout, error) {
	n := len(m.ColumnType)
	l := &Layout{columns: make([]column, n), rowEnd: -1, before: make(Image, n), after: make(Image, n)}
	plain, compressed := withPlainTypes(m)
	for i := range l.columns {
		var known bool
		l.columns[i], known = newColumn(plain.ColumnType[i], plain.ColumnMeta[i])
		if !known {
			l.Unfit = fmt.Sprintf("column %d has type %d, which is not known", i+1, m.ColumnType[i])
			return l, nil
		}
		l.columns[i].compressed = compressed != nil && compressed[i]
	}
	named := len(m.ColumnName) == n
	if err := d.takeFromMap(ctx, l, plain, named); err != nil {
		return nil, err
	}
	if !named {
		d.takeFromDefinitions(l, defs)
	}
	if l.Contradicts {
		defs.Sure = nil
	}
	if l.Unfit == "" && d.MariaDB {
		l.refineForMariaDB(defs)
	}
	return l, nil
}

// takeFromMap gives the columns what a table map says of their signs, character sets and labels and, if named is set, their names.
func (d *Decoder) takeFromMap(ctx context.Context, l *Layout, m *replication.TableMapEvent, named bool) error {
	// The library does not know that the list of collations has a place for a VECTOR.
	counted := *m
	counted.ColumnType = slices.Clone(m.ColumnType)
	for i, typ := range counted.ColumnType {
		if typ == mysql.MYSQL_TYPE_VECTOR {
			counted.ColumnType[i] = mysql.MYSQL_TYPE_BLOB
		}
	}
	unsigned := m.UnsignedMap()
	collations := counted.CollationMap()
	labelCollations := m.EnumSetCollationMap()
	enums := m.EnumStrValueMap()
	sets := m.SetStrValueMap()
	for i := range l.columns {
		c := &l.columns[i]
		if named {
			c.name = string(m.ColumnName[i])
		}
		c.unsigned = unsigned[i]
		c.charset = d.Charsets.byCollation(max(collations[i], labelCollations[i]))
		for _, stored := range slices.Concat(enums[i], sets[i]) {
			label, err := c.charset.decode(ctx, nil, []byte(stored))
			if err != nil {
				return err
			}
			c.labels = append(c.labels, string(label))
		}
	}
	return nil
}

// takeFromDefinitions names the columns. The table map overrules a definition that does not fit it.
func (d *Decoder) takeFromDefinitions(l *Layout, defs Definitions) {
	def := defs.Sure
	later := defs.Later
	if !d.fits(l, def) || (d.fits(l, later) && lacksCharsets(l, def)) {
		l.Contradicts = def != nil
		def = later
	}
	switch {
	case def == nil:
		l.Unfit = "the log has no column names, and the table is gone or may not be read; " + server.AdviceMetadata
		return
	case !d.fits(l, def):
		l.Unfit = "the logged columns are not those that the table has now; " + server.AdviceMetadata
		return
	case def == later, later != nil && !def.ReadsAs(later):
		l.Doubtful = true
	}
	for i, declared := range def.Columns {
		c := &l.columns[i]
		c.name = declared.Name
		c.unsigned = declared.Unsigned
		switch {
		case declared.HasLabels():
			c.labels = declared.Args
			// The catalogue prints ? for a character of four bytes.
			c.doubtfulLabels = slices.Contains([]string{"", "utf8mb4", "utf16", "utf16le", "utf32", "gb18030"}, declared.Charset)
		case c.charset != nil:
		case declared.IsText():
			c.charset = d.Charsets.named(declared.Charset)
		default:
			c.charset = d.Charsets.named("binary")
		}
	}
}

// lacksCharsets reports whether some text has a default that neither def nor the map names.
func lacksCharsets(l *Layout, def *ddl.Table) bool {
	for i, d := range def.Columns {
		if d.IsText() && !d.HasLabels() && d.Charset == "" && l.columns[i].charset == nil {
			return true
		}
	}
	return false
}

// fits reports whether the logged columns can be those of def.
func (d *Decoder) fits(l *Layout, def *ddl.Table) bool {
	if def == nil || len(l.columns) < len(def.Columns) {
		return false
	}
	hidden := l.columns[len(def.Columns):]
	if d.MariaDB {
		hidden = withoutHidden(hidden, def)
	}
	return len(hidden) == 0 && slices.EqualFunc(l.columns[:len(def.Columns)], def.Columns, func(c column, d ddl.Column) bool {
		logged, known := loggedTypes[d.Type]
		return !known || slices.Contains(logged, c.typ)
	})
}
