package dump

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"
)

const (
	// maxEventBytes is the most that is held of one event. Of a larger one only headBytes are.
	maxEventBytes = 64 << 20
	headBytes     = 64 << 10

	// These are places in the header of an event.
	typeAt = 4
	sizeAt = 9
)

// ErrTooLarge says why an event was cut.
var ErrTooLarge = fmt.Errorf("it takes more than %d MiB in the log", maxEventBytes>>20)

// An Event is valid until the next one is read.
type Event struct {
	*replication.BinlogEvent
	// rows are those of a rows event, which the library leaves undecoded.
	rows []byte
	// Cut says that all but its head was passed over.
	Cut bool
}

// An eventReader parses events as they arrive, in bounded memory. It checks their
// checksums itself, since the parser never sees the whole of a large one.
type eventReader struct {
	handle      func(Event) error
	parser      *replication.BinlogParser
	checksummed bool
	inflater    *zstd.Decoder // nil until a transaction is compressed

	header, innerHeader [replication.EventHeaderSize]byte
	buffer, rows        []byte
	summed              summingReader
	frame               frame
	// tableMaps are those that the parser holds, by the table's id. Each statement repeats those of its tables.
	tableMaps map[uint64]*replication.BinlogEvent
	// rowsEvents has the last of each type, whose memory serves the next. Each knows the parser's table maps.
	rowsEvents map[replication.EventType]*replication.BinlogEvent
}

// maxTableMaps bounds those. Past it the parser may forget them at the end of a statement, as it would always.
const maxTableMaps = 1024

func newEventReader(mariaDB bool, handle func(Event) error) *eventReader {
	r := &eventReader{
		handle:     handle,
		parser:     replication.NewBinlogParser(),
		tableMaps:  map[uint64]*replication.BinlogEvent{},
		rowsEvents: map[replication.EventType]*replication.BinlogEvent{},
	}
	r.parser.SetFlavor(mysql.MySQLFlavor)
	if mariaDB {
		r.parser.SetFlavor(mysql.MariaDBFlavor)
	}
	r.parser.SetRowsEventDecodeFunc(r.decodeRows)
	return r
}

func (r *eventReader) close() {
	if r.inflater != nil {
		r.inflater.Close()
	}
}

// A summingReader keeps the checksum of all that it has read.
type summingReader struct {
	from io.Reader
	sum  uint32
}

func (s *summingReader) Read(p []byte) (int, error) {
	n, err := s.from.Read(p)
	s.sum = crc32.Update(s.sum, crc32.IEEETable, p[:n])
	return n, err
}

// read handles the event in a message. If that is a compressed transaction, it handles
// the events within, and the one that commits it only once the checksum is known to hold.
func (r *eventReader) read(message io.Reader) error {
	r.summed = summingReader{from: message}
	var h replication.EventHeader
	if _, err := io.ReadFull(&r.summed, r.header[:]); err != nil {
		return err
	}
	if h.Decode(r.header[:]) != nil {
		return unreadable(h)
	}
	size := int64(h.EventSize) - replication.EventHeaderSize
	checksummed := r.checksummed && h.EventType != replication.FORMAT_DESCRIPTION_EVENT
	if checksummed {
		size -= replication.BinlogChecksumLength
	}
	var e Event
	var err error
	if h.EventType == replication.TRANSACTION_PAYLOAD_EVENT {
		e, err = r.inflate(io.LimitReader(&r.summed, size))
	} else {
		e, err = r.parse(r.header[:], &r.summed, size)
	}
	if err == nil && checksummed {
		err = r.confirmSum(message)
	}
	if errors.Is(err, errMalformed) {
		return unreadable(h)
	} else if err != nil {
		return err
	}
	e.Header.LogPos = h.LogPos
	e.Header.EventSize = h.EventSize
	return r.handle(e)
}

// errMalformed stands for the errors of the library, whose text holds row data.
var errMalformed = errors.New("malformed")

func unreadable(h replication.EventHeader) error {
	return fmt.Errorf("%w: bad %s ending at offset %d", ErrUnreadable, h.EventType, h.LogPos)
}

func (r *eventReader) confirmSum(message io.Reader) error {
	stored := r.innerHeader[:replication.BinlogChecksumLength]
	if _, err := io.ReadFull(message, stored); err != nil || binary.LittleEndian.Uint32(stored) != r.summed.sum {
		return errMalformed
	}
	return nil
}

// parse reads the body of an event. A failure of the link is reported by the link itself.
func (r *eventReader) parse(header []byte, body io.Reader, size int64) (e Event, err error) {
	if size < 0 {
		return e, errMalformed
	}
	held := size
	if size > maxEventBytes {
		held = headBytes
	}
	data := r.room(replication.EventType(header[typeAt]), len(header)+int(held))
	copy(data, header)
	binary.LittleEndian.PutUint32(data[sizeAt:], uint32(len(data)))
	_, err = io.ReadFull(body, data[len(header):])
	if err == nil && held < size {
		_, err = io.CopyN(io.Discard, body, size-held)
	}
	if err != nil {
		return e, errMalformed
	}
	parsed, err := r.decode(data)
	return Event{BinlogEvent: parsed, rows: r.rows, Cut: held < size}, err
}

// room returns the memory for an event, which they all share. A large buffer is kept until the log is quiet.
func (r *eventReader) room(typ replication.EventType, size int) []byte {
	if size > len(r.buffer) || typ == replication.HEARTBEAT_EVENT || typ == replication.HEARTBEAT_LOG_EVENT_V2 {
		// Nothing may point to the old one, so that it can be freed first.
		r.buffer = nil
		r.rows = nil
		r.frame = frame{}
		clear(r.rowsEvents)
		r.buffer = make([]byte, size+size/8)
	}
	return r.buffer[:size]
}

// decode parses one whole event, and reuses memory for the kinds that come with every transaction.
func (r *eventReader) decode(data []byte) (e *replication.BinlogEvent, err error) {
	defer func() {
		if recover() != nil || err != nil { // the library trusts the lengths in an event
			err = errMalformed
		}
	}()
	switch replication.EventType(data[typeAt]) {
	case replication.TABLE_MAP_EVENT:
		return r.decodeTableMap(data)
	case replication.FORMAT_DESCRIPTION_EVENT:
		return r.decodeFormat(data)
	case replication.GTID_EVENT, replication.ANONYMOUS_GTID_EVENT:
		r.frame.gtid = replication.GTIDEvent{}
		return r.frame.decode(&r.frame.gtid, data)
	case replication.QUERY_EVENT:
		return r.frame.decode(&r.frame.query, data)
	case replication.XID_EVENT:
		return r.frame.decode(&r.frame.xid, data)
	default:
		return r.decodeOther(data)
	}
}

// decodeOther leaves an event to the parser, unless it is a rows event whose memory is at hand.
func (r *eventReader) decodeOther(data []byte) (*replication.BinlogEvent, error) {
	typ := replication.EventType(data[typeAt])
	keepsTableMaps := len(r.tableMaps) < maxTableMaps
	if !keepsTableMaps {
		clear(r.rowsEvents)
	}
	if e := r.rowsEvents[typ]; e != nil {
		e.RawData = data
		if err := e.Header.Decode(data); err != nil {
			return nil, err
		}
		return e, r.decodeRows(e.Event.(*replication.RowsEvent), data[replication.EventHeaderSize:])
	}

	e, err := r.parser.Parse(data)
	if err != nil {
		return nil, err
	}
	if _, isRows := e.Event.(*replication.RowsEvent); isRows && keepsTableMaps {
		r.rowsEvents[typ] = e
	}
	return e, nil
}

// decodeRows reads only the head of a rows event. It keeps the parser from forgetting the table maps, until there are too many.
func (r *eventReader) decodeRows(e *replication.RowsEvent, body []byte) error {
	n, err := e.DecodeHeader(body)
	r.rows = body[n:]
	if len(r.tableMaps) < maxTableMaps {
		e.Flags &^= replication.RowsEventStmtEndFlag
	} else if e.Flags&replication.RowsEventStmtEndFlag != 0 {
		clear(r.tableMaps)
	}
	return err
}

// A frame is the memory for the events that begin and end every transaction. The parser would allocate it for each.
type frame struct {
	event  replication.BinlogEvent
	header replication.EventHeader
	gtid   replication.GTIDEvent
	query  replication.QueryEvent
	xid    replication.XIDEvent
}

func (f *frame) decode(into replication.Event, data []byte) (*replication.BinlogEvent, error) {
	f.event = replication.BinlogEvent{RawData: data, Header: &f.header, Event: into}
	if err := f.header.Decode(data); err != nil {
		return &f.event, err
	}
	return &f.event, into.Decode(data[replication.EventHeaderSize:])
}

// decodeTableMap parses one only if it differs from the last of its table.
func (r *eventReader) decodeTableMap(data []byte) (*replication.BinlogEvent, error) {
	const idSize = 6
	body := data[replication.EventHeaderSize:]
	id := mysql.FixedLengthInt(body[:idSize])
	if last := r.tableMaps[id]; last != nil && bytes.Equal(body, last.RawData[replication.EventHeaderSize:]) {
		return last, last.Header.Decode(data)
	}
	e, err := r.parser.Parse(bytes.Clone(data)) // which it keeps
	r.tableMaps[id] = e
	return e, err
}

func (r *eventReader) decodeFormat(data []byte) (*replication.BinlogEvent, error) {
	e, err := r.parser.Parse(bytes.Clone(data)) // which it keeps
	if err != nil {
		return nil, err
	}
	clear(r.rowsEvents) // they were made for the format before
	format := e.Event.(*replication.FormatDescriptionEvent)
	r.checksummed = format.ChecksumAlgorithm == replication.BINLOG_CHECKSUM_ALG_CRC32
	format.ChecksumAlgorithm = replication.BINLOG_CHECKSUM_ALG_OFF // the parser reads on by this very value
	return e, nil
}

// inflate handles the events of a compressed transaction, but for the last, which it returns.
func (r *eventReader) inflate(payload io.Reader) (last Event, err error) {
	inflated, err := r.openPayload(payload)
	if err != nil {
		return last, errMalformed
	}
	for {
		_, err = io.ReadFull(inflated, r.innerHeader[:])
		if errors.Is(err, io.EOF) && last.BinlogEvent != nil {
			return last, nil
		} else if err != nil {
			return last, errMalformed
		}
		if last.BinlogEvent != nil {
			if err := r.handle(last); err != nil {
				return last, err
			}
		}
		size := int64(binary.LittleEndian.Uint32(r.innerHeader[sizeAt:]))
		last, err = r.parse(r.innerHeader[:], inflated, size-replication.EventHeaderSize)
		if err != nil {
			return last, err
		}
		last.Header.LogPos = 0 // it has no place of its own
	}
}

// openPayload passes over the fields before the events, each a type, a length and a value.
func (r *eventReader) openPayload(payload io.Reader) (io.Reader, error) {
	fields := bufio.NewReaderSize(payload, 64)
	compressed := true
	for {
		typ, err := fields.ReadByte()
		if err != nil {
			return nil, err
		}
		if typ == replication.OTW_PAYLOAD_HEADER_END_MARK {
			break
		}
		length, _ := fields.ReadByte() // a failure shows again below
		value := make([]byte, length)
		if _, err := io.ReadFull(fields, value); err != nil {
			return nil, err
		}
		if typ == replication.OTW_PAYLOAD_COMPRESSION_TYPE_FIELD {
			compressed = bytes.Equal(value, []byte{replication.ZSTD})
		}
	}
	if !compressed {
		return fields, nil
	}
	if r.inflater != nil {
		return r.inflater, r.inflater.Reset(fields)
	}
	var err error
	r.inflater, err = zstd.NewReader(fields, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true))
	return r.inflater, err
}

// Body returns the rows of a rows event, which MariaDB may have compressed.
func (e Event) Body() ([]byte, error) {
	if e.Cut {
		return nil, ErrTooLarge
	}
	switch e.Header.EventType {
	case replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1, replication.MARIADB_UPDATE_ROWS_COMPRESSED_EVENT_V1,
		replication.MARIADB_DELETE_ROWS_COMPRESSED_EVENT_V1:
	default:
		return e.rows, nil
	}
	// The low bits of the first byte count those that hold the inflated size.
	if len(e.rows) < 8 {
		return nil, errMalformed
	}
	sizeBytes := e.rows[0] & 7
	if mysql.BFixedLengthInt(e.rows[1:1+sizeBytes]) > maxEventBytes {
		return nil, ErrTooLarge
	}
	return mysql.DecompressMariadbData(e.rows)
}

// IsTentativeAlter reports whether MariaDB's GTID event opens the start or the rollback of a two-phase ALTER.
// The library does not read its extra flags.
func IsTentativeAlter(e Event) bool {
	const (
		flagsAt           = 12
		hasCommitID       = 0x02
		hasXID            = 0xc0
		startsOrRollsBack = 0x02 | 0x08
	)
	body := e.RawData[replication.EventHeaderSize:]
	extraAt := flagsAt + 1
	if body[flagsAt]&hasCommitID != 0 {
		extraAt += 8
	}
	return body[flagsAt]&hasXID == 0 && extraAt < len(body) && body[extraAt]&startsOrRollsBack != 0
}
