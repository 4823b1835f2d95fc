package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
)

// maxRequestBytes stays under the 1 MiB that a topic takes at once by default.
const maxRequestBytes = 900 << 10

// A record is one of a partition's.
type record struct {
	offset     int64
	key, value []byte
	// cache is the header of that name.
	cache string
	// control marks the end of some producer's transaction, and holds nothing.
	control bool
}

// produce appends records, and returns once every in-sync replica has them.
func (b *Backend) produce(ctx context.Context, topic string, partition int, records []record) error {
	for len(records) > 0 {
		var request []kafkago.Record
		for size := 0; len(records) > 0; records = records[1:] {
			r := records[0]
			size += len(r.key) + len(r.value) + len(r.cache) + 32
			if size > maxRequestBytes && len(request) > 0 {
				break
			}
			out := kafkago.Record{Key: kafkago.NewBytes(r.key), Value: kafkago.NewBytes(r.value)}
			if r.cache != "" {
				out.Headers = []kafkago.Header{{Key: "cache", Value: []byte(r.cache)}}
			}
			request = append(request, out)
		}
		reply, err := b.client.Produce(ctx, &kafkago.ProduceRequest{
			Topic: topic, Partition: partition, RequiredAcks: kafkago.RequireAll, Records: kafkago.NewRecordReader(request...),
		})
		if err == nil {
			err = reply.Error
		}
		if err != nil {
			return fmt.Errorf("write to %s: %w", topic, err)
		}
	}
	return nil
}

// fetch returns some records from an offset on, and the end of the partition.
// If there are none it waits that long for one. It reads uncommitted records too: a
// delete does no harm, and an open transaction must not hold up the records behind it.
func (b *Backend) fetch(ctx context.Context, topic string, partition int, from int64, patience time.Duration) (records []record, end int64, err error) {
	request := &kafkago.FetchRequest{Topic: topic, Partition: partition, Offset: from, MaxBytes: 256 << 10, MaxWait: patience}
	if patience > 0 {
		request.MinBytes = 1
	}
	reply, err := b.client.Fetch(ctx, request)
	if err == nil {
		err = reply.Error
	}
	if err == nil {
		records, err = readRecords(reply.Records)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("read %s: %w", topic, err)
	}
	// A broker sends whole batches, which may start before the offset.
	return slices.DeleteFunc(records, func(r record) bool { return r.offset < from }), reply.HighWatermark, nil
}

// readRecords goes batch by batch, since the library's own stream hides control records.
func readRecords(all kafkago.RecordReader) (records []record, err error) {
	stream, ok := all.(*protocol.RecordStream)
	if !ok {
		return nil, nil
	}
	for _, batch := range stream.Records {
		_, control := batch.(*protocol.ControlBatch)
		for {
			in, err := batch.ReadRecord()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return nil, err
			}
			r := record{offset: in.Offset, control: control}
			for _, h := range in.Headers {
				if h.Key == "cache" {
					r.cache = string(h.Value)
				}
			}
			if err := errors.Join(take(in.Key, &r.key), take(in.Value, &r.value)); err != nil {
				return nil, err
			}
			records = append(records, r)
		}
	}
	return records, nil
}

func take(from kafkago.Bytes, to *[]byte) (err error) {
	if from == nil {
		return nil
	}
	*to, err = kafkago.ReadAll(from)
	return errors.Join(err, from.Close())
}

// A span is the offsets that a partition holds: from first up to, not including, end.
type span struct{ first, end int64 }

func (b *Backend) spans(ctx context.Context, topic string, partitions ...int) (map[int]span, error) {
	var asked []kafkago.OffsetRequest
	for _, p := range partitions {
		asked = append(asked, kafkago.FirstOffsetOf(p), kafkago.LastOffsetOf(p))
	}
	reply, err := b.client.ListOffsets(ctx, &kafkago.ListOffsetsRequest{Topics: map[string][]kafkago.OffsetRequest{topic: asked}})
	if err != nil {
		return nil, fmt.Errorf("list the offsets of %s: %w", topic, err)
	}
	spans := map[int]span{}
	for _, p := range reply.Topics[topic] {
		if p.Error != nil {
			return nil, fmt.Errorf("list the offsets of %s: %w", topic, p.Error)
		}
		spans[p.Partition] = span{p.FirstOffset, p.LastOffset}
	}
	return spans, nil
}
