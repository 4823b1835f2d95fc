package broker

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"net"
	"slices"
	"testing"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/fetch"
	"github.com/stretchr/testify/require"
)

// A reply is a broker that always gives the same partitions of the topic t.
type reply []PartitionReply

func (r reply) RoundTrip(context.Context, net.Addr, kafkago.Request) (kafkago.Response, error) {
	return &FetchReply{Topics: []TopicReply{{Topic: "t", Partitions: r}}}, nil
}

func (r reply) from(t *testing.T, offset int64, isolation Isolation) (Page, error) {
	c := Client{Client: kafkago.Client{Transport: r}}
	return c.FetchOne(t.Context(), Request{From: []Place{{Partition{"t", 0}, offset}}, Isolation: isolation})
}

func batches(all ...batch) []byte { return slices.Concat(all...) }

// encoded has the library write a batch, and then gives it its place and its producer.
func encoded(attributes protocol.Attributes, producer, offset int64, values ...[]byte) batch {
	var records []protocol.Record
	for _, value := range values {
		records = append(records, protocol.Record{Time: time.UnixMilli(7), Value: protocol.NewBytes(value), Headers: []protocol.Header{{Key: "k", Value: []byte("h")}}})
	}
	var out bytes.Buffer
	if _, err := (&protocol.RecordSet{Version: 2, Attributes: attributes, Records: protocol.NewRecordReader(records...)}).WriteTo(&out); err != nil {
		panic(err)
	}
	b := out.Bytes()[4:]
	binary.BigEndian.PutUint64(b, uint64(offset))
	binary.BigEndian.PutUint64(b[producerAt:], uint64(producer))
	binary.BigEndian.PutUint32(b[sumAt:], crc32.Checksum(b[attributesAt:], castagnoli))
	return b
}

func written(producer int64, offsets ...int64) batch {
	return encoded(protocol.Transactional, producer, offsets[0], make([][]byte, len(offsets))...)
}

func ended(producer, offset int64) batch { return encoded(protocol.Control, producer, offset, nil) }

func TestEveryCompressionIsRead(t *testing.T) {
	for _, codec := range []protocol.Attributes{0, protocol.Gzip, protocol.Snappy, protocol.Lz4, protocol.Zstd} {
		whole := encoded(codec, 1, 4, []byte("v"))
		page, err := reply{{Batches: batches(whole, whole[:len(whole)-1])}}.from(t, 4, Uncommitted)
		require.NoError(t, err)
		require.Equal(t, []Record{{Offset: 4, Epoch: -1, Time: time.UnixMilli(7), Value: []byte("v"), Headers: []kafkago.Header{{Key: "k", Value: []byte("h")}}}}, page.Records)
	}
}

func TestABatchThatInflatesPastTheLimitIsSkippedAndThoseThatFitAloneAreNot(t *testing.T) {
	large := make([]byte, maxInflated*2/3)
	all := []batch{encoded(protocol.Zstd, 1, 0, large), encoded(protocol.Zstd, 1, 1, large), encoded(protocol.Zstd, 1, 2, large, large), written(1, 4)}
	var offset int64
	for i, want := range []int{1, 1, 0, 1} {
		page, err := reply{{Batches: batches(all[i:]...)}}.from(t, offset, Uncommitted)
		require.NoError(t, err)
		require.Len(t, page.Records, want)
		require.Equal(t, want == 0, errors.Is(page.Skipped, errTooLarge))
		offset = page.Next
	}
	require.EqualValues(t, 5, offset)
}

func TestOnlyTheRecordsOfAnAbortedTransactionAndItsEndAreVoid(t *testing.T) {
	page, err := reply{{
		HighWatermark: 9, LastStableOffset: 7, AbortedTransactions: []fetch.ResponseTransaction{{ProducerID: 1, FirstOffset: 3}},
		Batches: batches(written(1, 0, 1), ended(1, 2), written(1, 3), written(2, 4), ended(1, 5), written(1, 6)),
	}}.from(t, 1, Committed)
	require.NoError(t, err)
	void := map[int64]bool{}
	for _, r := range page.Records {
		void[r.Offset] = r.Void
	}
	require.Equal(t, map[int64]bool{1: false, 2: true, 3: true, 4: false, 5: true, 6: false}, void)
	require.Equal(t, []int64{7, 7}, []int64{page.Next, page.End})
}

func TestAReaderMovesOnThroughABatchThatCompactionEmptied(t *testing.T) {
	b := written(1, 2)
	binary.BigEndian.PutUint32(b[lastDeltaAt:], 1)
	binary.BigEndian.PutUint32(b[sumAt:], crc32.Checksum(b[attributesAt:], castagnoli))
	page, err := reply{{HighWatermark: 9, Batches: b}}.from(t, 3, Uncommitted)
	require.NoError(t, err)
	require.Empty(t, page.Records)
	require.EqualValues(t, 4, page.Next)
}

func TestExpiredRecordsAndAMissingPartitionAreErrors(t *testing.T) {
	_, err := reply{{ErrorCode: int16(kafkago.OffsetOutOfRange)}}.from(t, 0, Uncommitted)
	require.ErrorIs(t, err, kafkago.OffsetOutOfRange)
	_, err = reply{}.from(t, 0, Uncommitted)
	require.ErrorIs(t, err, protocol.ErrNoPartition)
}

type throttled struct{}

func (throttled) RoundTrip(context.Context, net.Addr, kafkago.Request) (kafkago.Response, error) {
	return &FetchReply{ThrottleTimeMs: 700}, nil
}

func TestAReplyThatAQuotaHasEmptiedSaysSo(t *testing.T) {
	c := Client{Client: kafkago.Client{Transport: throttled{}}}
	_, err := c.FetchOne(t.Context(), Request{From: []Place{{Partition{"t", 0}, 0}}})
	require.ErrorContains(t, err, "over a quota")
}
