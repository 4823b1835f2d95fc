package row

import (
	"bytes"
	"cmp"
	"compress/flate"
	"compress/zlib"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/google/uuid"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

// MariaDB has columns that its table maps describe wrongly or not at all.

const (
	typeCompressedBlob    = 140
	typeCompressedVarchar = 141
)

var innerTypes = map[byte]byte{typeCompressedBlob: mysql.MYSQL_TYPE_BLOB, typeCompressedVarchar: mysql.MYSQL_TYPE_VARCHAR}

// withPlainTypes returns m with the types that its compressed columns have inside.
func withPlainTypes(m *replication.TableMapEvent) (plain *replication.TableMapEvent, compressed []bool) {
	if !slices.Contains(m.ColumnType, typeCompressedBlob) && !slices.Contains(m.ColumnType, typeCompressedVarchar) {
		return m, nil
	}
	// The library has skipped no metadata for them, and so misread all that follows. It
	// lies in the event just after the types.
	meta, _, _, _ := mysql.LengthEncodedString(m.ColumnType[len(m.ColumnType):cap(m.ColumnType)]) // it has read this before
	meta = append(slices.Clone(meta), make([]byte, 2*len(m.ColumnType))...)
	fixed := *m
	fixed.ColumnType = slices.Clone(m.ColumnType)
	fixed.ColumnMeta = make([]uint16, len(m.ColumnType))
	compressed = make([]bool, len(m.ColumnType))
	for i, typ := range m.ColumnType {
		if inner, isCompressed := innerTypes[typ]; isCompressed {
			fixed.ColumnType[i] = inner
			compressed[i] = true
		}
		switch fixed.ColumnType[i] {
		case mysql.MYSQL_TYPE_STRING, mysql.MYSQL_TYPE_NEWDECIMAL:
			fixed.ColumnMeta[i] = binary.BigEndian.Uint16(meta)
			meta = meta[2:]
		case mysql.MYSQL_TYPE_VARCHAR, mysql.MYSQL_TYPE_BIT:
			fixed.ColumnMeta[i] = binary.LittleEndian.Uint16(meta)
			meta = meta[2:]
		case mysql.MYSQL_TYPE_BLOB, mysql.MYSQL_TYPE_FLOAT, mysql.MYSQL_TYPE_DOUBLE, mysql.MYSQL_TYPE_GEOMETRY,
			mysql.MYSQL_TYPE_TIME2, mysql.MYSQL_TYPE_DATETIME2, mysql.MYSQL_TYPE_TIMESTAMP2:
			fixed.ColumnMeta[i] = uint16(meta[0])
			meta = meta[1:]
		}
	}
	return &fixed, compressed
}

// inflate returns the value of a compressed column. Its first byte says how it is stored.
func inflate(data []byte) ([]byte, error) {
	const (
		lengthBytes = 0x07
		bare        = 0x08
	)
	if len(data) == 0 || data[0] == 0 {
		return data[min(1, len(data)):], nil
	}
	stream := bytes.NewReader(data[min(1+int(data[0]&lengthBytes), len(data)):])
	if data[0]&bare != 0 {
		return io.ReadAll(flate.NewReader(stream))
	}
	r, err := zlib.NewReader(stream)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

// withoutHidden takes from the columns that follow def's those which the server adds
// by itself: two for system versioning, and a hash for each long unique key.
func withoutHidden(rest []column, def *ddl.Table) []column {
	if def.Versioned && rowEndOf(def) == "" && len(rest) >= 2 {
		rest = rest[2:]
	}
	for len(rest) > 0 && rest[0].typ == mysql.MYSQL_TYPE_LONGLONG {
		rest = rest[1:]
	}
	return rest
}

func rowEndOf(def *ddl.Table) string {
	if i := slices.IndexFunc(def.Columns, func(c ddl.Column) bool { return c.Generated == ddl.RowEnd }); i >= 0 {
		return def.Columns[i].Name
	}
	return ""
}

// refineForMariaDB adds what only the definition tells, even with full metadata.
func (l *Layout) refineForMariaDB(defs Definitions) {
	def := cmp.Or(defs.Sure, defs.Later)
	for i := range l.columns {
		c := &l.columns[i]
		disguised := c.typ == mysql.MYSQL_TYPE_STRING && c.charset.binary() && (c.size == 4 || c.size == 16)
		sizes, old := oldTemporalSizes[c.typ]
		d, known := def.Column(c.name)
		if !known {
			d, known = defs.Later.Column(c.name)
		}
		if (disguised || old) && defs.Sure == nil {
			l.Doubtful = true
		}
		switch _, ordinary := loggedTypes[d.Type]; {
		case old && (!known || d.Size() >= len(sizes)):
			l.Unfit = "the size of column " + c.name + " is not in the log, and the table is gone or may not be read"
		case old && d.Size() > 0:
			c.declared = "old " + d.Type
			c.meta = uint16(d.Size())
			c.size = sizes[d.Size()]
		case disguised && !known:
			c.declared = "unknown"
		case disguised && d.Type != "binary", known && !ordinary:
			c.declared = d.Type
		}
	}
	switch {
	case def == nil || !def.Versioned:
	case rowEndOf(def) != "":
		l.rowEnd = slices.IndexFunc(l.columns, func(c column) bool { return strings.EqualFold(c.name, rowEndOf(def)) })
	case len(l.columns) > len(def.Columns)+1 && l.columns[len(def.Columns)+1].typ == mysql.MYSQL_TYPE_TIMESTAMP2:
		l.rowEnd = len(def.Columns) + 1
	}
}

// isHistory reports whether an image is of a version that has ended. A current one
// ends at the last time that the column can hold.
func (l *Layout) isHistory(cells []cell) bool {
	if l.rowEnd < 0 {
		return false
	}
	end := cells[l.rowEnd].data
	return len(end) >= 4 && binary.BigEndian.Uint32(end)&math.MaxInt32 != math.MaxInt32
}

// oldTemporalSizes holds the bytes for each number of fraction digits, before MariaDB 10.1.
var oldTemporalSizes = map[byte][]int{
	mysql.MYSQL_TYPE_TIME:      {3, 4, 4, 5, 5, 5, 6},
	mysql.MYSQL_TYPE_DATETIME:  {8, 6, 6, 7, 7, 7, 8},
	mysql.MYSQL_TYPE_TIMESTAMP: {4, 5, 5, 6, 6, 7, 7},
}

// declaredValue converts a cell whose type is not the one in the table map.
func (c *column) declaredValue(data []byte, zone *time.Location) sources.Value {
	var padded [16]byte // the log drops the zero bytes at the end
	copy(padded[:], data)
	digits := int(c.meta)
	unit := uint64(math.Pow10(digits))
	switch c.declared {
	case "uuid":
		return sources.Value{Kind: sources.UUID, Text: uuid.UUID(padded).String()}
	case "inet4":
		return sources.Value{Kind: sources.Text, Subtype: sources.Address, Text: netip.AddrFrom4([4]byte(padded[:])).String()}
	case "inet6":
		return sources.Value{Kind: sources.Text, Subtype: sources.Address, Text: inet6(padded)}
	case "old timestamp":
		nanos := mysql.BFixedLengthInt(data[4:]) * (1e9 / unit)
		return sqlvalue.Instant(time.Unix(int64(binary.BigEndian.Uint32(data)), int64(nanos)), digits, zone)
	case "old time":
		const zero = 839 * 3600
		n := int64(mysql.BFixedLengthInt(data)) - zero*int64(unit)
		sign := ""
		if n < 0 {
			n = -n
			sign = "-"
		}
		s := uint64(n) / unit
		return sources.Value{
			Kind: sources.Duration,
			Text: fmt.Sprintf("%s%02d:%02d:%02d.%0*d", sign, s/3600, s/60%60, s%60, digits, uint64(n)%unit),
		}
	case "old datetime":
		n := mysql.BFixedLengthInt(data)
		s := n / unit
		days := s / 86400 // in months of 32 and years of 13 months
		return sources.Value{Kind: sources.Date, Text: fmt.Sprintf("%04d-%02d-%02d %02d:%02d:%02d.%0*d",
			days/32/13, days/32%13, days%32, s/3600%24, s/60%60, s%60, digits, n%unit)}
	}
	return sqlvalue.Unknown("its type is not known")
}

// inet6 prints as MariaDB does, which shortens even one group of zeros, and shows
// the IPv4 address in both kinds that hold one.
func inet6(a [16]byte) string {
	var groups []string
	start := 0
	length := 0
	run := 0
	for i := range 8 {
		group := binary.BigEndian.Uint16(a[2*i:])
		groups = append(groups, fmt.Sprintf("%x", group))
		run++
		if group != 0 {
			run = 0
		} else if run > length {
			start = i + 1 - run
			length = run
		}
	}
	isMapped := length == 5 && groups[5] == "ffff"
	if start == 0 && (length == 6 || isMapped) {
		groups = append(groups[:6], netip.AddrFrom4([4]byte(a[12:])).String())
	}
	if length == 0 {
		return strings.Join(groups, ":")
	}
	return strings.Join(groups[:start], ":") + "::" + strings.Join(groups[start+length:], ":")
}
