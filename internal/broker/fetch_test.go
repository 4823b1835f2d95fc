package broker

import (
	"context"
	"net"
	"testing"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/fetch"
	"github.com/stretchr/testify/require"
)

// A reply is a broker that always gives the same partitions of the topic t.
type reply []fetch.ResponsePartition

func (r reply) RoundTrip(context.Context, net.Addr, kafkago.Request) (kafkago.Response, error) {
	return &fetch.Response{Topics: []fetch.ResponseTopic{{Topic: "t", Partitions: r}}}, nil
}

func (r reply) from(t *testing.T, offset int64, isolation Isolation) (Page, error) {
	c := Client{Client: kafkago.Client{Transport: r}}
	return c.FetchOne(t.Context(), Request{From: []Place{{Partition{"t", 0}, offset}}, Isolation: isolation})
}

func batches(all ...protocol.RecordReader) protocol.RecordSet {
	return protocol.RecordSet{Records: &protocol.RecordStream{Records: all}}
}

func written(producer int64, offsets ...int64) protocol.RecordReader {
	var records []protocol.Record
	for _, offset := range offsets {
		records = append(records, protocol.Record{Offset: offset, Value: protocol.NewBytes([]byte("v"))})
	}
	return &protocol.RecordBatch{Attributes: protocol.Transactional, ProducerID: producer, BaseOffset: offsets[0], Records: protocol.NewRecordReader(records...)}
}

func ended(producer, offset int64) protocol.RecordReader {
	return &protocol.ControlBatch{ProducerID: producer, BaseOffset: offset, Records: protocol.NewRecordReader(protocol.Record{Offset: offset})}
}

func TestOnlyTheRecordsOfAnAbortedTransactionAndItsEndAreVoid(t *testing.T) {
	page, err := reply{{
		HighWatermark: 9, LastStableOffset: 7, AbortedTransactions: []fetch.ResponseTransaction{{ProducerID: 1, FirstOffset: 3}},
		RecordSet: batches(written(1, 0, 1), ended(1, 2), written(1, 3), written(2, 4), ended(1, 5), written(1, 6)),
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
	page, err := reply{{HighWatermark: 9, RecordSet: batches(written(1, 2))}}.from(t, 3, Uncommitted)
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
