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
	// first stands for all of the batcher's joins.
	first keymap.Join
	// pooled says that it does not matter which set of arguments has found a row.
	pooled bool
	// ruleSlots bounds the queries of its rule.
	ruleSlots *semaphore.Weighted

	// The next five fields need the lock of the Lookups.
	// queue holds the requests that have not begun, waiting has them by id, and bytes is their size.
	queue   []*request
	waiting map[string]*request
	bytes   int
	// answered is when the database last did.
	answered time.Time
	// emitting says that it waits for the queue of deletes, and not for the database.
	emitting bool

	// Only the goroutine of work uses the rest.
	// size is how many sets the next query takes. It shrinks after a failure, and grows again up to maxSize.
	size, maxSize int
	// timeouts counts those of the current set, and setsGivenUp the sets in a row that timed out too often.
	timeouts, setsGivenUp int
	// failingSince is when the failures began that may pass.
	failingSince time.Time
}

func newBatcher(l *Lookups, j *keymap.Join, ruleSlots *semaphore.Weighted) *batcher {
	b := &batcher{
		Lookups:   l,
		first:     *j,
		pooled:    j.Any != nil,
		ruleSlots: ruleSlots,
		waiting:   map[string]*request{},
		answered:  time.Now(),
		size:      sources.MaxUnited,
		maxSize:   maxSets,
	}
	b.first.Any = nil
	if b.pooled {
		b.size = maxSets
	}
	return b
}

// take removes requests from the queue until it has so many, or so many bytes. It needs the lock.
func (b *batcher) take(count, bytes int) (requests []*request) {
	for len(b.queue) > 0 && len(requests) < count && bytes > 0 {
		r := b.queue[0]
		b.queue[0] = nil // so that it can be collected
		b.queue = b.queue[1:]
		delete(b.waiting, r.id)
		b.bytes -= r.bytes
		bytes -= r.bytes
		requests = append(requests, r)
	}
	return requests
}

// next returns the requests for one query. With none, the batcher is gone.
func (b *batcher) next() (requests []*request, more bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	requests = b.take(b.size, maxBytes)
	if len(requests) == 0 {
		delete(b.batchers, b.first.Group)
	}
	return requests, len(b.queue) > 0
}

func (b *batcher) work() {
	for wait.Turn(b.ctx) == nil {
		started := time.Now()
		requests, more := b.next()
		if len(requests) == 0 {
			return
		}
		for len(requests) > 0 && b.ctx.Err() == nil {
			requests = b.serve(requests)
		}
		if !more {
			b.gather(started)
		}
	}
}

// gather waits for the pace, or for a full query.
func (b *batcher) gather(since time.Time) {
	_ = wait.Until(b.ctx, pace/10, func() (bool, error) { // work sees that ctx has ended
		b.mu.Lock()
		defer b.mu.Unlock()
		return len(b.queue) >= b.size || time.Since(since) >= pace, nil
	})
}

// serve runs one query for the first of some requests, and returns those that are left.
// Whatever goes wrong with many sets is tried with fewer, so a gap is always the fault of one.
func (b *batcher) serve(requests []*request) (left []*request) {
	part := requests[:min(len(requests), b.size)]
	a := b.query(part)
	defer a.close()
	several := len(part) > 1
	switch {
	case b.ctx.Err() != nil:
		return requests
	case a.err == nil && (!several || !a.cut):
		b.succeed(a)
	case errors.Is(a.err, errors.ErrUnsupported) && several:
		b.limitBelow(len(part))
		return requests
	case errors.Is(a.err, errTimeout):
		return b.timeOut(requests, a.err)
	case a.err != nil && b.db.Transient(a.err):
		return b.outwait(requests, a.err)
	case several:
		b.size = len(part) / 2
		return requests
	}
	b.setEmitting(true)
	defer b.setEmitting(false)
	b.finish(part, a)
	return requests[len(part):]
}

// limitBelow follows a query that the database cannot run for so many sets at once.
func (b *batcher) limitBelow(refused int) {
	b.maxSize = 1
	if refused > sources.MaxUnited {
		b.maxSize = sources.MaxUnited
	}
	b.size = b.maxSize
}

func (b *batcher) succeed(a *answer) {
	b.timeouts = 0
	b.setsGivenUp = 0
	b.failingSince = time.Time{}
	if a.light {
		b.size = min(2*b.size, b.maxSize)
	}
}

func (b *batcher) setEmitting(emitting bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.answered = time.Now()
	b.emitting = emitting
}

// timeOut has the sets tried one by one, and gives up one that keeps timing out. It returns the requests that are left.
func (b *batcher) timeOut(requests []*request, err error) []*request {
	alone := b.size == 1 || len(requests) == 1
	b.size = 1
	if alone {
		b.timeouts++
	}
	if b.timeouts < maxTimeouts {
		return requests
	}
	b.timeouts = 0
	b.setsGivenUp++
	if b.setsGivenUp > 1 { // so it is the table that is slow, not a row
		return b.giveUp(requests, err)
	}
	b.finish(requests[:1], &answer{err: err})
	return requests[1:]
}

// outwait pauses after a failure that may pass, or gives up if those have lasted too long. It returns the requests that are left.
func (b *batcher) outwait(requests []*request, err error) []*request {
	b.failingSince = cmp.Or(b.failingSince, time.Now())
	failing := time.Since(b.failingSince)
	if failing > maxOutage {
		return b.giveUp(requests, err)
	}
	_ = wait.For(b.ctx, min(20*time.Millisecond+failing/2, time.Second)) // work sees that ctx has ended
	return requests
}

// giveUp makes a gap of requests, and of all that wait behind them.
func (b *batcher) giveUp(requests []*request, err error) []*request {
	b.mu.Lock()
	requests = append(requests, b.take(len(b.queue), b.bytes)...)
	b.mu.Unlock()
	b.finish(requests, &answer{err: err})
	return nil
}

func (b *batcher) query(requests []*request) *answer {
	for _, slot := range []*semaphore.Weighted{b.ruleSlots, b.slots} {
		if err := wait.Acquire(b.ctx, slot, 1); err != nil {
			return &answer{err: err}
		}
		defer slot.Release(1)
	}
	sets := make([][]sources.Value, len(requests))
	for i, r := range requests {
		sets[i] = r.args
	}
	return ask(b.ctx, b.db, &b.first, b.pooled, sets)
}

// finish emits the keys of requests, or their gaps, under the oldest of their holds.
func (b *batcher) finish(requests []*request, a *answer) {
	oldest := slices.MinFunc(requests, func(x, y *request) int { return cmp.Compare(x.hold.number, y.hold.number) }).hold
	joins := [][]*keymap.Join{{&b.first}}
	if !b.pooled {
		joins = make([][]*keymap.Join, len(requests))
		for set, r := range requests {
			joins[set] = r.joins
		}
	}
	rows := a.resolution(joins)
	for last := false; !last; {
		mapper, err := b.mappers.borrow(b.ctx)
		if err != nil {
			return
		}
		out := output{mapper: mapper, emit: oldest.Emit}
		last = rows.next(mapper, out.flushIfFull)
		out.flush()
		further := mapper.Joins()
		b.mappers.giveBack(mapper)
		if out.err != nil {
			b.stop(out.err)
			return
		}
		b.start(further, oldest)
		if last {
			b.settle(requests)
		}
		b.awaitBatchers(further)
	}
}
