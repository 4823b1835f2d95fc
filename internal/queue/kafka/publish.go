package kafka

import (
	"context"
	"math/rand/v2"
	"slices"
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
	batches chan queue.Batch
	room    *semaphore.Weighted
}

func newOutbox() outbox {
	return outbox{make(chan queue.Batch, 1024), semaphore.NewWeighted(outboxBytes)}
}

func weight(b queue.Batch) (bytes int64) {
	for _, deletes := range b.Deletes {
		bytes += packed.Bulk(deletes)
	}
	return min(bytes, outboxBytes)
}

// take waits for a batch, and returns it with those behind it.
func (o outbox) take(ctx context.Context) (batches []queue.Batch) {
	select {
	case b := <-o.batches:
		batches = append(batches, b)
	case <-ctx.Done():
		return nil
	}
	if committed := batches[0].Committed; !committed.IsZero() && time.Since(committed) > late {
		batches = o.fill(batches)
	}
	for range len(o.batches) {
		batches = append(batches, <-o.batches)
	}
	return batches
}

// fill stops at half of the room, so that the source can fill the other while these are in flight.
func (o outbox) fill(batches []queue.Batch) []queue.Batch {
	timer := time.NewTimer(linger)
	defer timer.Stop()
	for bytes := weight(batches[0]); bytes < outboxBytes/2; {
		select {
		case b := <-o.batches:
			batches = append(batches, b)
			bytes += weight(b)
		case <-timer.C:
			return batches
		}
	}
	return batches
}

// Publish implements queue.Queue.
func (q *topicQueue) Publish(ctx context.Context, b queue.Batch) error {
	if err := q.outbox.room.Acquire(ctx, weight(b)); err != nil {
		return err
	}
	select {
	case q.outbox.batches <- b:
		return nil
	case <-ctx.Done():
		q.outbox.room.Release(weight(b))
		return ctx.Err()
	}
}

// Blocked implements queue.Queue. An outage of Kafka shows in its stores too.
func (*topicQueue) Blocked() error { return nil }

// Run implements queue.Queue.
func (q *topicQueue) Run(ctx context.Context) error {
	turn := rand.N(1 << 16)
	for {
		batches := q.outbox.take(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		records := encode(batches)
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
		for _, b := range batches {
			q.outbox.room.Release(weight(b))
			b.Done()
		}
	}
}

func encode(batches []queue.Batch) (records []broker.Record) {
	merged := map[string][][]sinks.Delete{}
	var oldest time.Time
	for _, b := range batches {
		for cache, deletes := range b.Deletes {
			merged[cache] = append(merged[cache], deletes)
		}
		if !b.Committed.IsZero() && (oldest.IsZero() || b.Committed.Before(oldest)) {
			oldest = b.Committed
		}
	}
	for cache, parts := range merged {
		deletes := parts[0]
		if len(parts) > 1 {
			deletes = slices.Concat(parts...)
		}
		for _, value := range wire.Records(deletes, oldest) {
			records = append(records, broker.Record{Value: value, Headers: forCache(cache)})
		}
	}
	return records
}
