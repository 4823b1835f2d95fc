package retry

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/pause"
	"github.com/invalidator/invalidator/sinks"
)

// attempt sends a round. While the whole cache is away it waits, and spends no retry.
func (e *Engine) attempt(ctx context.Context, r *round) {
	report := Report{Pass: r.tasks[0].pass, Retry: r.tasks[0].retries > 0, Batch: r.batch, Committed: r.committed}
	for outages := 0; ; outages++ {
		if report.Result, report.Err = e.cache.Delete(ctx, r.batch); ctx.Err() != nil {
			return
		}
		if e.opts.Observe(report); report.Err == nil {
			break
		}
		if pause.For(ctx, min(e.backoff(outages), time.Second)) != nil {
			return
		}
	}

	failures := report.Result.Failures
	slices.SortStableFunc(failures, func(a, b sinks.Failure) int { return cmp.Compare(a.Index, b.Index) })
	now, offset := time.Now(), 0
	for _, t := range r.tasks {
		n := 0
		for ; n < len(failures) && failures[n].Index < offset+len(t.deletes); n++ {
			failures[n].Index -= offset
		}
		offset += len(t.deletes)
		e.settle(*t, failures[:n], now)
		failures = failures[n:]
	}
}

// settle schedules what follows from an attempt at t. A failed delete goes on as
// a task of its own, for its node alone, with its own repeats.
func (e *Engine) settle(t task, failures []sinks.Failure, now time.Time) {
	defer t.claim.release()
	var dead []Dead
	var split []int             // deletes that leave t altogether
	again := map[string][]int{} // by node
	for _, f := range failures {
		d := t.deletes[f.Index]
		// Without a node, the other nodes of the cache still want its repeats.
		if f.Permanent || f.Node == cmp.Or(t.node, d.Node) {
			split = append(split, f.Index)
		}
		if d.Node = f.Node; f.Permanent || t.retries >= e.opts.MaxRetries {
			dead = append(dead, Dead{Delete: d, Err: f.Err, Permanent: f.Permanent})
		} else {
			again[f.Node] = append(again[f.Node], f.Index)
		}
	}
	if len(dead) > 0 {
		t.claim.hold()
		e.opts.Bury(dead, t.claim.release)
	}
	for node, indexes := range again {
		retry := t
		retry.deletes, retry.node, retry.retries, retry.due = only(t.deletes, indexes), node, t.retries+1, now.Add(e.backoff(t.retries))
		e.schedule(retry)
	}

	if t.pass == 0 {
		t.first = now
	}
	if t.deletes = without(t.deletes, split); len(t.deletes) > 0 && t.pass < len(e.opts.Delays) {
		t.due, t.pass, t.retries = t.first.Add(e.opts.Delays[t.pass]), t.pass+1, 0
		e.schedule(t)
	}
}

// only returns the deletes at the indexes. A node that is away fails them all,
// which costs no copy.
func only(deletes []sinks.Delete, indexes []int) []sinks.Delete {
	if len(indexes) == len(deletes) {
		return deletes
	}
	kept := make([]sinks.Delete, len(indexes))
	for i, index := range indexes {
		kept[i] = deletes[index]
	}
	return kept
}

// without returns deletes less those at the ascending indexes.
func without(deletes []sinks.Delete, indexes []int) []sinks.Delete {
	if len(indexes) == 0 {
		return deletes
	}
	var kept []sinks.Delete
	for i, d := range deletes {
		if _, found := slices.BinarySearch(indexes, i); !found {
			kept = append(kept, d)
		}
	}
	return kept
}
