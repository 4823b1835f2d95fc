// Package retry sees deletes through: the first attempt, bounded retries, the
// delayed repeats, and a dead letter for what cannot be done. It acknowledges
// work only after all of that, so whoever holds the durable copy loses nothing
// in a crash. It knows no protocol.
package retry

import (
	"cmp"
	"container/heap"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/packed"
)

// Options configure an Engine.
type Options struct {
	// Delays say how long after the first delete each repeat is due.
	Delays []time.Duration
	// MaxRetries is how often a failed delete is tried again.
	MaxRetries int
	// Backoff is the wait before the first retry. It doubles up to MaxBackoff,
	// which by default is Backoff itself.
	Backoff, MaxBackoff time.Duration
	// MaxBytes bounds the memory of unfinished jobs. The default is 16 MiB.
	MaxBytes int64
	// MaxBatch is the size at which no further job joins a batch. The default
	// is 4096.
	MaxBatch int

	// Bury takes the deletes that were given up, and calls stored once their
	// dead letter is durable. It must not block.
	Bury func(dead []Dead, stored func())
	// Observe, if set, is told of each call to the cache. It must not block, or
	// keep the slices of the report.
	Observe func(Report)
}

// A Job is deletes that are acknowledged together.
type Job struct {
	// Deletes are copied.
	Deletes []sinks.Delete
	// Committed is when their cause was committed.
	Committed time.Time
	// Done, if set, is called once, when the last repeat of each is done or buried. It
	// is never called if the engine stops first. It must not block.
	Done func()
}

// Dead is a delete that was given up. Its Node is the one that failed.
type Dead struct {
	sinks.Delete
	Err       error
	Permanent bool
}

// A Report describes one call to the cache.
type Report struct {
	// Pass is 0 for first deletes, and counts the repeats from 1.
	Pass  int
	Retry bool
	Batch []sinks.Delete
	// Committed has the time of each job in the batch.
	Committed []time.Time
	Result    sinks.Result
	// Err is set if the cache as a whole was away.
	Err error
}

// An Engine works for one cache.
type Engine struct {
	cache sinks.Deleter
	opts  Options
	room  *semaphore.Weighted
	wake  chan struct{}

	mu    sync.Mutex
	queue schedule
}

// New returns an Engine. Nothing happens until Run is called. It panics if cache
// or Options.Bury is nil, or if a limit or a delay is negative.
func New(cache sinks.Deleter, opts Options) *Engine {
	opts.Delays = slices.Sorted(slices.Values(opts.Delays))
	switch {
	case cache == nil:
		panic("retry.New: the cache is nil")
	case opts.Bury == nil:
		panic("retry.New: Options.Bury is nil, so a delete that fails would have nowhere to go")
	case opts.MaxBytes < 0, opts.MaxBatch < 0, len(opts.Delays) > 0 && opts.Delays[0] < 0:
		panic("retry.New: a limit or a delay is negative")
	}
	opts.MaxBackoff = cmp.Or(opts.MaxBackoff, opts.Backoff)
	if opts.MaxBytes == 0 {
		opts.MaxBytes = 16 << 20
	}
	if opts.MaxBatch == 0 {
		opts.MaxBatch = 4096
	}
	if opts.Observe == nil {
		opts.Observe = func(Report) {}
	}
	return &Engine{cache: cache, opts: opts, room: semaphore.NewWeighted(opts.MaxBytes), wake: make(chan struct{}, 1)}
}

// Submit hands over a job. It blocks while the engine is full.
func (e *Engine) Submit(ctx context.Context, job Job) error {
	const perJob = 256
	for i := range job.Deletes {
		if op := job.Deletes[i].Op; op.Base() > sinks.OpBump {
			return fmt.Errorf("retry: a delete has the unknown op %d", op)
		}
	}
	deletes := packed.Pack(job.Deletes)
	weight := min(int64(perJob+len(deletes)), e.opts.MaxBytes)
	done := job.Done
	if err := e.room.Acquire(ctx, weight); err != nil {
		return err
	}
	c := &claim{committed: job.Committed, done: func() {
		e.room.Release(weight)
		if done != nil {
			done()
		}
	}}
	e.schedule(task{claim: c, deletes: deletes, due: time.Now()})
	select {
	case e.wake <- struct{}{}:
	default:
	}
	return nil
}

func (e *Engine) schedule(t task) {
	t.claim.hold()
	e.mu.Lock()
	defer e.mu.Unlock()
	heap.Push(&e.queue, &t)
}

// Run works until ctx ends, and returns its error.
func (e *Engine) Run(ctx context.Context) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var r round
	for ctx.Err() == nil {
		e.mu.Lock()
		next := r.gather(&e.queue, e.opts.MaxBatch)
		e.mu.Unlock()
		if len(r.tasks) > 0 {
			e.attempt(ctx, &r)
			continue
		}
		timer.Stop()
		if !next.IsZero() {
			timer.Reset(time.Until(next))
		}
		select {
		case <-timer.C:
		case <-e.wake:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// backoff returns the wait after so many failures: between half and all of the
// doubled interval, so that replicas do not retry in step.
func (e *Engine) backoff(failures int) time.Duration {
	d := e.opts.Backoff
	for ; failures > 0 && d < e.opts.MaxBackoff; failures-- {
		d *= 2
	}
	d = max(min(d, e.opts.MaxBackoff), time.Millisecond)
	return d/2 + rand.N(d/2+1)
}
