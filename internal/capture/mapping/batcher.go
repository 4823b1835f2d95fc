package mapping

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

const (
	// One query serves up to so many sets of arguments: together, or each by itself.
	maxPooled, maxApart = 1000, 100
	// maxRowsApart bounds the rows of a query whose sets have a small max_rows each.
	maxRowsApart = 100_000
	// pace is how long changes gather after a query that was not full. The first of a batcher waits for nothing.
	pace = 50 * time.Millisecond

	// One set of arguments may time out so often, and other passing failures may last so long.
	maxTimeouts = 3
	maxOutage   = time.Minute
)

var errTimeout = errors.New("it took longer than its timeout")

// A batcher runs one kind of query, one at a time, for as long as any is wanted.
type batcher struct {
	*Lookups
	// first stands for all of the batcher's joins, and pooled says that they need not be told apart.
	first  keymap.Join
	pooled bool
	slot   *semaphore.Weighted

	// These need the lock. The requests in them have not begun.
	queue    []*request
	waiting  map[string]*request
	bytes    int
	answered time.Time
	// emitting says that it waits for the queue, and not for the database.
	emitting bool

	// The rest is work's alone. The next query takes size sets, and never more than most.
	size, most int
	// timeouts counts those of the current set, and lost the sets in a row that were given up for them.
	timeouts, lost int
	failingSince   time.Time
}

func newBatcher(l *Lookups, j *keymap.Join, slot *semaphore.Weighted) *batcher {
	n := &batcher{Lookups: l, first: *j, pooled: j.Any != nil, slot: slot, waiting: map[string]*request{}, answered: time.Now(), most: maxApart}
	n.first.Any = nil
	if n.pooled {
		n.most = maxPooled
	}
	n.size = n.most
	return n
}

// take begins some requests. It needs the lock.
func (n *batcher) take(count, bytes int) (requests []*request) {
	for len(n.queue) > 0 && len(requests) < count && bytes > 0 {
		a := n.queue[0]
		n.queue[0], n.queue = nil, n.queue[1:]
		delete(n.waiting, a.id)
		n.bytes -= a.bytes
		bytes -= a.bytes
		requests = append(requests, a)
	}
	return requests
}

// next returns the requests for one query. With none, the batcher is gone.
func (n *batcher) next() (requests []*request, more bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	requests = n.take(n.size, maxBytes)
	if len(requests) == 0 {
		delete(n.batchers, n.first.Group)
	}
	return requests, len(n.queue) > 0
}

func (n *batcher) work() {
	mapper := n.rules.NewMapper()
	for wait.Turn(n.ctx) == nil {
		started := time.Now()
		requests, more := n.next()
		if len(requests) == 0 {
			return
		}
		for len(requests) > 0 && n.ctx.Err() == nil {
			requests = n.serve(mapper, requests)
		}
		if !more {
			n.gather(started)
		}
	}
}

// gather waits for the pace, or for a full query.
func (n *batcher) gather(since time.Time) {
	_ = wait.Until(n.ctx, pace/10, func() (bool, error) { // work sees that ctx has ended
		n.mu.Lock()
		defer n.mu.Unlock()
		return len(n.queue) >= n.size || time.Since(since) >= pace, nil
	})
}

// serve runs one query for the first of some requests, and returns those that are left.
// Whatever goes wrong with many sets is tried with fewer, so a gap is always the fault of one.
func (n *batcher) serve(mapper *keymap.Mapper, requests []*request) []*request {
	part := requests[:min(len(requests), n.size)]
	a := n.query(part)
	switch passing := a.err != nil && n.db.Transient(a.err); {
	case n.ctx.Err() != nil:
		return requests
	case a.err == nil && (len(part) == 1 || !a.cut):
		n.succeed(a)
	case errors.Is(a.err, errors.ErrUnsupported) && len(part) > 1:
		n.size, n.most = 1, 1
		return requests
	case errors.Is(a.err, errTimeout):
		return n.timeOut(mapper, requests, a.err)
	case passing:
		return n.outwait(mapper, requests, a.err)
	case len(part) > 1:
		n.size = len(part) / 2
		return requests
	}
	n.setEmitting(true)
	defer n.setEmitting(false)
	n.finish(mapper, part, a.rows, a.err)
	return requests[len(part):]
}

func (n *batcher) succeed(a answer) {
	n.timeouts, n.lost, n.failingSince = 0, 0, time.Time{}
	if a.light {
		n.size = min(2*n.size, n.most)
	}
}

func (n *batcher) setEmitting(emitting bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.answered, n.emitting = time.Now(), emitting
}

func (n *batcher) timeOut(mapper *keymap.Mapper, requests []*request, err error) []*request {
	alone := n.size == 1 || len(requests) == 1
	n.size = 1
	if alone {
		n.timeouts++
	}
	if n.timeouts < maxTimeouts {
		return requests
	}
	n.timeouts = 0
	n.lost++
	if n.lost > 1 { // so it is the table that is slow, not a row
		return n.giveUp(mapper, requests, err)
	}
	n.finish(mapper, requests[:1], nil, err)
	return requests[1:]
}

func (n *batcher) outwait(mapper *keymap.Mapper, requests []*request, err error) []*request {
	n.failingSince = cmp.Or(n.failingSince, time.Now())
	failing := time.Since(n.failingSince)
	if failing > maxOutage {
		return n.giveUp(mapper, requests, err)
	}
	_ = wait.For(n.ctx, min(20*time.Millisecond+failing/2, time.Second)) // work sees that ctx has ended
	return requests
}

// giveUp makes a gap of requests, and of all that wait behind them.
func (n *batcher) giveUp(mapper *keymap.Mapper, requests []*request, err error) []*request {
	n.mu.Lock()
	requests = append(requests, n.take(len(n.queue), n.bytes)...)
	n.mu.Unlock()
	n.finish(mapper, requests, nil, err)
	return nil
}

// An answer is the outcome of one query.
type answer struct {
	// rows are by set or, if the batcher is pooled, all in the first.
	rows [][][]sources.Value
	// cut says that there may be more, and light that twice as many sets would do no harm.
	cut, light bool
	err        error
}

func (n *batcher) query(requests []*request) answer {
	for _, slot := range []*semaphore.Weighted{n.slot, n.slots} {
		if err := wait.Acquire(n.ctx, slot, 1); err != nil {
			return answer{err: err}
		}
		defer slot.Release(1)
	}
	sets := make([][]sources.Value, len(requests))
	for i, a := range requests {
		sets[i] = a.args
	}
	return run(n.ctx, n.db, &n.first, n.pooled, sets)
}

// run asks the database about sets of arguments for the query of j.
func run(ctx context.Context, db sources.Reader, j *keymap.Join, pooled bool, sets [][]sources.Value) (a answer) {
	ctx, cancel := context.WithTimeout(ctx, j.Timeout)
	defer cancel()
	started, q := time.Now(), j.Query
	a.rows = make([][][]sources.Value, 1)
	switch {
	case j.Walks:
		a.rows[0], a.err = walk(ctx, db, q, sets)
	case pooled:
		a.rows[0], a.err = db.Query(ctx, q, sets...)
	default:
		if len(sets) > 1 {
			q.Limit = max(q.Limit, maxRowsApart)
		}
		a.rows, a.err = db.QueryEach(ctx, q, sets...)
	}
	took := time.Since(started)
	// A driver may give up, or have the server do so, a moment before the deadline.
	if a.err != nil && took > j.Timeout*9/10 {
		a.err = fmt.Errorf("%w (%v)", errTimeout, j.Timeout)
	}
	found := 0
	for _, rows := range a.rows {
		found += len(rows)
	}
	a.cut, a.light = found >= q.Limit, 2*found < q.Limit && took < j.Timeout/4
	return a
}

// finish emits the keys of requests, or their gaps, under the oldest of their holds.
func (n *batcher) finish(mapper *keymap.Mapper, requests []*request, rows [][][]sources.Value, failure error) {
	oldest := slices.MinFunc(requests, func(a, b *request) int { return cmp.Compare(a.hold.number, b.hold.number) }).hold
	out := output{mapper: mapper, emit: oldest.Emit}
	rowsOf := func(set int) [][]sources.Value {
		if set < len(rows) {
			return rows[set]
		}
		return nil
	}
	if n.pooled {
		mapper.Resolve(&n.first, rowsOf(0), failure, out.flushIfFull)
	}
	for set, a := range requests {
		for _, j := range a.joins {
			mapper.Resolve(j, rowsOf(set), failure, out.flushIfFull)
		}
	}
	out.flush()
	further := mapper.Joins()
	if out.err != nil {
		n.stop(out.err)
		return
	}
	n.settle(requests, further, oldest)
	n.awaitBatchers(further)
}
