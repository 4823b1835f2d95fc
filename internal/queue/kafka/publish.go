package kafka

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/queue/wire"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/packed"
)

const (
	outboxBytes = 1 << 20
	// Deletes that are late already wait up to linger for more, since each request costs the broker far more than a key.
	late, linger = time.Second, 20 * time.Millisecond
)

// A topicQueue is a queue.Queue in the topic of invalidations.
type topicQueue struct {
	*Backend
	outbox outbox
	halts  sync.Map // of each reading
}

// An outbox lets the source read on while Kafka acknowledges. Whatever gathers
// in it meanwhile leaves as one request.
type outbox struct {
	parcels chan parcel
	room    *semaphore.Weighted
}

func newOutbox() outbox {
	return outbox{make(chan parcel, 1024), semaphore.NewWeighted(outboxBytes)}
}

// A parcel is a batch that waits in the outbox. Its weight is what its deletes take once they are unpacked.
type parcel struct {
	deletes   map[string]packed.Deletes
	weight    int64
	committed time.Time
	done      func()
}

func pack(b queue.Batch) parcel {
	p := parcel{deletes: map[string]packed.Deletes{}, committed: b.Committed, done: b.Done}
	for cache, deletes := range b.Deletes {
		p.deletes[cache] = packed.Pack(deletes)
		p.weight = min(p.weight+packed.Bulk(deletes), outboxBytes)
	}
	return p
}

// take waits for a parcel, and returns it with those behind it.
func (o outbox) take(ctx context.Context) (parcels []parcel) {
	select {
	case p := <-o.parcels:
		parcels = append(parcels, p)
	case <-ctx.Done():
		return nil
	}
	if committed := parcels[0].committed; !committed.IsZero() && time.Since(committed) > late {
		parcels = o.fill(parcels)
	}
	for range len(o.parcels) {
		parcels = append(parcels, <-o.parcels)
	}
	return parcels
}

// fill stops at half of the room, so that the source can fill the other while these are in flight.
func (o outbox) fill(parcels []parcel) []parcel {
	timer := time.NewTimer(linger)
	defer timer.Stop()
	for bytes := parcels[0].weight; bytes < outboxBytes/2; {
		select {
		case p := <-o.parcels:
			parcels = append(parcels, p)
			bytes += p.weight
		case <-timer.C:
			return parcels
		}
	}
	return parcels
}

// Publish implements queue.Queue.
func (q *topicQueue) Publish(ctx context.Context, b queue.Batch) error {
	p := pack(b)
	if err := q.outbox.room.Acquire(ctx, p.weight); err != nil {
		return err
	}
	select {
	case q.outbox.parcels <- p:
		return nil
	case <-ctx.Done():
		q.outbox.room.Release(p.weight)
		return ctx.Err()
	}
}

// Blocked implements queue.Queue. An outage of Kafka shows in its stores too.
func (*topicQueue) Blocked() error { return nil }

// Hurry implements queue.Queue. Batches wait only while their source is far behind.
func (*topicQueue) Hurry() {}

// Run implements queue.Queue.
func (q *topicQueue) Run(ctx context.Context) error {
	var e encoder
	turn := rand.N(1 << 16)
	for {
		parcels := q.outbox.take(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		records := e.encode(parcels)
		// Order does not matter, so each attempt may take another partition.
		err := q.retry(ctx, func() error {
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
		for _, p := range parcels {
			q.outbox.room.Release(p.weight)
			p.done()
		}
	}
}

// An encoder turns parcels into records, and uses the same memory each time to unpack them.
type encoder struct{ unpacked []sinks.Delete }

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
