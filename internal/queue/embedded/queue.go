package embedded

import (
	"context"
	"sync/atomic"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/retry"
)

// A Queue is a queue.Queue with a lane for each cache. Its only buffer is the
// consumer's: the database's log is the durable copy, so a batch is safe once it
// is applied.
type Queue map[string]*lane

// NewQueue returns a Queue for the caches.
func NewQueue(caches []string) Queue {
	q := Queue{}
	for _, name := range caches {
		q[name] = &lane{ready: make(chan struct{})}
	}
	return q
}

type lane struct {
	consumer queue.Consumer
	ready    chan struct{} // closed once consumer is set
	open     atomic.Int64
}

// Run implements queue.Queue.
func (q Queue) Run(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// Publish implements queue.Queue.
func (q Queue) Publish(ctx context.Context, b queue.Batch) error {
	var left atomic.Int32
	done := b.Done // b itself would keep its deletes in memory
	left.Store(int32(len(b.Deletes)))
	for cache, deletes := range b.Deletes {
		l := q[cache]
		select {
		case <-l.ready:
		case <-ctx.Done():
			return ctx.Err()
		}
		l.open.Add(1)
		err := l.consumer.Submit(ctx, retry.Job{Deletes: deletes, Committed: b.Committed, Done: func() {
			l.open.Add(-1)
			if left.Add(-1) == 0 {
				done()
			}
		}})
		if err != nil {
			return err
		}
	}
	return nil
}

// Consume implements queue.Queue. It is capture that waits for the last deletes.
func (q Queue) Consume(ctx context.Context, cache string, c queue.Consumer) error {
	q[cache].consumer = c
	close(q[cache].ready)
	c.Assigned()
	return q.Run(ctx)
}

// Backlog implements queue.Queue.
func (q Queue) Backlog(_ context.Context, cache string) (queue.Backlog, error) {
	return queue.Backlog{Records: q[cache].open.Load()}, nil
}

// Settle implements queue.Queue. Here, a checkpoint passes only what is finished.
func (q Queue) Settle(context.Context, string) error { return nil }
