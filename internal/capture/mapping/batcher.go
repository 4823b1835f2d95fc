package mapping

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

const (
	// maxSets bounds the sets of arguments that one query serves.
	maxSets = 1000
	// pace is how long changes gather after a query that was not full. The first of a batcher waits for nothing.
	pace = 50 * time.Millisecond

	// One set of arguments may time out so often, and other passing failures may last so long.
	maxTimeouts = 3
	maxOutage   = time.Minute
)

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
	n := &batcher{Lookups: l, first: *j, pooled: j.Any != nil, slot: slot, waiting: map[string]*request{}, answered: time.Now(), most: maxSets}
	n.first.Any = nil
	n.size = sources.MaxUnited
	if n.pooled {
		n.size = maxSets
	}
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
	for wait.Turn(n.ctx) == nil {
		started := time.Now()
		requests, more := n.next()
		if len(requests) == 0 {
			return
		}
		for len(requests) > 0 && n.ctx.Err() == nil {
			requests = n.serve(requests)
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
func (n *batcher) serve(requests []*request) []*request {
	part := requests[:min(len(requests), n.size)]
	a := n.query(part)
	defer a.close()
	switch passing := a.err != nil && n.db.Transient(a.err); {
	case n.ctx.Err() != nil:
		return requests
	case a.err == nil && (len(part) == 1 || !a.cut):
		n.succeed(a)
	case errors.Is(a.err, errors.ErrUnsupported) && len(part) > sources.MaxUnited:
		n.size, n.most = sources.MaxUnited, sources.MaxUnited
		return requests
	case errors.Is(a.err, errors.ErrUnsupported) && len(part) > 1:
		n.size, n.most = 1, 1
		return requests
	case errors.Is(a.err, errTimeout):
		return n.timeOut(requests, a.err)
	case passing:
		return n.outwait(requests, a.err)
	case len(part) > 1:
		n.size = len(part) / 2
		return requests
	}
	n.setEmitting(true)
	defer n.setEmitting(false)
	n.finish(part, a)
	return requests[len(part):]
}

func (n *batcher) succeed(a *answer) {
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

func (n *batcher) timeOut(requests []*request, err error) []*request {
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
		return n.giveUp(requests, err)
	}
	n.finish(requests[:1], &answer{err: err})
	return requests[1:]
}

func (n *batcher) outwait(requests []*request, err error) []*request {
	n.failingSince = cmp.Or(n.failingSince, time.Now())
	failing := time.Since(n.failingSince)
	if failing > maxOutage {
		return n.giveUp(requests, err)
	}
	_ = wait.For(n.ctx, min(20*time.Millisecond+failing/2, time.Second)) // work sees that ctx has ended
	return requests
}

// giveUp makes a gap of requests, and of all that wait behind them.
func (n *batcher) giveUp(requests []*request, err error) []*request {
	n.mu.Lock()
	requests = append(requests, n.take(len(n.queue), n.bytes)...)
	n.mu.Unlock()
	n.finish(requests, &answer{err: err})
	return nil
}

func (n *batcher) query(requests []*request) *answer {
	for _, slot := range []*semaphore.Weighted{n.slot, n.slots} {
		if err := wait.Acquire(n.ctx, slot, 1); err != nil {
			return &answer{err: err}
		}
		defer slot.Release(1)
	}
	sets := make([][]sources.Value, len(requests))
	for i, a := range requests {
		sets[i] = a.args
	}
	return ask(n.ctx, n.db, &n.first, n.pooled, sets)
}

// finish emits the keys of requests, or their gaps, under the oldest of their holds.
func (n *batcher) finish(requests []*request, a *answer) {
	oldest := slices.MinFunc(requests, func(a, b *request) int { return cmp.Compare(a.hold.number, b.hold.number) }).hold
	joins := [][]*keymap.Join{{&n.first}}
	if !n.pooled {
		joins = make([][]*keymap.Join, len(requests))
		for set, r := range requests {
			joins[set] = r.joins
		}
	}
	r := a.resolution(joins)
	for last := false; !last; {
		mapper, err := n.mappers.borrow(n.ctx)
		if err != nil {
			return
		}
		out := output{mapper: mapper, emit: oldest.Emit}
		last = r.next(mapper, out.flushIfFull)
		out.flush()
		further := mapper.Joins()
		n.mappers.giveBack(mapper)
		if out.err != nil {
			n.stop(out.err)
			return
		}
		n.start(further, oldest)
		if last {
			n.settle(requests)
		}
		n.awaitBatchers(further)
	}
}
