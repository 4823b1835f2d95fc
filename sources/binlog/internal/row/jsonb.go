package row

import (
	"encoding/binary"
	"iter"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

// A binaryNode is a value in MySQL's binary JSON. The library's text for a whole document
// gives a date a time, and cannot then be told from a DATETIME, so paths are followed
// here and the library converts only what they lead to.
type binaryNode struct {
	typ  byte
	data []byte
}

var jsonColumn = column{typ: mysql.MYSQL_TYPE_JSON, meta: 4, prefix: 4}

// part returns n bytes from an offset, or as many as there are.
func (n binaryNode) part(offset, size int) []byte {
	offset = min(offset, len(n.data))
	return n.data[offset:min(offset+size, len(n.data))]
}

func (n binaryNode) number(offset, size int) int {
	return int(mysql.FixedLengthInt(n.part(offset, size)))
}

// shape returns the width of a container's offsets, and how many values it has.
func (n binaryNode) shape() (width, count int) {
	width = 2
	if n.typ == replication.JSONB_LARGE_OBJECT || n.typ == replication.JSONB_LARGE_ARRAY {
		width = 4
	}
	return width, min(n.number(0, width), len(n.data))
}

// value reads the entry at an offset, which holds a small value itself.
func (n binaryNode) value(entry, width int) binaryNode {
	typ := byte(n.number(entry, 1))
	switch typ {
	case replication.JSONB_LITERAL, replication.JSONB_INT16, replication.JSONB_UINT16:
		return binaryNode{typ, n.part(entry+1, width)}
	case replication.JSONB_INT32, replication.JSONB_UINT32:
		if width == 4 {
			return binaryNode{typ, n.part(entry+1, width)}
		}
	}
	return binaryNode{typ, n.part(max(n.number(entry+1, width), entry+1), len(n.data))}
}

func (n binaryNode) Field(name string) (binaryNode, bool) {
	if n.typ != replication.JSONB_SMALL_OBJECT && n.typ != replication.JSONB_LARGE_OBJECT {
		return binaryNode{}, false
	}
	width, count := n.shape()
	for i := range count {
		// After the count and the size comes each key's offset and length, and then each value's type and offset.
		keyEntry := 2*width + i*(width+2)
		key := n.part(n.number(keyEntry, width), n.number(keyEntry+width, 2))
		if string(key) == name {
			valueEntry := 2*width + count*(width+2) + i*(1+width)
			return n.value(valueEntry, width), true
		}
	}
	return binaryNode{}, false
}

func (n binaryNode) Elements() (iter.Seq[binaryNode], bool) {
	if n.typ != replication.JSONB_SMALL_ARRAY && n.typ != replication.JSONB_LARGE_ARRAY {
		return nil, false
	}
	return func(yield func(binaryNode) bool) {
		width, count := n.shape()
		for i := range count {
			if !yield(n.value(2*width+i*(1+width), width)) {
				return
			}
		}
	}, true
}

func (n binaryNode) Value() sources.Value {
	size := 8
	switch n.typ {
	case replication.JSONB_SMALL_OBJECT, replication.JSONB_LARGE_OBJECT:
		return sources.Value{Kind: sources.Document}
	case replication.JSONB_STRING:
		length, width := binary.Uvarint(n.data)
		size = max(width, 0) + int(min(length, uint64(len(n.data))))
	case replication.JSONB_OPAQUE:
		size = 64 // more than any that is printed
	}
	v := sqlvalue.Follow(jsonColumn.byLibrary(sources.List, append([]byte{n.typ}, n.part(0, size)...)), nil)
	if n.typ != replication.JSONB_OPAQUE {
		return v
	}
	switch byte(n.number(0, 1)) {
	case mysql.MYSQL_TYPE_DATE:
		v.Text = v.Text[:min(len(v.Text), len(time.DateOnly))]
	case mysql.MYSQL_TYPE_NEWDECIMAL, mysql.MYSQL_TYPE_TIME, mysql.MYSQL_TYPE_DATETIME, mysql.MYSQL_TYPE_TIMESTAMP:
	default:
		return sqlvalue.Unknown("it is a binary value inside JSON")
	}
	return v
}
