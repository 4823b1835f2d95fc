// Package retry makes one pass over deletes: the first attempt, bounded retries, and a
// dead letter for what cannot be done. It acknowledges work only after all of that, so
// whoever holds the durable copy loses nothing in a crash. It knows no protocol.
package retry

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/invalidator/invalidator/internal/memory"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/packed"
)

// Options configure an Engine.
type Options struct {
	// MaxRetries is how often a failed delete is tried again.
	MaxRetries int
	// Backoff is the wait before the first retry. It doubles up to MaxBackoff.
	Backoff, MaxBackoff time.Duration
	// MaxBytes bounds the memory of unfinished jobs, or an eighth of it does while the process is short. The default is 2 MiB.
	MaxBytes int64
	// MaxBatch is the size at which no further job joins a batch. The default is 4096.
	// A cache that proves quick gets more.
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
	// Deletes may come in any number of parts, which spares the caller a copy.
	Deletes []packed.Deletes
	// Committed is when their causes were committed.
	Committed []time.Time
	// Done is called once each is done or buried. It is never called if the engine
	// stops first. It must not block.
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
	Retry bool
	Batch []sinks.Delete
	// Committed has the times of the jobs in the batch.
	Committed []time.Time
	Result    sinks.Result
	// Err is set if the cache as a whole was away.
	Err error
}

// An Engine makes one call to its cache at a time, for all the jobs that wait.
type Engine struct {
	cache  sinks.Deleter
	opts   Options
	room   *semaphore.Weighted
	memory *memory.Account
	wake   wait.Signal
	// quickBatch is how many deletes the cache would take in quickCall, by its last call.
	quickBatch int

	mu sync.Mutex
	// Both lists are in the order in which they are due.
	fresh, retries []task
}

// A task is some deletes of one job.
type task struct {
	*claim
	deletes []packed.Deletes
	due     time.Time
	retries int
}

// A claim keeps a job unacknowledged while any task or burial of it is open.
type claim struct {
	committed []time.Time
	open      atomic.Int32
	done      func()
}

func (c *claim) release() {
	if c.open.Add(-1) == 0 {
		c.done()
	}
}

// New returns an Engine. Nothing happens until Run is called.
func New(cache sinks.Deleter, opts Options) *Engine {
	opts.MaxBytes = cmp.Or(opts.MaxBytes, 2<<20)
	opts.MaxBatch = cmp.Or(opts.MaxBatch, 4096)
	if opts.Observe == nil {
		opts.Observe = func(Report) {}
	}
	return &Engine{cache: cache, opts: opts, room: semaphore.NewWeighted(opts.MaxBytes), memory: memory.Batches.Open(), wake: wait.NewSignal()}
}

// Submit hands over a job. It blocks while the engine is full.
func (e *Engine) Submit(ctx context.Context, job Job) error {
	const (
		perJob  = 256
		perPart = 16
	)
	bytes := perJob
	for _, part := range job.Deletes {
		bytes += perPart + len(part)
	}
	done := job.Done // the job itself would keep its deletes in memory
	weight := int64(bytes)
	if e.memory.Short() {
		weight *= 8
	}
	weight = min(weight, e.opts.MaxBytes)
	if err := wait.Acquire(ctx, e.room, weight); err != nil {
		return err
	}
	e.memory.Add(bytes)
	c := &claim{committed: job.Committed, done: func() {
		e.memory.Add(-bytes)
		e.room.Release(weight)
		done()
	}}
	e.schedule(&e.fresh, task{claim: c, deletes: job.Deletes, due: time.Now()})
	e.wake.Ring()
	return nil
}

func (e *Engine) schedule(list *[]task, t task) {
	t.open.Add(1)
	e.mu.Lock()
	defer e.mu.Unlock()
	i := len(*list)
	for i > 0 && (*list)[i-1].due.After(t.due) {
		i--
	}
	*list = slices.Insert(*list, i, t)
}

// Run works until ctx ends, and returns its error.
func (e *Engine) Run(ctx context.Context) error {
	defer e.memory.Set(0)
	for ctx.Err() == nil {
		r := rounds.Get().(*round)
		next := e.gather(r)
		isIdle := len(r.tasks) == 0
		if !isIdle {
			e.attempt(ctx, r)
		}
		r.reset()
		rounds.Put(r)
		if isIdle {
			_ = e.wake.Wait(ctx, next) // the loop sees that ctx has ended
		}
	}
	return ctx.Err()
}

// A cache is idle between two calls. So it gets as many deletes as it takes in quickCall, up to maxQuickBatch.
const (
	quickCall     = 20 * time.Millisecond
	maxQuickBatch = 20 << 10
)

// notePace takes the time of a call to the cache.
func (e *Engine) notePace(deletes int, took time.Duration) {
	perQuickCall := time.Duration(deletes) * quickCall / max(took, time.Millisecond)
	e.quickBatch = min(int(perQuickCall), maxQuickBatch)
}

// batchLimit returns the size at which no further job joins a batch.
func (e *Engine) batchLimit() int {
	if e.memory.Short() {
		return e.opts.MaxBatch
	}
	return max(e.opts.MaxBatch, e.quickBatch)
}

// gather fills r from the list that has been due for longer. If none is due, it returns when one will be.
func (e *Engine) gather(r *round) (next time.Time) {
	limit := e.batchLimit()
	e.mu.Lock()
	defer e.mu.Unlock()
	list := &e.fresh
	if len(e.retries) > 0 && (len(e.fresh) == 0 || e.retries[0].due.Before(e.fresh[0].due)) {
		list = &e.retries
	}
	for now := time.Now(); len(*list) > 0 && len(r.batch) < limit; {
		if (*list)[0].due.After(now) {
			return (*list)[0].due
		}
		r.add((*list)[0])
		(*list)[0] = task{}
		*list = (*list)[1:]
	}
	return next
}

// backoff returns the wait after so many failures.
func (e *Engine) backoff(failures int) time.Duration {
	pause := wait.Backoff{First: e.opts.Backoff, Longest: e.opts.MaxBackoff}.After(failures)
	return wait.Jitter(max(pause, time.Millisecond))
}
