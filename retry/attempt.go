package retry

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/packed"
)

var errStrayFailure = errors.New("the cache reported a failure that lies outside its batch")

// attempt sends a round. While the whole cache is away it waits, and spends no retry.
func (e *Engine) attempt(ctx context.Context, r *round) {
	report := Report{Pass: r.tasks[0].pass, Retry: r.tasks[0].retries > 0, Batch: r.batch, Committed: r.committed}
	for outages := 0; ; outages++ {
		report.Result, report.Err = e.cache.Delete(ctx, r.batch)
		if ctx.Err() != nil {
			return
		}
		if slices.ContainsFunc(report.Result.Failures, func(f sinks.Failure) bool { return f.Index < 0 || f.Index >= len(r.batch) }) {
			report.Result, report.Err = sinks.Result{}, errStrayFailure
		}
		e.opts.Observe(report)
		if report.Err == nil {
			break
		}
		if wait.For(ctx, min(e.backoff(outages), time.Second)) != nil {
			return
		}
	}

	failures := report.Result.Failures
	slices.SortStableFunc(failures, func(a, b sinks.Failure) int { return cmp.Compare(a.Index, b.Index) })
	now := time.Now()
	offset := 0
	for i, t := range r.tasks {
		n := 0
		for ; n < len(failures) && failures[n].Index < r.ends[i]; n++ {
			failures[n].Index -= offset
		}
		e.settle(*t, r.batch[offset:r.ends[i]], failures[:n], now)
		failures, offset = failures[n:], r.ends[i]
	}
}

// settle schedules what follows from an attempt at t. A failed delete goes on as
// a task of its own, for its node alone, with its own repeats.
func (e *Engine) settle(t task, deletes []sinks.Delete, failures []sinks.Failure, now time.Time) {
	defer t.claim.release()
	var again []sinks.Delete
	var dead []Dead
	var split []int // deletes that leave t altogether
	for _, f := range failures {
		d := deletes[f.Index]
		// Without a node, the other nodes of the cache still want its repeats.
		if f.Permanent || f.Node == d.Node {
			split = append(split, f.Index)
		}
		d.Node = f.Node
		if f.Permanent || t.retries >= e.opts.MaxRetries {
			dead = append(dead, Dead{Delete: d, Err: f.Err, Permanent: f.Permanent})
		} else {
			again = append(again, d)
		}
	}
	if len(dead) > 0 {
		t.claim.hold()
		e.opts.Bury(dead, t.claim.release)
	}
	if len(again) > 0 {
		retry := t
		retry.deletes = packed.Pack(again)
		retry.retries = t.retries + 1
		retry.due = now.Add(e.backoff(t.retries))
		e.schedule(retry)
	}

	if t.pass == 0 {
		t.first = now
	}
	if len(split) > 0 {
		t.deletes = packed.Pack(without(deletes, split))
	}
	if t.deletes != "" && t.pass < len(e.opts.Delays) {
		t.due = repeatAt(t.first, e.opts.Delays[t.pass])
		t.pass++
		t.retries = 0
		e.schedule(t)
	}
}

// repeatAt rounds up a little, so that many repeats share one call to the cache.
func repeatAt(first time.Time, delay time.Duration) time.Time {
	due := first.Add(delay)
	step := min(delay/20, 25*time.Millisecond)
	if early := due.Sub(due.Truncate(step)); early > 0 {
		return due.Add(step - early) // unlike Truncate, this keeps the monotonic clock
	}
	return due
}

// without returns deletes less those at the ascending indexes.
func without(deletes []sinks.Delete, indexes []int) (kept []sinks.Delete) {
	for i, d := range deletes {
		if _, found := slices.BinarySearch(indexes, i); !found {
			kept = append(kept, d)
		}
	}
	return kept
}
