package kafka

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/queue/wire"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/packed"
)

const (
	outboxBytes = 1 << 20
	// Deletes that are late already wait up to linger for more, since each request costs the broker far more than a key.
	late   = time.Second
	linger = 20 * time.Millisecond
)

// A topicQueue is a queue.Queue in the topic of invalidations.
type topicQueue struct {
	*Backend
	// Whatever gathers in the outbox while Kafka acknowledges leaves as one request.
	outbox *queue.Outbox[parcel]
	// stalls holds the stalledOffset of each cachePartition.
	stalls sync.Map
}

// newOutbox returns one that ships at half of its room, so that the source can fill the other half meanwhile.
func newOutbox() *queue.Outbox[parcel] { return queue.NewOutbox[parcel](outboxBytes, outboxBytes/2) }

// A parcel is a batch that waits in the outbox.
type parcel struct {
	deletes   map[string]packed.Deletes
	committed time.Time
}

func (p parcel) isLate() bool { return !p.committed.IsZero() && time.Since(p.committed) > late }

// take waits for a parcel, and returns it with those behind it.
func take(ctx context.Context, outbox *queue.Outbox[parcel]) (queue.Shipment[parcel], error) {
	err := outbox.Await(ctx, time.Time{})
	if waiting := outbox.Peek().Items; err == nil && len(waiting) > 0 && waiting[0].isLate() {
		err = outbox.Linger(ctx, linger)
	}
	return outbox.Take(), err
}

// Publish implements queue.Queue.
func (q *topicQueue) Publish(ctx context.Context, b queue.Batch) error {
	p := parcel{deletes: map[string]packed.Deletes{}, committed: b.Committed}
	var unpackedBytes int64
	for cache, deletes := range b.Deletes {
		p.deletes[cache] = packed.Pack(deletes)
		unpackedBytes += packed.Bulk(deletes)
	}
	return q.outbox.Put(ctx, []parcel{p}, int(unpackedBytes), b.Done)
}

// Blocked implements queue.Queue. An outage of Kafka shows in its stores too.
func (*topicQueue) Blocked() error { return nil }

// Hurry implements queue.Queue.
func (q *topicQueue) Hurry() { q.outbox.Hurry() }

// Run implements queue.Queue.
func (q *topicQueue) Run(ctx context.Context) error {
	var e encoder
	turn := rand.N(1 << 16)
	for {
		shipment, err := take(ctx, q.outbox)
		if err != nil {
			return err
		}
		records := e.encode(shipment.Items)
		// Order does not matter, so each attempt may take another partition.
		err = q.retry(ctx, func() error {
			count, err := q.partitions(ctx, q.invalidations)
			turn++
			if err != nil {
				return err
			}
			return q.produce(ctx, q.invalidations, turn%count, records)
		})
		if err != nil {
			return err
		}
		q.outbox.Ack(shipment)
	}
}

// An encoder turns parcels into records, and uses the same memory each time to unpack them.
type encoder struct{ unpacked []sinks.Delete }

// encode merges the deletes of each cache into as few records as hold them. All bear the time of the oldest commit.
func (e *encoder) encode(parcels []parcel) (records []broker.Record) {
	merged := map[string][]packed.Deletes{}
	var oldest time.Time
	for _, p := range parcels {
		for cache, deletes := range p.deletes {
			merged[cache] = append(merged[cache], deletes)
		}
		if !p.committed.IsZero() && (oldest.IsZero() || p.committed.Before(oldest)) {
			oldest = p.committed
		}
	}
	for cache, parts := range merged {
		for _, part := range parts {
			e.unpacked = part.Unpack(e.unpacked)
		}
		for _, value := range wire.Records(e.unpacked, oldest) {
			records = append(records, broker.Record{Value: value, Headers: forCache(cache)})
		}
		clear(e.unpacked)
		e.unpacked = e.unpacked[:0]
	}
	return records
}
