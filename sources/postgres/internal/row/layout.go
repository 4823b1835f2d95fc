// Package row turns the rows of the log into changes.
package row

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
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

	zone              *time.Location
	unkeyed, unloaded sources.Value
}

type field struct {
	sqlvalue.Field
	of value.Type
}

// newLayout takes the table's definition, which is nil if it is gone.
func (ls *Layouts) newLayout(ctx context.Context, r *pglogrepl.RelationMessage, name sources.Table, t *catalog.Table) (*Layout, error) {
	watch, _ := ls.watches.For(name)
	remedy := "; run ALTER TABLE " + catalog.Quote(sources.Table{DB: r.Namespace, Name: r.RelationName}) + " REPLICA IDENTITY FULL"
	l := &Layout{
		Table: name, columns: r.Columns, compares: watch.Changed, zone: ls.zone,
		unkeyed: sqlvalue.Unknown("the log lacks its old value" + remedy), unloaded: sqlvalue.Unknown("the log leaves out a large value that has not changed" + remedy),
	}
	for _, c := range r.Columns {
		l.keyed = append(l.keyed, IsInIdentity(c))
	}
	if t != nil {
		l.adapt(t, r.RelationID)
	}
	if t != nil && watch.Joined {
		l.linked = linkedColumns(ls.catalog, t)
	}
	for _, name := range slices.Concat(watch.Fields, l.linked) {
		f := field{Field: l.find(name)}
		if f.Column >= 0 {
			var err error
			f.of, err = ls.types.Resolve(ctx, r.Columns[f.Column].DataType)
			if err != nil {
				return nil, err
			}
		}
		l.fields = append(l.fields, f)
	}
	return l, nil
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
