package row

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/fuzzing"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/docpath"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

// tableOf reads a type and two bytes of metadata for each column.
func tableOf(schema []byte) (m *replication.TableMapEvent, columns []column) {
	m = &replication.TableMapEvent{}
	for ; len(schema) >= 3 && len(columns) < 64; schema = schema[3:] {
		typ, meta := schema[0], binary.BigEndian.Uint16(schema[1:])
		if c, known := newColumn(typ, meta); known {
			c.charset = &charset{name: "utf8mb4"}
			columns = append(columns, c)
			m.ColumnType, m.ColumnMeta = append(m.ColumnType, typ), append(m.ColumnMeta, meta)
		}
	}
	m.ColumnCount = uint64(len(columns))
	return m, columns
}

func valueOf(t *testing.T, c *column, data []byte) sources.Value {
	v, err := (&Decoder{Zone: time.Local}).value(t.Context(), c, data)
	require.NoError(t, err)
	return v
}

// agrees compares our reading of a cell with the library's.
func agrees(t *testing.T, c *column, ours cell, theirs any) {
	if ours.state != whole {
		require.Nil(t, theirs)
		return
	}
	v := valueOf(t, c, ours.data)
	want := fmt.Sprint(theirs)
	if b, ok := theirs.([]byte); ok {
		want = string(b)
	}
	switch c.typ {
	case mysql.MYSQL_TYPE_ENUM, mysql.MYSQL_TYPE_SET: // we give labels, and it numbers
		require.EqualValues(t, theirs, int64(mysql.FixedLengthInt(ours.data)))
	case mysql.MYSQL_TYPE_BIT: // it gives the 64th bit a sign
		require.Equal(t, fmt.Sprint(uint64(theirs.(int64))), v.Text)
	case mysql.MYSQL_TYPE_GEOMETRY, mysql.MYSQL_TYPE_VECTOR: // no key can hold these
		require.Equal(t, want, string(ours.data))
	case mysql.MYSQL_TYPE_TIME: // it has no sign
		if ours.data[2] < 0x80 {
			require.Equal(t, want, v.Text)
		}
	case mysql.MYSQL_TYPE_TIME2: // it drops a fraction of zero
		require.Contains(t, []string{want, want + sqlvalue.ZeroFraction(int(c.meta))}, v.Text)
	case mysql.MYSQL_TYPE_TIMESTAMP2: // it takes any time in the first second for the zero date
		if binary.BigEndian.Uint32(ours.data) != 0 {
			require.Equal(t, want, v.Text)
		}
	default:
		require.Equal(t, want, v.Text)
	}
}

func compareImage(t *testing.T, schema, logged, data []byte) (compared bool) {
	m, columns := tableOf(schema)
	logged = append(slices.Clone(logged), bytes.Repeat([]byte{0xff}, 8)...)
	cells := make([]cell, len(columns))
	_, _ = cut(cells, columns, logged, data, true) // only that it does not panic
	rest, err := cut(cells, columns, logged, data, false)
	image := slices.Clip(data[:len(data)-len(rest)])
	if len(image) == 0 {
		return false
	}

	theirs := replication.RowsEvent{Table: m, ColumnCount: m.ColumnCount, ColumnBitmap1: logged}
	refused := theirs.DecodeData(0, image)
	if err != nil {
		require.Error(t, refused, "we found the row short")
		return false
	}
	if refused != nil {
		unread := false
		for i := range columns {
			unread = cells[i].state == whole && valueOf(t, &columns[i], cells[i].data).Kind == sources.Unknown || unread
		}
		require.True(t, unread, "it refuses a row that we read: %v", refused)
		return false
	}
	require.Len(t, theirs.Rows, 1, "it ends the row where we do")
	for i := range columns {
		require.Equal(t, cells[i].state == absent, slices.Contains(theirs.SkippedColumns[0], i))
		agrees(t, &columns[i], cells[i], theirs.Rows[0][i])
	}
	return true
}

// sampleColumns has each type that a server logs, with metadata at its edges.
var sampleColumns = [][3]byte{
	{mysql.MYSQL_TYPE_TINY}, {mysql.MYSQL_TYPE_SHORT}, {mysql.MYSQL_TYPE_INT24}, {mysql.MYSQL_TYPE_LONG}, {mysql.MYSQL_TYPE_LONGLONG},
	{mysql.MYSQL_TYPE_FLOAT, 0, 4}, {mysql.MYSQL_TYPE_DOUBLE, 0, 8}, {mysql.MYSQL_TYPE_YEAR}, {mysql.MYSQL_TYPE_BIT, 0, 1}, {mysql.MYSQL_TYPE_BIT, 8, 0},
	{mysql.MYSQL_TYPE_NEWDECIMAL, 10, 2}, {mysql.MYSQL_TYPE_NEWDECIMAL, 65, 30}, {mysql.MYSQL_TYPE_DATE}, {mysql.MYSQL_TYPE_TIME}, {mysql.MYSQL_TYPE_DATETIME},
	{mysql.MYSQL_TYPE_TIMESTAMP}, {mysql.MYSQL_TYPE_TIME2, 0, 3}, {mysql.MYSQL_TYPE_DATETIME2, 0, 6}, {mysql.MYSQL_TYPE_TIMESTAMP2}, {mysql.MYSQL_TYPE_TIMESTAMP2, 0, 5},
	{mysql.MYSQL_TYPE_VARCHAR, 0, 255}, {mysql.MYSQL_TYPE_VARCHAR, 1, 0}, {mysql.MYSQL_TYPE_STRING, 0xfe, 255}, {mysql.MYSQL_TYPE_STRING, 0xce, 0xfc},
	{mysql.MYSQL_TYPE_STRING, mysql.MYSQL_TYPE_ENUM, 2}, {mysql.MYSQL_TYPE_STRING, mysql.MYSQL_TYPE_SET, 8},
	{mysql.MYSQL_TYPE_BLOB, 0, 1}, {mysql.MYSQL_TYPE_BLOB, 0, 4}, {mysql.MYSQL_TYPE_GEOMETRY, 0, 4}, {mysql.MYSQL_TYPE_VECTOR, 0, 4}, {mysql.MYSQL_TYPE_JSON, 0, 4},
}

func FuzzRowImage(f *testing.F) {
	for _, c := range sampleColumns {
		f.Add(c[:], []byte{}, append([]byte{0, 2, 0, 0, 0, 4, 1}, make([]byte, 40)...))
	}
	f.Fuzz(func(t *testing.T, schema, logged, data []byte) {
		fuzzing.Within(t, len(schema)+len(data), func() { compareImage(t, schema, logged, data) })
	})
}

func TestRowImagesAreReadAsTheLibraryReadsThem(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	compared := 0
	for range 5000 {
		var schema []byte
		for range 1 + random.IntN(10) {
			schema = append(schema, sampleColumns[random.IntN(len(sampleColumns))][:]...)
		}
		data := make([]byte, random.IntN(400))
		for i := range data {
			data[i] = byte(random.IntN(256) >> (8 * random.IntN(2))) // zeros keep lengths short
		}
		if compareImage(t, schema, []byte{byte(random.IntN(256) | random.IntN(256))}, data) {
			compared++
		}
	}
	require.Greater(t, compared, 2000)
}

func FuzzBinaryJSON(f *testing.F) {
	f.Add([]byte("\x00\x01\x00\x0c\x00\x0b\x00\x01\x00\x05\x07\x00a"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) == 0 {
			return
		}
		var ours sources.Value
		fuzzing.Within(t, len(data), func() { ours = docpath.Resolve(binaryNode{data[0], data[1:]}, []string{"a"}) })
		if len(data) > 40 { // offsets that overlap could take the library very long
			return
		}
		theirs := sqlvalue.Follow(jsonColumn.byLibrary(sources.List, data), []string{"a"})
		if ours.Kind == sources.Integer && theirs.Kind == sources.Integer && data[1] == 1 { // it has no other field of the name
			require.Equal(t, theirs, ours)
		}
	})
}
