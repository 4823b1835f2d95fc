package row

import (
	"errors"
	"math/bits"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// The library converts every column of every row, and fails the event if one
// is beyond it. Rules use few columns, so rows are only cut into cells here and
// value.go converts those that are wanted.

// A column is how one column is stored in a row image.
type column struct {
	name string
	typ  byte
	meta uint16
	// A cell has size bytes, unless prefix bytes before it give its length.
	// For CHAR and BINARY, size is the declared length.
	size, prefix int

	unsigned       bool
	charset        *charset
	labels         []string
	doubtfulLabels bool
	compressed     bool
	// declared, if set, is the type that the table map passes off as typ.
	declared string
}

// newColumn reads a column's entry in a table map.
func newColumn(typ byte, meta uint16) (c column, known bool) {
	c = column{typ: typ, meta: meta}
	high, low := int(meta>>8), int(meta&0xff)
	fraction := (int(meta) + 1) / 2
	switch typ {
	case mysql.MYSQL_TYPE_TINY, mysql.MYSQL_TYPE_YEAR:
		c.size = 1
	case mysql.MYSQL_TYPE_SHORT:
		c.size = 2
	case mysql.MYSQL_TYPE_INT24, mysql.MYSQL_TYPE_DATE, mysql.MYSQL_TYPE_TIME:
		c.size = 3
	case mysql.MYSQL_TYPE_LONG, mysql.MYSQL_TYPE_FLOAT, mysql.MYSQL_TYPE_TIMESTAMP:
		c.size = 4
	case mysql.MYSQL_TYPE_LONGLONG, mysql.MYSQL_TYPE_DOUBLE, mysql.MYSQL_TYPE_DATETIME:
		c.size = 8
	case mysql.MYSQL_TYPE_TIME2:
		c.size = 3 + fraction
	case mysql.MYSQL_TYPE_TIMESTAMP2:
		c.size = 4 + fraction
	case mysql.MYSQL_TYPE_DATETIME2:
		c.size = 5 + fraction
	case mysql.MYSQL_TYPE_BIT:
		c.size = high + (low+7)/8
	case mysql.MYSQL_TYPE_NEWDECIMAL:
		c.size = decimalSize(high-low) + decimalSize(low)
	case mysql.MYSQL_TYPE_BLOB, mysql.MYSQL_TYPE_JSON, mysql.MYSQL_TYPE_GEOMETRY, mysql.MYSQL_TYPE_VECTOR:
		c.prefix = int(meta)
	case mysql.MYSQL_TYPE_VARCHAR:
		c.prefix = 1 + min(high, 1)
	case mysql.MYSQL_TYPE_STRING:
		if high == int(mysql.MYSQL_TYPE_ENUM) || high == int(mysql.MYSQL_TYPE_SET) {
			c.typ = byte(high)
			c.size = low
			break
		}
		// Two more bits of the length lie, inverted, in the type byte.
		c.size = low | (^high&0x30)<<4
		c.prefix = 1 + min(c.size>>8, 1)
	default:
		return c, false
	}
	return c, c.possible()
}

// possible reports whether a server can have sent c's metadata. Any other would
// cut rows in the wrong places.
func (c *column) possible() bool {
	high, low := int(c.meta>>8), int(c.meta&0xff)
	switch c.typ {
	case mysql.MYSQL_TYPE_TIME2, mysql.MYSQL_TYPE_TIMESTAMP2, mysql.MYSQL_TYPE_DATETIME2:
		return c.meta <= 6
	case mysql.MYSQL_TYPE_TIME:
		return c.meta == 0
	case mysql.MYSQL_TYPE_BIT:
		return low < 8 && 1 <= c.size && c.size <= 8
	case mysql.MYSQL_TYPE_NEWDECIMAL:
		return low <= high && 1 <= high && high <= 65
	case mysql.MYSQL_TYPE_BLOB, mysql.MYSQL_TYPE_JSON, mysql.MYSQL_TYPE_GEOMETRY, mysql.MYSQL_TYPE_VECTOR:
		return 1 <= c.prefix && c.prefix <= 4
	case mysql.MYSQL_TYPE_ENUM:
		return c.size == 1 || c.size == 2
	case mysql.MYSQL_TYPE_SET:
		return 1 <= c.size && c.size <= 8
	case mysql.MYSQL_TYPE_STRING:
		return high|0x30 == int(mysql.MYSQL_TYPE_STRING)
	}
	return true
}

// decimalSize is the room for n digits: four bytes for each nine, and as few as
// hold the rest.
func decimalSize(n int) int { return n/9*4 + (n%9+1)/2 }

type cellState uint8

const (
	absent cellState = iota // left out of a minimal image
	null
	whole
	patched // a JSON column that holds edits instead of a value
)

type cell struct {
	state cellState
	data  []byte
}

var errShortRow = errors.New("a row is shorter than its columns")

func bit(bitmap []byte, i int) bool { return i>>3 < len(bitmap) && bitmap[i>>3]&(1<<(i&7)) != 0 }

// cut splits one row image off data. logged has a bit for each column in the
// image. partial says that the image starts by listing its patched JSON columns.
func cut(cells []cell, columns []column, logged, data []byte, partial bool) (rest []byte, err error) {
	take := func(n int) []byte {
		if n > len(data) {
			err = errShortRow
			n = len(data)
		}
		taken := data[:n]
		data = data[n:]
		return taken
	}

	var patches []byte
	if partial && bit(take(1), 0) {
		patches = take((countJSON(columns) + 7) / 8)
	}
	nulls := take((countBits(logged, len(columns)) + 7) / 8)
	nth := 0
	nthJSON := 0
	for i := range columns {
		c := &columns[i]
		state := whole
		if c.typ == mysql.MYSQL_TYPE_JSON {
			if bit(patches, nthJSON) {
				state = patched
			}
			nthJSON++
		}
		switch {
		case !bit(logged, i):
			cells[i] = cell{}
			continue
		case bit(nulls, nth):
			cells[i] = cell{state: null}
		case c.prefix > 0:
			length := mysql.FixedLengthInt(take(c.prefix))
			cells[i] = cell{state, take(int(length))}
		default:
			cells[i] = cell{state, take(c.size)}
		}
		nth++
	}
	return data, err
}

// countBits counts those that are set among the first n of a bitmap.
func countBits(bitmap []byte, n int) (count int) {
	for _, b := range bitmap {
		count += bits.OnesCount8(b & (1<<min(n, 8) - 1))
		n = max(n-8, 0)
	}
	return count
}

func countJSON(columns []column) (count int) {
	for i := range columns {
		if columns[i].typ == mysql.MYSQL_TYPE_JSON {
			count++
		}
	}
	return count
}
