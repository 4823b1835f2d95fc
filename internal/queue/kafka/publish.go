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
	"github.com/invalidator/invalidator/internal/queue/packed"
	"github.com/invalidator/invalidator/internal/queue/wire"
	"github.com/invalidator/invalidator/sinks"
)

const outboxBytes = 1 << 20

// A topicQueue is a queue.Queue in the topic of invalidations.
type topicQueue struct {
	*Backend
	outbox outbox
	halts  sync.Map // of each lane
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

// Run implements queue.Queue.
func (q *topicQueue) Run(ctx context.Context) error {
	turn := rand.N(1 << 16)
	for {
		var batches []queue.Batch
		select {
		case b := <-q.outbox.batches:
			batches = append(batches, b)
		case <-ctx.Done():
			return ctx.Err()
		}
		for range len(q.outbox.batches) {
			batches = append(batches, <-q.outbox.batches)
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
