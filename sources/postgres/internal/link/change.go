package link

import (
	"encoding/binary"

	"github.com/jackc/pglogrepl"
)

// A Change is an insert, an update or a delete, as the log has it.
type Change struct {
	Relation uint32
	// New is nil for a delete. Old is nil for an insert, and for an update that has left the replica identity as it was.
	Old, New []Cell
	// Whole says that Old has all columns, and not just those of the identity.
	Whole  bool
	Insert bool
}

// A Cell is one column of a row.
type Cell struct {
	// DataType is pglogrepl.TupleDataTypeText or one of its like.
	DataType byte
	Data     []byte
}

// A changeReader reads one change after another into the same memory. The library would copy each column, wanted or not.
type changeReader struct {
	change             Change
	oldCells, newCells []Cell
}

// Each row of a change begins with one of these letters.
const (
	oldIdentity = pglogrepl.UpdateMessageTupleTypeKey
	oldRow      = pglogrepl.UpdateMessageTupleTypeOld
	newRow      = pglogrepl.UpdateMessageTupleTypeNew
)

// read takes a message of some type, without that. It panics if the message is cut short.
func (r *changeReader) read(kind pglogrepl.MessageType, data []byte) (*Change, error) {
	c := &r.change
	*c = Change{Relation: binary.BigEndian.Uint32(data), Insert: kind == pglogrepl.MessageTypeInsert}
	data = data[4:]

	if letter := data[0]; !c.Insert && (letter == oldIdentity || letter == oldRow) {
		r.oldCells, data = cutRow(r.oldCells, data[1:])
		c.Old = r.oldCells
		c.Whole = letter == oldRow
	}
	switch isDelete := kind == pglogrepl.MessageTypeDelete; {
	case isDelete && c.Old != nil:
	case !isDelete && data[0] == newRow:
		r.newCells, _ = cutRow(r.newCells, data[1:])
		c.New = r.newCells
	default:
		return nil, ErrUndecodable
	}
	return c, nil
}

// forget lets go of the last message, which may have been large.
func (r *changeReader) forget() {
	clear(r.oldCells)
	clear(r.newCells)
}

// cutRow splits a row off data, into the memory of cells. Even a row of no columns is not nil.
func cutRow(cells []Cell, data []byte) (row []Cell, rest []byte) {
	count := int(binary.BigEndian.Uint16(data))
	data = data[2:]
	if cells == nil || cap(cells) < count {
		cells = make([]Cell, count)
	}
	row = cells[:count]
	for i := range row {
		row[i] = Cell{DataType: data[0]}
		data = data[1:]
		if row[i].DataType == pglogrepl.TupleDataTypeText || row[i].DataType == pglogrepl.TupleDataTypeBinary {
			end := 4 + int(binary.BigEndian.Uint32(data))
			row[i].Data = data[4:end]
			data = data[end:]
		}
	}
	return row, data
}
