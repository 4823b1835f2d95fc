package ddl

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// A declaration is a column as CREATE or ALTER gives it.
type declaration struct {
	Column
	primary, versioned, null bool
	keys                     []ForeignKey
	// first and after say where it goes.
	first bool
	after string
}

var synonyms = map[string]string{
	"bool": "tinyint", "boolean": "tinyint", "int1": "tinyint", "int2": "smallint", "int3": "mediumint", "middleint": "mediumint",
	"integer": "int", "int4": "int", "int8": "bigint", "serial": "bigint", "dec": "decimal", "numeric": "decimal", "fixed": "decimal",
	"float4": "float", "float8": "double", "real": "double", "character": "char", "nchar": "char", "nvarchar": "varchar",
	"varcharacter": "varchar", "long": "mediumtext", "geometrycollection": "geomcollection",
}

// asBytes gives the type that text in the binary character set has.
var asBytes = map[string]string{
	"char": "binary", "varchar": "varbinary", "tinytext": "tinyblob", "text": "blob", "mediumtext": "mediumblob", "longtext": "longblob",
}

// column reads a column of table t.
func (r *cursor) column(t sources.Table) (d declaration, ok bool) {
	d.Name, ok = r.name()
	if !ok || len(r.rest) == 0 {
		return d, false
	}
	r.dataType(&d.Column)
	for len(r.rest) > 0 {
		r.attribute(t, &d)
	}
	if r.ImplicitTimestamps && d.Type == "timestamp" && !d.null {
		d.NotNull = true
	}
	d.normalize()
	return d, true
}

// dataType reads a type with its sizes or labels, and gives it the name that information_schema has for it.
func (r *cursor) dataType(c *Column) {
	if r.take("NATIONAL") || r.at("NCHAR", "NVARCHAR") {
		c.Charset = "utf8mb3"
	}
	word := r.next()
	if r.take(".") { // one of MariaDB's schemas of types
		word = r.next()
	}
	c.Type = cmp.Or(synonyms[word], word)
	switch {
	case word == "serial":
		c.Unsigned = true
		c.NotNull = true
		c.AutoIncrement = true
	case word == "json" && r.MariaDB:
		c.Type = "longtext"
		c.Charset = "utf8mb4"
	case word == "long" && r.take("VARBINARY"):
		c.Type = "mediumblob"
	case c.Type == "char" && r.take("VARYING", "VARCHAR"):
		c.Type = "varchar"
	}
	r.take("PRECISION")
	args, _ := r.group()
	for _, arg := range args.list() {
		if len(arg.rest) != 1 || (c.HasLabels() && arg.rest[0].Kind != sqltext.String) {
			c.Args = nil // as for labels in hexadecimal, which then count as not known
			return
		}
		c.Args = append(c.Args, strings.TrimRight(arg.rest[0].Text, " "))
	}
}

// attribute reads one attribute of a column, and skips one that does not matter.
func (r *cursor) attribute(t sources.Table, d *declaration) {
	switch {
	case r.take("UNSIGNED"):
		d.Unsigned = true
	case r.take("ZEROFILL"):
		d.Unsigned = true
		d.Zerofill = true
	case r.phrase("NOT", "NULL"):
		d.NotNull = true
	case r.take("NULL"):
		d.null = true
	case r.take("AUTO_INCREMENT"), r.phrase("SERIAL", "DEFAULT", "VALUE"):
		d.NotNull = true
		d.AutoIncrement = true
	case r.phrase("UNIQUE", "KEY"):
	case r.take("KEY"):
		d.primary = true
	case r.take("ASCII"):
		d.Charset = "latin1"
	case r.take("UNICODE"):
		d.Charset = "ucs2"
	case r.take("BYTE"):
		d.Charset = "binary"
	case r.charset(&d.Charset):
	case r.phrase("AS", "ROW"):
		d.Generated = "row " + r.next()
	case r.take("AS"):
		d.Generated = r.expression()
	case r.phrase("WITH", "SYSTEM"):
		d.versioned = true
	case r.take("REFERENCES"):
		k := r.references(t, ForeignKey{Columns: []string{d.Name}})
		if r.InlineKeys {
			d.keys = []ForeignKey{k}
		}
	case r.take("FIRST"):
		d.first = true
	case r.take("AFTER"):
		d.after, _ = r.name()
	default:
		r.skip()
	}
}

// charset reads a character set, or a collation, whose name begins with one.
func (r *cursor) charset(into *string) bool {
	if !r.take("CHARSET", "COLLATE") && !r.phrase("CHARACTER", "SET") && !r.phrase("CHAR", "SET") {
		return false
	}
	r.take("=")
	switch name, _, _ := strings.Cut(r.next(), "_"); name {
	case "uca1400": // MariaDB's collations for any set
	case "utf8":
		*into = "utf8mb3"
	default:
		*into = name
	}
	return true
}

// expression reads one in parentheses, in a form that ignores case and spacing.
func (r *cursor) expression() string {
	inner, _ := r.group()
	for { // the server prints more parentheses than it was given
		outer := inner
		within, ok := outer.group()
		if !ok || len(outer.rest) > 0 {
			break
		}
		inner = within
	}
	words := []string{"="}
	for _, t := range inner.rest {
		if t.Kind == sqltext.String {
			words = append(words, strconv.Quote(t.Text))
		} else {
			words = append(words, strings.ToLower(t.Text))
		}
	}
	return strings.Join(words, " ")
}

// references reads the rest of a foreign key of t.
func (r *cursor) references(t sources.Table, k ForeignKey) ForeignKey {
	parent, _ := r.table(t.DB)
	k.Parent = Name(parent)
	k.Refers = r.names()
	for r.at("MATCH", "ON") {
		switch {
		case r.phrase("ON", "DELETE"):
			k.OnDelete = r.action()
		case r.phrase("ON", "UPDATE"):
			k.OnUpdate = r.action()
		default:
			r.next()
			r.next()
		}
	}
	return k
}

func (r *cursor) action() Action {
	switch {
	case r.take("CASCADE"):
		return Cascade
	case r.phrase("SET", "NULL"):
		return SetNull
	}
	r.take("NO", "SET")
	r.next()
	return ""
}

// normalize gives the sizes of a type one spelling.
func (c *Column) normalize() {
	switch {
	case integerBits[c.Type] > 0 && !c.Zerofill, c.Type == "year":
		c.Args = nil
	case c.Type == "decimal":
		defaults := []string{"10", "0"}
		c.Args = append(c.Args, defaults[min(len(c.Args), 2):]...)
	case c.Type == "float" && len(c.Args) == 1:
		if c.Size() > 24 {
			c.Type = "double"
		}
		c.Args = nil
	case c.Args == nil && slices.Contains([]string{"char", "binary", "bit"}, c.Type):
		c.Args = []string{"1"}
	case c.Size() == 0 && slices.Contains([]string{"time", "datetime", "timestamp"}, c.Type):
		c.Args = nil
	}
}

// inherit gives a column the character set of its table, unless it has its own.
func (c *Column) inherit(charset string) {
	c.Charset = cmp.Or(c.Charset, charset)
	if c.Charset == "binary" {
		c.Type = cmp.Or(asBytes[c.Type], c.Type)
	}
	if !c.IsText() {
		c.Charset = ""
	}
}

// Size returns the length, precision or digits of fraction that was declared, or 0.
func (c Column) Size() int {
	if len(c.Args) == 0 {
		return 0
	}
	n, _ := strconv.Atoi(c.Args[0]) // a label is no size
	return n
}
