package kafka

import (
	"context"
	"fmt"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/invalidator/invalidator/internal/broker"
)

// maxRequestBytes stays under the 1 MiB that a topic takes at once by default.
const maxRequestBytes = 900 << 10

// cacheHeader names the cache that a record is for.
const cacheHeader = "cache"

func forCache(cache string) []kafkago.Header {
	return []kafkago.Header{{Key: cacheHeader, Value: []byte(cache)}}
}

func cacheOf(r broker.Record) (cache string) {
	for _, h := range r.Headers {
		if h.Key == cacheHeader {
			cache = string(h.Value)
		}
	}
	return cache
}

// produce appends records, and returns once every in-sync replica has them.
func (b *Backend) produce(ctx context.Context, topic string, partition int, records []broker.Record) error {
	for len(records) > 0 {
		var request []kafkago.Record
		for size := 0; len(records) > 0; records = records[1:] {
			r := records[0]
			size += len(r.Key) + len(r.Value) + 128
			if size > maxRequestBytes && len(request) > 0 {
				break
			}
			request = append(request, kafkago.Record{Key: kafkago.NewBytes(r.Key), Value: kafkago.NewBytes(r.Value), Headers: r.Headers})
		}
		reply, err := b.client.Produce(ctx, &kafkago.ProduceRequest{
			Topic:        topic,
			Partition:    partition,
			RequiredAcks: kafkago.RequireAll,
			Records:      kafkago.NewRecordReader(request...),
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

// fetch returns some records from an offset on. If there are none it waits that long for one. It reads
// uncommitted records too: a delete does no harm, and an open transaction must not hold up the records behind it.
func (b *Backend) fetch(ctx context.Context, topic string, partition int, from int64, patience time.Duration) (broker.Page, error) {
	place := broker.Place{Partition: broker.Partition{Topic: topic, ID: partition}, Offset: from}
	return b.client.FetchOne(ctx, broker.Request{
		From:      []broker.Place{place},
		Isolation: broker.Uncommitted,
		MaxBytes:  256 << 10,
		Patience:  patience,
	})
}

func (b *Backend) spans(ctx context.Context, topic string, ids ...int) (map[int]broker.Span, error) {
	var partitions []broker.Partition
	for _, id := range ids {
		partitions = append(partitions, broker.Partition{Topic: topic, ID: id})
	}
	found, err := b.client.Spans(ctx, partitions, broker.Uncommitted)
	spans := map[int]broker.Span{}
	for p, span := range found {
		spans[p.ID] = span
	}
	return spans, err
}

// allPartitions returns those of the topic of invalidations.
func (b *Backend) allPartitions(ctx context.Context) (ids []int, _ error) {
	count, err := b.partitions(ctx, b.invalidations)
	if err != nil {
		return nil, err
	}
	for id := range count {
		ids = append(ids, id)
	}
	return ids, nil
}

// allSpans returns what each of them holds.
func (b *Backend) allSpans(ctx context.Context) (map[int]broker.Span, error) {
	ids, err := b.allPartitions(ctx)
	if err != nil {
		return nil, err
	}
	return b.spans(ctx, b.invalidations, ids...)
}
