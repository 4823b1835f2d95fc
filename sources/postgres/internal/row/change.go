package row

import (
	"github.com/jackc/pglogrepl"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/arena"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
	"github.com/invalidator/invalidator/sources/internal/tail"
	"github.com/invalidator/invalidator/sources/postgres/internal/link"
)

// A Buffer collects changes. Their rows are reused after Reset.
type Buffer struct {
	tail.Buffer
	texts arena.Strings
}

// Add appends a change from the log, as rows of l's fields.
func (b *Buffer) Add(l *Layout, logged *link.Change) {
	c := sources.Change{Table: l.Table, Linked: l.linked}
	if !logged.Insert {
		c.Before = b.convert(l, logged, (*Layout).old, l.noOldValue)
	}
	if logged.New != nil {
		c.After = b.convert(l, logged, (*Layout).new, l.noNewValue)
	}
	if l.compares && logged.Whole && logged.New != nil {
		c.Changed = l.changed(logged)
	}
	b.Changes = append(b.Changes, c)
}

// A side picks the old or the new cell of a column. It returns nil if the log lacks that.
type side func(l *Layout, logged *link.Change, column int) *link.Cell

// itemBytes is about the size of a sources.Value in a list.
const itemBytes = 56

// convert returns one side of a change as a row of l's fields. Missing stands for each cell that the log lacks.
func (b *Buffer) convert(l *Layout, logged *link.Change, cellOf side, missing sources.Value) []sources.Value {
	row := b.Row(len(l.fields))
	for i, f := range l.fields {
		if f.Column < 0 {
			row[i] = absent
			continue
		}
		switch cell := cellOf(l, logged, f.Column); {
		case cell == nil:
			row[i] = missing
		case cell.DataType == pglogrepl.TupleDataTypeNull:
			row[i] = sources.Value{Kind: sources.Null}
		default:
			row[i] = f.of.Read(b.texts.From(cell.Data), f.Path, l.zone)
			b.Bytes += len(cell.Data) + itemBytes*len(row[i].Items)
		}
	}
	return row
}

var absent = sqlvalue.Unknown("the log lacks the column, which does not exist, is generated or is not published")
