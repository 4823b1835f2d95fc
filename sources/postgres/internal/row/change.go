package row

import (
	"bytes"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/arena"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

// An Image is one change as the log has it.
type Image struct {
	// New is nil for a delete. Old is nil for an insert, and for an update that has left the replica identity as it was.
	Old, New *pglogrepl.TupleData
	// Whole says that Old has all columns, and not just those of the identity.
	Whole  bool
	Insert bool
}

// A Buffer collects changes. Their rows are reused after Reset.
type Buffer struct {
	Changes []sources.Change
	values  []sources.Value
	texts   arena.Strings
	bytes   int
}

// Full reports whether the changes should be passed on.
func (b *Buffer) Full() bool { return len(b.Changes) >= 2048 || b.bytes >= 1<<20 }

// Reset empties b.
func (b *Buffer) Reset() {
	clear(b.values)
	b.Changes = b.Changes[:0]
	b.values = b.values[:0]
	b.bytes = 0
}

// Add appends the change of an image.
func (b *Buffer) Add(l *Layout, image Image) {
	c := sources.Change{Table: l.Table, Linked: l.linked}
	if !image.Insert {
		c.Before = b.row(l, func(column int) (*pglogrepl.TupleDataColumn, sources.Value) { return l.old(image, column), l.unkeyed })
	}
	if image.New != nil {
		c.After = b.row(l, func(column int) (*pglogrepl.TupleDataColumn, sources.Value) { return l.new(image, column), l.unloaded })
	}
	if l.compares && image.Whole && image.New != nil {
		c.Changed = l.changed(image)
	}
	b.Changes = append(b.Changes, c)
}

var absent = sqlvalue.Unknown("the log lacks the column, which does not exist, is generated or is not published")

// row converts the cells of l's fields. Where there is no cell, it takes the value that says why.
func (b *Buffer) row(l *Layout, cellOf func(column int) (*pglogrepl.TupleDataColumn, sources.Value)) []sources.Value {
	if b.values == nil {
		b.values = make([]sources.Value, 0, 1024) // a row of no fields is not nil
	}
	start := len(b.values)
	for _, f := range l.fields {
		v := absent
		if f.Column >= 0 {
			var cell *pglogrepl.TupleDataColumn
			cell, v = cellOf(f.Column)
			switch {
			case cell == nil:
			case cell.DataType == pglogrepl.TupleDataTypeNull:
				v = sources.Value{Kind: sources.Null}
			default:
				v = f.of.Read(b.texts.From(cell.Data), f.Path, l.zone)
				b.bytes += len(cell.Data) + 56*len(v.Items)
			}
		}
		b.values = append(b.values, v)
	}
	return slices.Clip(b.values[start:])
}

// cell returns nil for a large value that was left out.
func cell(t *pglogrepl.TupleData, column int) *pglogrepl.TupleDataColumn {
	if t == nil || column >= len(t.Columns) || t.Columns[column].DataType == pglogrepl.TupleDataTypeToast {
		return nil
	}
	return t.Columns[column]
}

// old returns nil if the log lacks the value. A column outside the identity comes as NULL.
func (l *Layout) old(image Image, column int) *pglogrepl.TupleDataColumn {
	c := cell(image.Old, column)
	switch {
	case image.Old == nil && l.keyed[column]:
		return cell(image.New, column)
	case c != nil && c.DataType == pglogrepl.TupleDataTypeNull && (!image.Whole || l.falseNulls):
		return nil
	}
	return c
}

func (l *Layout) new(image Image, column int) *pglogrepl.TupleDataColumn {
	if c := cell(image.New, column); c != nil {
		return c
	}
	return l.old(image, column)
}

func (l *Layout) changed(image Image) []string {
	names := []string{}
	for i, c := range l.columns {
		if before, after := l.old(image, i), l.new(image, i); before == nil || before.DataType != after.DataType || !bytes.Equal(before.Data, after.Data) {
			names = append(names, c.Name)
		}
	}
	if len(names) > 0 {
		names = append(names, l.unlogged...)
	}
	return names
}
