// Package catalog reads the definitions of the watched tables. The log says nothing of DDL,
// so what has happened to them is found by comparing one reading with the next.
package catalog

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
	"github.com/invalidator/invalidator/sources/postgres/internal/value"
)

// The kinds of relation, as pg_class has them.
const (
	Plain       = "r"
	Partitioned = "p"
	View        = "v"
	Foreign     = "f"
)

// The kinds of generated column, as pg_attribute has them.
const (
	Stored  = "s"
	Virtual = "v"
)

// A Catalog is the watched tables at one moment. It never changes. Its JSON is a stored format, and has what Compare needs.
type Catalog struct {
	// Version 1 lacks Writes, a Column's Composition, and a Member's Owner, SentAs and Expressions.
	Version int `json:"v"`
	// Watched are the names and globs that were asked for.
	Watched     []sources.Table `json:"watched"`
	Publication Publication     `json:"publication"`
	// Tables are in order of name.
	Tables []*Table `json:"tables"`
	// Labels holds those of each enum, by their ids.
	Labels map[uint32]map[uint32]string `json:"labels,omitempty"`
	// Writes counts the changes of each member that has an Omission, as the server's statistics have them.
	Writes map[uint32]int64 `json:"writes,omitempty"`
}

// A Publication says which changes the server sends.
type Publication struct {
	Exists bool `json:"exists"`
	// Whole says that it has all four kinds of change.
	Whole bool `json:"whole"`
	// ViaRoot says that the rows of partitions come under the name of their topmost published ancestor.
	ViaRoot bool `json:"via_root,omitempty"`
	// Generated says that it has stored generated columns, which a server can send from version 18.
	Generated bool `json:"generated,omitempty"`
	// NeedsIdentity says that it has updates or deletes, which the server refuses to a table without a fit replica identity.
	NeedsIdentity bool `json:"-"`
	// Triggered says that an event trigger has its name, as one can that has outlived it.
	Triggered bool `json:"-"`
}

// A Table is one that a rule can name.
type Table struct {
	Name    sources.Table `json:"name"`
	Columns []Column      `json:"columns"`
	// Members are the table itself, and then its partitions and heirs, whose rows show in it.
	Members []Member `json:"members"`

	Keys, Indexes [][]string           `json:"-"`
	ForeignKeys   []sources.ForeignKey `json:"-"`
	// Readable says that the user may select from the table, and HasRowSecurity that row-level security would hide rows of it.
	Readable, HasRowSecurity bool `json:"-"`
}

// A Column is one of a Table.
type Column struct {
	Number int16      `json:"number"`
	Name   string     `json:"name"`
	Type   value.Type `json:"type"`
	// AlteredAtXID is the last transaction that changed its definition.
	AlteredAtXID uint32 `json:"altered"`
	// Composition is a digest of the attributes of each composite type within its own.
	Composition string `json:"composition,omitempty"`

	// Enums are all that lie within its type.
	Enums []uint32 `json:"-"`
	// Generated is Stored, Virtual or "".
	Generated string `json:"-"`
	NotNull   bool   `json:"-"`
	// Collation is set, and quoted, if under it different texts can be equal.
	Collation string `json:"-"`
	// Period says that a foreign key matches it by overlap.
	Period bool `json:"-"`
}

// A Member is one relation that holds rows of a Table.
type Member struct {
	OID  uint32        `json:"oid"`
	Name sources.Table `json:"-"`
	Kind string        `json:"kind"`
	// File changes whenever all its rows are written anew.
	File uint32 `json:"file"`
	// JoinedAtXID is the transaction that attached this member. For the table itself, it is the last that changed its name or its Owner.
	JoinedAtXID uint32 `json:"joined"`
	Owner       uint32 `json:"owner,omitempty"`
	// Expressions has, by generated column, an id that is another whenever its expression is.
	Expressions map[string]uint32 `json:"expressions,omitempty"`

	// Entry stands for the entry of the publication that covers it, and is another whenever that is made again or altered.
	Entry string `json:"entry,omitempty"`
	// Listed says that the publication names this very relation. The server then refuses to make it unlogged.
	Listed bool `json:"-"`
	// SentAs, if set, is the ancestor under whose id its rows come.
	SentAs uint32 `json:"sent_as,omitempty"`
	// Limits are those of the entry by which its rows are sent, or nil.
	Limits *Limits `json:"-"`
	// Omission, if set, is why the log lacks some of its changes.
	Omission Omission `json:"blind,omitempty"`

	// Full says that the log has the whole of each old row. Otherwise it has the columns of Identity.
	Full     bool     `json:"full,omitempty"`
	Identity []string `json:"-"`
	// PrimaryKey says that it has one that can serve as an identity, as a deferrable one cannot.
	PrimaryKey bool `json:"-"`
}

// Limits are the row filter and the column list of an entry of a publication.
type Limits struct {
	// Of is the relation that the entry names.
	Of sources.Table
	// Filters says that there is a row filter, which reads the columns FilterReads.
	Filters     bool
	FilterReads []string
	// Columns is nil if all are sent.
	Columns []string
}

// Omits reports whether a column is left out of the log. Nil Limits leave out none.
func (l *Limits) Omits(column string) bool {
	return l != nil && l.Columns != nil && !slices.Contains(l.Columns, column)
}

// An Omission says why the log lacks changes. It completes a sentence that begins with a table's name.
type Omission string

// The reasons.
const (
	Unpublished  Omission = "is not in the publication"
	Filtered     Omission = "is published with a row filter"
	PartlyLogged Omission = "is in a publication that leaves out some kinds of change"
	Unlogged     Omission = "is unlogged"
	Materialized Omission = "is a materialized view"
	Distributed  Omission = "is managed by Citus"
)

// Root returns the member that is the table itself.
func (t *Table) Root() Member { return t.Members[0] }

// Leaves returns the members that have rows of their own.
func (t *Table) Leaves() []Member {
	return slices.DeleteFunc(slices.Clone(t.Members), func(m Member) bool { return m.Kind != Plain })
}

// Column finds one by its name, or by a path into it.
func (t *Table) Column(field string) (Column, bool) {
	if i := sqlvalue.FindField(field, len(t.Columns), func(i int) string { return t.Columns[i].Name }).Column; i >= 0 {
		return t.Columns[i], true
	}
	return Column{}, false
}

// Table returns nil if there is none of that name.
func (c *Catalog) Table(name sources.Table) *Table {
	if i, found := slices.BinarySearchFunc(c.Tables, name, func(t *Table, name sources.Table) int { return t.Name.Compare(name) }); found {
		return c.Tables[i]
	}
	return nil
}

// BypassRemedy is that for row-level security.
const BypassRemedy = "row-level security hides rows from the worker's role; give that role BYPASSRLS, with ALTER ROLE"

// Describe returns a table as rules know it.
func (c *Catalog) Describe(t *Table) sources.TableInfo {
	info := sources.TableInfo{Table: t.Name, Columns: []sources.Column{}, Keys: t.Keys, Indexes: t.Indexes, ForeignKeys: t.ForeignKeys}
	for _, column := range t.Columns {
		labels := slices.Sorted(maps.Values(c.Labels[column.Type.Base]))
		info.Columns = append(info.Columns, column.Type.Describe(column.Name, labels))
	}
	if t.HasRowSecurity {
		info.Unreadable = BypassRemedy
	}
	return info
}

// DescribeChanged describes the tables that are not as an older Catalog has them. It returns none if that is nil.
func (c *Catalog) DescribeChanged(older *Catalog) (changed []sources.TableInfo) {
	if older == nil {
		return nil
	}
	relabelled := !reflect.DeepEqual(older.Labels, c.Labels)
	for _, t := range c.Tables {
		if relabelled || !reflect.DeepEqual(t, older.Table(t.Name)) {
			changed = append(changed, c.Describe(t))
		}
	}
	return changed
}

// Quote returns the name of a table for use in SQL.
func Quote(t sources.Table) string { return pgx.Identifier{t.DB, t.Name}.Sanitize() }

const version = 2

// Encode returns the stored form of c, which is JSON in gzip.
func (c *Catalog) Encode() []byte {
	var stored bytes.Buffer
	w := gzip.NewWriter(&stored)
	_ = json.NewEncoder(w).Encode(c) // nothing can fail on a buffer
	_ = w.Close()
	return stored.Bytes()
}

// Decode returns nil if a stored form cannot be read.
func Decode(stored []byte) *Catalog {
	r, err := gzip.NewReader(bytes.NewReader(stored))
	if err != nil {
		return nil
	}
	var c Catalog
	if json.NewDecoder(r).Decode(&c) != nil || c.Version < 1 || c.Version > version {
		return nil
	}
	if slices.ContainsFunc(c.Tables, func(t *Table) bool { return t == nil || len(t.Members) == 0 }) {
		return nil
	}
	return &c
}
