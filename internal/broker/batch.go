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
	"github.com/segmentio/kafka-go/protocol/fetch"
)

// The library inflates every batch of a reply, however large. So it is given a
// reply of ours, in which the records stay bytes, and they are read here.
func init() { protocol.Register(&fetch.Request{}, &FetchReply{}) } //nolint:gochecknoinits // before any request

// A FetchReply is what a transport returns for a fetch.
type FetchReply struct {
	ThrottleTimeMs int32        `kafka:"min=v1,max=v11"`
	ErrorCode      int16        `kafka:"min=v7,max=v11"`
	SessionID      int32        `kafka:"min=v7,max=v11"`
	Topics         []TopicReply `kafka:"min=v0,max=v11"`
}

// ApiKey implements protocol.Message.
func (*FetchReply) ApiKey() protocol.ApiKey { return protocol.Fetch } //nolint:revive // the library's name

// A TopicReply is part of a FetchReply.
type TopicReply struct {
	Topic      string           `kafka:"min=v0,max=v11"`
	Partitions []PartitionReply `kafka:"min=v0,max=v11"`
}

// A PartitionReply is part of a TopicReply.
type PartitionReply struct {
	Partition            int32                       `kafka:"min=v0,max=v11"`
	ErrorCode            int16                       `kafka:"min=v0,max=v11"`
	HighWatermark        int64                       `kafka:"min=v0,max=v11"`
	LastStableOffset     int64                       `kafka:"min=v4,max=v11"`
	LogStartOffset       int64                       `kafka:"min=v5,max=v11"`
	AbortedTransactions  []fetch.ResponseTransaction `kafka:"min=v4,max=v11"`
	PreferredReadReplica int32                       `kafka:"min=v11,max=v11"`
	Batches              []byte                      `kafka:"min=v0,max=v11,nullable"`
}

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
const lengthAt, epochAt, magicAt, sumAt, attributesAt, lastDeltaAt, timeAt, producerAt, countAt, headSize = 8, 12, 16, 17, 21, 23, 27, 43, 57, 61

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
	if crc32.Checksum(b[attributesAt:], castagnoli) != binary.BigEndian.Uint32(b[sumAt:]) {
		return nil, errDamaged
	}
	in := fields{rest: b[headSize:]}
	if codec := b.attributes().Compression().Codec(); codec != nil {
		inflater := codec.NewReader(bytes.NewReader(in.rest))
		defer inflater.Close()
		if in.rest, err = io.ReadAll(io.LimitReader(inflater, int64(*room)+1)); err != nil {
			return nil, errDamaged
		}
	}
	count := int(binary.BigEndian.Uint32(b[countAt:]))
	for *room -= len(in.rest) + count*overhead; len(records) < count && *room >= 0 && !in.short; {
		in.number() // its length
		in.take(1)  // its attributes
		r := Record{Time: time.UnixMilli(b.number(timeAt) + in.number()), Offset: b.first() + in.number(), Key: in.take(in.number()), Value: in.take(in.number())}
		for n := in.number(); n > 0 && *room >= 0 && !in.short; n-- {
			r.Headers, *room = append(r.Headers, kafkago.Header{Key: string(in.take(in.number())), Value: in.take(in.number())}), *room-overhead
		}
		r.Epoch = int32(binary.BigEndian.Uint32(b[epochAt:]))
		records = append(records, r)
	}
	switch {
	case *room < 0:
		return nil, errTooLarge
	case in.short:
		return nil, errDamaged
	}
	return records, nil
}

// fields reads those of records.
type fields struct {
	rest  []byte
	short bool
}

func (f *fields) number() int64 {
	n, size := binary.Varint(f.rest)
	f.rest, f.short = f.rest[max(size, 0):], f.short || size <= 0
	return n
}

// take returns nil for a negative size, which stands for null.
func (f *fields) take(size int64) (taken []byte) {
	if f.short = f.short || size > int64(len(f.rest)); size >= 0 && !f.short {
		taken, f.rest = f.rest[:size:size], f.rest[size:]
	}
	return taken
}
