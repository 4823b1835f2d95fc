// Package row turns the rows of the log into changes.
package row

import (
	"bytes"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
	"github.com/invalidator/invalidator/sources/postgres/internal/link"
	"github.com/invalidator/invalidator/sources/postgres/internal/value"
)

// A Layout reads the rows of one relation as those of one watched table.
type Layout struct {
	Table sources.Table
	// fields are the watched ones, and then those that linked names.
	fields  []field
	linked  []string
	columns []*pglogrepl.RelationMessageColumn
	// keyed says of each column that the log has its old value whenever that changes.
	keyed []bool
	// falseNulls says that an old row which claims to be whole may have NULL for what it lacks.
	falseNulls bool
	// compares says that Change.Changed is wanted. Unlogged are the generated columns, which any update may change.
	compares bool
	unlogged []string

	zone *time.Location
	// These stand for a value that the log lacks, and say why.
	noOldValue, noNewValue sources.Value
}

type field struct {
	sqlvalue.Field
	of value.Type
}

func (l *Layout) find(name string) sqlvalue.Field {
	return sqlvalue.FindField(name, len(l.columns), func(i int) string { return l.columns[i].Name })
}

// adapt takes from the catalogue what the log does not say.
func (l *Layout) adapt(t *catalog.Table, oid uint32) {
	for _, c := range t.Columns {
		if c.Generated != "" && l.find(c.Name).Column < 0 {
			l.unlogged = append(l.unlogged, c.Name)
		}
	}
	// Rows that come under the id of an ancestor have its identity, and were logged by that of their partitions.
	for _, m := range t.Leaves() {
		if m.SentAs != oid {
			continue
		}
		l.falseNulls = l.falseNulls || !m.Full
		for i, c := range l.columns {
			l.keyed[i] = l.keyed[i] && (m.Full || slices.Contains(m.Identity, c.Name))
		}
	}
}

// linkedColumns returns the primary key of t, and the columns that foreign keys between watched tables use.
func linkedColumns(c *catalog.Catalog, t *catalog.Table) (columns []string) {
	if len(t.Keys) > 0 {
		columns = append(columns, t.Keys[0]...)
	}
	for _, other := range c.Tables {
		for _, k := range other.ForeignKeys {
			if other == t {
				columns = append(columns, k.Columns...)
			}
			if k.Parent == t.Name {
				columns = append(columns, k.Refers...)
			}
		}
	}
	slices.Sort(columns)
	return slices.Compact(columns)
}

// IsInIdentity reports whether a column is one of its relation's replica identity.
func IsInIdentity(c *pglogrepl.RelationMessageColumn) bool { return c.Flags&1 != 0 }

// cell returns nil for a large value that was left out.
func cell(row []link.Cell, column int) *link.Cell {
	if column >= len(row) || row[column].DataType == pglogrepl.TupleDataTypeToast {
		return nil
	}
	return &row[column]
}

// old returns nil if the log lacks the value. A column outside the identity comes as NULL.
func (l *Layout) old(logged *link.Change, column int) *link.Cell {
	c := cell(logged.Old, column)
	switch {
	case logged.Old == nil && l.keyed[column]:
		return cell(logged.New, column)
	case c != nil && c.DataType == pglogrepl.TupleDataTypeNull && (!logged.Whole || l.falseNulls):
		return nil
	}
	return c
}

func (l *Layout) new(logged *link.Change, column int) *link.Cell {
	if c := cell(logged.New, column); c != nil {
		return c
	}
	return l.old(logged, column)
}

// changed names the columns that an update may have altered.
func (l *Layout) changed(logged *link.Change) []string {
	names := []string{}
	for i, c := range l.columns {
		before := l.old(logged, i)
		after := l.new(logged, i)
		if before == nil || before.DataType != after.DataType || !bytes.Equal(before.Data, after.Data) {
			names = append(names, c.Name)
		}
	}
	if len(names) > 0 {
		names = append(names, l.unlogged...)
	}
	return names
}
