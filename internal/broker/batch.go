package broker

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
)

const (
	// maxInflated is the most memory that the records of one reply take, and so those of one batch.
	maxInflated = 24 << 20
	// overhead is roughly what a record, or a header, takes besides its bytes.
	overhead = 128
)

var (
	errTooLarge  = fmt.Errorf("it takes more than %d MiB once it is inflated", maxInflated>>20)
	errOldFormat = errors.New("it has the format of Kafka before 0.11")
	errDamaged   = errors.New("it is damaged")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// A batch is records as they are stored, with their head.
type batch []byte

// These are places in the head of a batch.
const (
	lengthAt     = 8
	epochAt      = 12
	magicAt      = 16
	sumAt        = 17
	attributesAt = 21
	lastDeltaAt  = 23
	timeAt       = 27
	producerAt   = 43
	countAt      = 57
	headSize     = 61
)

// cutBatch returns nil if not all of the first batch is there, as at the end of a reply.
func cutBatch(data []byte) (b batch, rest []byte) {
	if len(data) <= magicAt {
		return nil, nil
	}
	size := lengthAt + 4 + int(binary.BigEndian.Uint32(data[lengthAt:]))
	if size > len(data) || size <= magicAt {
		return nil, nil
	}
	return data[:size], data[size:]
}

func (b batch) current() bool       { return b[magicAt] == 2 && len(b) >= headSize }
func (b batch) number(at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }
func (b batch) first() int64        { return b.number(0) }
func (b batch) producer() int64     { return b.number(producerAt) }
func (b batch) attributes() protocol.Attributes {
	return protocol.Attributes(binary.BigEndian.Uint16(b[attributesAt:]))
}

// end is the offset after it. An older batch bears that of its last record.
func (b batch) end() int64 {
	if !b.current() {
		return b.first() + 1
	}
	return b.first() + int64(binary.BigEndian.Uint32(b[lastDeltaAt:])) + 1
}

// records takes their memory out of room.
func (b batch) records(room *int) (records []Record, err error) {
	if !b.current() {
		return nil, errOldFormat
	}
	if crc32.Checksum(b[attributesAt:], castagnoli) != binary.BigEndian.Uint32(b[sumAt:]) {
		return nil, errDamaged
	}
	body, err := b.inflate(*room + 1)
	if err != nil {
		return nil, errDamaged
	}
	count := int(binary.BigEndian.Uint32(b[countAt:]))
	*room -= len(body) + count*overhead
	in := fields{rest: body}
	for len(records) < count && *room >= 0 && !in.short {
		records = append(records, b.nextRecord(&in, room))
	}
	switch {
	case *room < 0:
		return nil, errTooLarge
	case in.short:
		return nil, errDamaged
	}
	return records, nil
}

// inflate returns what follows the head. If that is compressed, it stops after so many bytes.
func (b batch) inflate(limit int) ([]byte, error) {
	codec := b.attributes().Compression().Codec()
	if codec == nil {
		return b[headSize:], nil
	}
	inflater := codec.NewReader(bytes.NewReader(b[headSize:]))
	defer inflater.Close()
	return io.ReadAll(io.LimitReader(inflater, int64(limit)))
}

// nextRecord takes the memory of the record's headers out of room.
func (b batch) nextRecord(in *fields, room *int) Record {
	r := Record{Epoch: int32(binary.BigEndian.Uint32(b[epochAt:]))}
	in.number() // its length
	in.take(1)  // its attributes
	r.Time = time.UnixMilli(b.number(timeAt) + in.number())
	r.Offset = b.first() + in.number()
	r.Key = in.bytes()
	r.Value = in.bytes()
	for left := in.number(); left > 0 && *room >= 0 && !in.short; left-- {
		name := string(in.bytes())
		r.Headers = append(r.Headers, kafkago.Header{Key: name, Value: in.bytes()})
		*room -= overhead
	}
	return r
}

// fields reads those of records.
type fields struct {
	rest []byte
	// short says that a field has run past the end.
	short bool
}

func (f *fields) number() int64 {
	n, size := binary.Varint(f.rest)
	if size <= 0 {
		f.short = true
		return 0
	}
	f.rest = f.rest[size:]
	return n
}

// bytes reads a length, and then so many.
func (f *fields) bytes() []byte { return f.take(f.number()) }

// take returns nil for a negative size, which stands for null.
func (f *fields) take(size int64) []byte {
	if size > int64(len(f.rest)) {
		f.short = true
	}
	if size < 0 || f.short {
		return nil
	}
	taken := f.rest[:size:size]
	f.rest = f.rest[size:]
	return taken
}
