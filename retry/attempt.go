package retry

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/packed"
)

// A round is the tasks that share one call to the cache. Its slices are reused.
type round struct {
	tasks     []task
	batch     []sinks.Delete
	committed []time.Time
	// ends says where in batch the deletes of each task end.
	ends []int
}

// rounds are shared, so that an idle engine holds no memory.
var rounds = sync.Pool{New: func() any { return new(round) }}

func (r *round) reset() {
	clear(r.tasks)
	clear(r.batch)
	r.tasks = r.tasks[:0]
	r.batch = r.batch[:0]
	r.committed = r.committed[:0]
	r.ends = r.ends[:0]
}

func (r *round) add(t task) {
	r.tasks = append(r.tasks, t)
	for _, part := range t.deletes {
		r.batch = part.Unpack(r.batch)
	}
	r.committed = append(r.committed, t.committed...)
	r.ends = append(r.ends, len(r.batch))
}

// attempt sends a round. While the whole cache is away it waits, and spends no retry.
func (e *Engine) attempt(ctx context.Context, r *round) {
	report := Report{Retry: r.tasks[0].retries > 0, Batch: r.batch, Committed: r.committed}
	started := time.Now()
	for outages := 0; ; outages++ {
		report.Result, report.Err = e.cache.Delete(ctx, r.batch)
		if ctx.Err() != nil {
			return
		}
		e.opts.Observe(report)
		if report.Err == nil {
			break
		}
		if wait.For(ctx, min(e.backoff(outages), time.Second)) != nil {
			return
		}
	}

	e.notePace(len(r.batch), time.Since(started))

	failures := report.Result.Failures
	slices.SortStableFunc(failures, func(a, b sinks.Failure) int { return cmp.Compare(a.Index, b.Index) })
	for i, t := range r.tasks {
		n := 0
		for n < len(failures) && failures[n].Index < r.ends[i] {
			n++
		}
		e.settle(t, r.batch, failures[:n])
		failures = failures[n:]
	}
}

// settle ends an attempt at t. A failed delete goes on as a task of its own, for its node alone.
func (e *Engine) settle(t task, batch []sinks.Delete, failures []sinks.Failure) {
	defer t.release()
	var again, untried []sinks.Delete
	var dead []Dead
	for _, f := range failures {
		d := batch[f.Index]
		d.Node = f.Node
		switch {
		case f.Outage:
			untried = append(untried, d)
		case f.Permanent || t.retries >= e.opts.MaxRetries:
			dead = append(dead, Dead{Delete: d, Err: f.Err, Permanent: f.Permanent})
		default:
			again = append(again, d)
		}
	}
	if len(dead) > 0 {
		t.open.Add(1)
		e.opts.Bury(dead, t.release)
	}
	if len(untried) > 0 {
		e.schedule(&e.fresh, t.rest(untried, time.Now(), t.retries))
	}
	if len(again) > 0 {
		due := time.Now().Add(e.backoff(t.retries))
		e.schedule(&e.retries, t.rest(again, due, t.retries+1))
	}
}

// rest returns a task for some deletes of t that are still to be made.
func (t task) rest(deletes []sinks.Delete, due time.Time, retries int) task {
	return task{claim: t.claim, deletes: []packed.Deletes{packed.Pack(deletes)}, due: due, retries: retries}
}
