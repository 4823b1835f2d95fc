// Package ddl follows the definitions of tables through the statements of a binary
// log, and judges what each does to stored values. It asks no server.
package ddl

import (
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// A Schema holds the tables that exist at one place in a log. The definition of one
// is nil if it is not known.
type Schema map[sources.Table]*Table

// A Table is a definition. It is replaced, never changed, and is stored as JSON.
type Table struct {
	Columns []Column `json:"columns"`
	Primary []string `json:"primary,omitempty"`
	// Keys are its foreign keys.
	Keys []ForeignKey `json:"keys,omitempty"`
	// Charset and Engine are empty where a default applied.
	Charset string `json:"charset,omitempty"`
	Engine  string `json:"engine,omitempty"`
	// Versioned says that MariaDB keeps the rows' history in the table.
	Versioned bool `json:"versioned,omitempty"`
	// Union lists the tables under a MERGE table.
	Union []Name `json:"union,omitempty"`
	// Birth is known only from the catalogue: the server, and after a comma when it made the table.
	Birth string `json:"birth,omitempty"`
	// Copy is known only from the log.
	Copy *Copy `json:"copy,omitempty"`
}

// A Name is the stored form of a sources.Table.
type Name struct {
	DB   string `json:"db"`
	Name string `json:"name"`
}

// A Column is what decides a column's values and how they are logged.
type Column struct {
	Name string `json:"name"`
	// Type is as in information_schema, and Args are its sizes or labels.
	Type    string   `json:"type"`
	Args    []string `json:"args,omitempty"`
	Charset string   `json:"charset,omitempty"`
	// Generated is the expression that gives the values, if any.
	Generated string `json:"generated,omitempty"`

	Unsigned      bool `json:"unsigned,omitempty"`
	Zerofill      bool `json:"zerofill,omitempty"`
	NotNull       bool `json:"not_null,omitempty"`
	AutoIncrement bool `json:"auto_increment,omitempty"`
}

// RowEnd is the Generated of the column that says until when a version was current.
const RowEnd = "row end"

// An Action is what a foreign key does to children. The zero Action is nothing.
type Action string

// The actions that change rows.
const (
	Cascade Action = "cascade"
	SetNull Action = "set null"
)

// A ForeignKey refers from rows of its table to those of Parent.
type ForeignKey struct {
	// Name is empty where the server chose it.
	Name     string   `json:"name,omitempty"`
	Columns  []string `json:"columns"`
	Parent   Name     `json:"parent"`
	Refers   []string `json:"refers"`
	OnDelete Action   `json:"on_delete,omitempty"`
	OnUpdate Action   `json:"on_update,omitempty"`
}

// Acts reports whether a change to a parent can change its children.
func (k ForeignKey) Acts() bool { return k.OnDelete != "" || k.OnUpdate != "" }

// Like reports whether two keys do the same, whatever their names.
func (k ForeignKey) Like(o ForeignKey) bool {
	return k.Parent == o.Parent && k.OnDelete == o.OnDelete && k.OnUpdate == o.OnUpdate &&
		slices.EqualFunc(k.Columns, o.Columns, strings.EqualFold) && slices.EqualFunc(k.Refers, o.Refers, strings.EqualFold)
}

// Column finds a column by name. A nil Table has none.
func (t *Table) Column(name string) (Column, bool) {
	if t != nil {
		if i := t.index(name); i >= 0 {
			return t.Columns[i], true
		}
	}
	return Column{}, false
}

func (t *Table) index(name string) int {
	return slices.IndexFunc(t.Columns, func(c Column) bool { return strings.EqualFold(c.Name, name) })
}

// ReadsAs reports whether rows of a table that is in truth actual are read rightly as t.
func (t *Table) ReadsAs(actual *Table) bool {
	return len(t.Columns) <= len(actual.Columns) && slices.EqualFunc(t.Columns, actual.Columns[:len(t.Columns)], Column.readsAs)
}

func (c Column) readsAs(actual Column) bool {
	sameText := c.Charset == "" || c.Charset == actual.Charset
	sameLabels := !c.HasLabels() || isPrefix(c.Args, actual.Args)
	return strings.EqualFold(c.Name, actual.Name) && c.Unsigned == actual.Unsigned && sameText && sameLabels
}

// HasLabels reports whether c is an ENUM or a SET.
func (c Column) HasLabels() bool { return c.Type == "enum" || c.Type == "set" }

// IsText reports whether c has a character set.
func (c Column) IsText() bool {
	return c.HasLabels() || c.Type == "char" || c.Type == "varchar" || strings.HasSuffix(c.Type, "text")
}

// DependsOn reports whether a column may be generated from one of columns, also by way of another.
func (t *Table) DependsOn(name string, columns []string) bool {
	c, _ := t.Column(name)
	return c.Generated != "" && slices.ContainsFunc(t.Columns, func(other Column) bool {
		named := strings.Contains(c.Generated+" ", " "+strings.ToLower(other.Name)+" ")
		return named && (Has(columns, other.Name) || other.Generated != "")
	})
}

// clone returns a copy whose lists may be changed.
func (t *Table) clone() *Table {
	c := *t
	c.Columns = slices.Clone(t.Columns)
	c.Primary = slices.Clone(t.Primary)
	c.Keys = slices.Clone(t.Keys)
	return &c
}

// complete applies what the table says of its columns and keys.
func (t *Table) complete() {
	for i := range t.Columns {
		t.Columns[i].inherit(t.Charset)
		t.Columns[i].NotNull = t.Columns[i].NotNull || Has(t.Primary, t.Columns[i].Name)
	}
	if !t.innoDB() { // others accept foreign keys, and ignore them
		t.Keys = nil
	}
}

func (t *Table) innoDB() bool { return t.Engine == "" || t.Engine == "innodb" }

// repoint changes the foreign keys that refer to parent.
func (s Schema) repoint(parent sources.Table, change func(*ForeignKey)) {
	refers := func(k ForeignKey) bool { return k.Parent == Name(parent) }
	for name, t := range s {
		if t == nil || !slices.ContainsFunc(t.Keys, refers) {
			continue
		}
		s[name] = t.clone()
		for i, k := range t.Keys {
			if refers(k) {
				change(&s[name].Keys[i])
			}
		}
	}
}

// Has reports whether columns holds name, in any case.
func Has(columns []string, name string) bool {
	return slices.ContainsFunc(columns, func(c string) bool { return strings.EqualFold(c, name) })
}

func isPrefix(a, b []string) bool { return len(a) <= len(b) && slices.Equal(a, b[:len(a)]) }
