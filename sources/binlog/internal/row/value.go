package row

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

// value converts a cell into the text that a SELECT would give. JSON comes back
// as a List with its text, for sqlvalue.Follow to read. It fails only if the server has
// to be asked about a character and cannot be.
func (d *Decoder) value(ctx context.Context, c *column, data []byte) (sources.Value, error) {
	if c.declared != "" {
		return c.declaredValue(data, d.Zone), nil
	}
	if c.compressed {
		var err error
		data, err = inflate(data)
		if err != nil {
			return sqlvalue.Unknown("its value cannot be inflated"), nil
		}
	}
	text := d.scratch[:0]
	kind := sources.Integer
	switch c.typ {
	case mysql.MYSQL_TYPE_TINY, mysql.MYSQL_TYPE_SHORT, mysql.MYSQL_TYPE_INT24, mysql.MYSQL_TYPE_LONG, mysql.MYSQL_TYPE_LONGLONG:
		if c.unsigned {
			text = strconv.AppendUint(text, mysql.FixedLengthInt(data), 10)
		} else {
			text = strconv.AppendInt(text, signed(data), 10)
		}
	case mysql.MYSQL_TYPE_BIT:
		text = strconv.AppendUint(text, mysql.BFixedLengthInt(data), 10)
	case mysql.MYSQL_TYPE_YEAR:
		year := int64(data[0])
		if year != 0 {
			year += 1900
		}
		text = strconv.AppendInt(text, year, 10)
	case mysql.MYSQL_TYPE_FLOAT:
		text = strconv.AppendFloat(text, float64(math.Float32frombits(binary.LittleEndian.Uint32(data))), 'g', -1, 32)
		kind = sources.Float
	case mysql.MYSQL_TYPE_DOUBLE:
		text = strconv.AppendFloat(text, math.Float64frombits(binary.LittleEndian.Uint64(data)), 'g', -1, 64)
		kind = sources.Float
	case mysql.MYSQL_TYPE_STRING, mysql.MYSQL_TYPE_VARCHAR, mysql.MYSQL_TYPE_BLOB:
		if !c.charset.readable() {
			return sqlvalue.Unknown("its character set is not known"), nil
		}
		var err error
		text, err = c.charset.decode(ctx, text, data)
		if err != nil {
			return sources.Value{}, err
		}
		kind = sources.Text
		if c.charset.binary() {
			// The log drops the zero bytes at the end of a BINARY(n).
			text = append(text, make([]byte, max(c.size-len(text), 0))...)
			kind = sources.Binary
		} else if c.typ == mysql.MYSQL_TYPE_BLOB {
			d.scratch = text
			return sqlvalue.Prose(d.strings.From(text)), nil
		}
	case mysql.MYSQL_TYPE_ENUM, mysql.MYSQL_TYPE_SET:
		return c.label(mysql.FixedLengthInt(data)), nil
	case mysql.MYSQL_TYPE_TIMESTAMP:
		return sqlvalue.Instant(time.Unix(int64(mysql.FixedLengthInt(data)), 0), 0, d.Zone), nil
	case mysql.MYSQL_TYPE_TIMESTAMP2:
		micros := mysql.BFixedLengthInt(data[4:]) * uint64(math.Pow10(6-2*len(data[4:])))
		return sqlvalue.Instant(time.Unix(int64(binary.BigEndian.Uint32(data)), int64(micros)*1000), int(c.meta), d.Zone), nil
	case mysql.MYSQL_TYPE_NEWDECIMAL:
		return c.byLibrary(sources.Decimal, data), nil
	case mysql.MYSQL_TYPE_DATE, mysql.MYSQL_TYPE_DATETIME, mysql.MYSQL_TYPE_DATETIME2:
		return c.byLibrary(sources.Date, data), nil
	case mysql.MYSQL_TYPE_TIME: // the library takes it for unsigned
		n, sign := signed(data), ""
		if n < 0 {
			n = -n
			sign = "-"
		}
		text = fmt.Appendf(text, "%s%02d:%02d:%02d", sign, n/10000, n/100%100, n%100)
		kind = sources.Duration
	case mysql.MYSQL_TYPE_TIME2:
		v := c.byLibrary(sources.Duration, data)
		if v.Kind == sources.Duration && !strings.Contains(v.Text, ".") {
			v.Text += sqlvalue.ZeroFraction(int(c.meta))
		}
		return v, nil
	case mysql.MYSQL_TYPE_JSON:
		if len(data) == 0 {
			return sources.Value{Kind: sources.Null}, nil
		}
		return c.byLibrary(sources.List, data), nil
	default:
		return sources.Value{Kind: sources.Document}, nil
	}
	d.scratch = text
	return sources.Value{Kind: kind, Text: d.strings.From(text)}, nil
}

// signed reads an integer of up to eight bytes, the lowest first.
func signed(data []byte) int64 {
	spare := 64 - 8*len(data)
	return int64(mysql.FixedLengthInt(data)<<spare) >> spare
}

// byLibrary has the library decode data as a row of this one column.
func (c *column) byLibrary(kind sources.Kind, data []byte) sources.Value {
	event := replication.RowsEvent{
		Table:         &replication.TableMapEvent{ColumnCount: 1, ColumnType: []byte{c.typ}, ColumnMeta: []uint16{c.meta}},
		ColumnCount:   1,
		ColumnBitmap1: []byte{1},
	}
	image := binary.LittleEndian.AppendUint64([]byte{0}, uint64(len(data)))[:1+c.prefix]
	if err := event.DecodeData(0, append(image, data...)); err != nil {
		return sqlvalue.Unknown("its value cannot be decoded") // err quotes the row
	}
	return sources.Value{Kind: kind, Text: fmt.Sprint(event.Rows[0][0])}
}

// label converts the index of an ENUM or the bits of a SET.
func (c *column) label(n uint64) sources.Value {
	text, known := sqlvalue.Label(c.labels, c.typ == mysql.MYSQL_TYPE_SET, n)
	if !known {
		return sqlvalue.Unknown("its label is not known; " + server.AdviceMetadata)
	}
	if c.doubtfulLabels && strings.Contains(text, "?") {
		return sqlvalue.Unknown("the catalogue may have lost a character of its label; " + server.AdviceMetadata)
	}
	return sources.Value{Kind: sources.Text, Text: text}
}
