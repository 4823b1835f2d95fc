package queue

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/gofrs/flock"

	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sources"
)

// Embedded is the Queue of a single worker. Its only buffer is the consumer's:
// the database's log is the durable copy, so a batch is safe once it is applied.
type Embedded struct {
	dir   string
	lock  *flock.Flock
	lanes map[string]*lane
}

type lane struct {
	consumer Consumer
	ready    chan struct{} // closed once consumer is set
	open     atomic.Int64
}

// NewEmbedded returns a queue for the caches, with its state in dir.
func NewEmbedded(dir string, caches []string) *Embedded {
	q := &Embedded{dir: dir, lock: flock.New(filepath.Join(dir, "lock")), lanes: map[string]*lane{}}
	for _, name := range caches {
		q.lanes[name] = &lane{ready: make(chan struct{})}
	}
	return q
}

// Open implements Queue.
func (q *Embedded) Open(ctx context.Context) (bool, error) { return false, q.Exclude(ctx, "") }

// Exclude implements Queue. It holds the lock until Close.
func (q *Embedded) Exclude(context.Context, string) error {
	if err := os.MkdirAll(q.dir, 0o750); err != nil {
		return fmt.Errorf("state_dir: %w", err)
	}
	ok, err := q.lock.TryLock()
	if err == nil && !ok {
		err = fmt.Errorf("a worker is running on %s; stop it first, or add a kafka section to run several", q.dir)
	}
	return err
}

// Run implements Queue.
func (q *Embedded) Run(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// Publish implements Queue.
func (q *Embedded) Publish(ctx context.Context, b Batch) error {
	var left atomic.Int32
	done := b.Done // b itself would keep its deletes in memory
	left.Store(int32(len(b.Deletes)))
	for cache, deletes := range b.Deletes {
		l := q.lanes[cache]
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

// Consume implements Queue. It is capture that waits for the last deletes.
func (q *Embedded) Consume(ctx context.Context, cache string, c Consumer) error {
	q.lanes[cache].consumer = c
	close(q.lanes[cache].ready)
	c.Assigned()
	return q.Run(ctx)
}

// Lead implements Queue.
func (q *Embedded) Lead(ctx context.Context, _ string, lead func(context.Context) error, _ func()) error {
	return lead(ctx)
}

// Backlog implements Queue.
func (q *Embedded) Backlog(_ context.Context, cache string) (int64, error) {
	return q.lanes[cache].open.Load(), nil
}

// Settle implements Queue. Here, a checkpoint passes only what is finished.
func (q *Embedded) Settle(context.Context, string) error { return nil }

// Check implements Queue.
func (q *Embedded) Check(ctx context.Context) ([]sources.Problem, error) {
	_, err := q.Checkpoints().Load(ctx)
	return nil, err
}

// Checkpoints implements Queue.
func (q *Embedded) Checkpoints() Store { return files(filepath.Join(q.dir, "checkpoints")) }

// Letters implements Queue.
func (q *Embedded) Letters() Store { return files(filepath.Join(q.dir, "dead-letters")) }

// Close implements Queue.
func (q *Embedded) Close() error { return q.lock.Close() }
