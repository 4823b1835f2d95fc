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
	// pace is how long changes gather after a query that was not full. The first of a lane waits for nothing.
	pace = 50 * time.Millisecond

	// One set of arguments may time out so often, and other passing failures may last so long.
	maxTimeouts = 3
	maxOutage   = time.Minute
)

var errTimeout = errors.New("it took longer than its timeout")

// A lane runs one kind of query, one at a time, for as long as any is wanted.
type lane struct {
	*Lookups
	// first stands for all of the lane's joins, and pooled says that they need not be told apart.
	first  keymap.Join
	pooled bool
	slot   *semaphore.Weighted

	// These need the lock. The asks in them have not begun.
	queue    []*ask
	waiting  map[string]*ask
	bytes    int
	answered time.Time

	// The rest is work's alone. The next query takes size sets, and never more than most.
	size, most int
	// timeouts counts those of the current set, and lost the sets in a row that were given up for them.
	timeouts, lost int
	failingSince   time.Time
}

func newLane(l *Lookups, j *keymap.Join, slot *semaphore.Weighted) *lane {
	n := &lane{Lookups: l, first: *j, pooled: j.Any != nil, slot: slot, waiting: map[string]*ask{}, answered: time.Now(), most: maxApart}
	n.first.Any = nil
	if n.pooled {
		n.most = maxPooled
	}
	n.size = n.most
	return n
}

// take begins some asks. It needs the lock.
func (n *lane) take(count, bytes int) (asks []*ask) {
	for len(n.queue) > 0 && len(asks) < count && bytes > 0 {
		a := n.queue[0]
		n.queue[0], n.queue = nil, n.queue[1:]
		delete(n.waiting, a.id)
		n.bytes -= a.bytes
		bytes -= a.bytes
		asks = append(asks, a)
	}
	return asks
}

// next returns the asks for one query. With none, the lane is gone.
func (n *lane) next() (asks []*ask, more bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	asks = n.take(n.size, maxBytes)
	if len(asks) == 0 {
		delete(n.lanes, n.first.Group)
	}
	return asks, len(n.queue) > 0
}

func (n *lane) work() {
	mapper := n.rules.NewMapper()
	for n.ctx.Err() == nil {
		started := time.Now()
		asks, more := n.next()
		if len(asks) == 0 {
			return
		}
		for len(asks) > 0 && n.ctx.Err() == nil {
			asks = n.serve(mapper, asks)
		}
		if !more {
			n.gather(started)
		}
	}
}

// gather waits for the pace, or for a full query.
func (n *lane) gather(since time.Time) {
	_ = wait.Until(n.ctx, pace/10, func() (bool, error) { // work sees that ctx has ended
		n.mu.Lock()
		defer n.mu.Unlock()
		return len(n.queue) >= n.size || time.Since(since) >= pace, nil
	})
}

// serve runs one query for the first of some asks, and returns those that are left.
// Whatever goes wrong with many sets is tried with fewer, so a gap is always the fault of one.
func (n *lane) serve(mapper *keymap.Mapper, asks []*ask) []*ask {
	part := asks[:min(len(asks), n.size)]
	a := n.query(part)
	switch passing := a.err != nil && n.db.Transient(a.err); {
	case n.ctx.Err() != nil:
		return asks
	case a.err == nil && (len(part) == 1 || !a.cut):
		n.succeed(a)
	case errors.Is(a.err, errors.ErrUnsupported) && len(part) > 1:
		n.size, n.most = 1, 1
		return asks
	case errors.Is(a.err, errTimeout):
		return n.timeOut(mapper, asks, a.err)
	case passing:
		return n.outwait(mapper, asks, a.err)
	case len(part) > 1:
		n.size = len(part) / 2
		return asks
	}
	n.finish(mapper, part, a.rows, a.err)
	return asks[len(part):]
}

func (n *lane) succeed(a answer) {
	n.timeouts, n.lost, n.failingSince = 0, 0, time.Time{}
	if a.light {
		n.size = min(2*n.size, n.most)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.answered = time.Now()
}

func (n *lane) timeOut(mapper *keymap.Mapper, asks []*ask, err error) []*ask {
	alone := n.size == 1 || len(asks) == 1
	n.size = 1
	if alone {
		n.timeouts++
	}
	if n.timeouts < maxTimeouts {
		return asks
	}
	n.timeouts = 0
	n.lost++
	if n.lost > 1 { // so it is the table that is slow, not a row
		return n.giveUp(mapper, asks, err)
	}
	n.finish(mapper, asks[:1], nil, err)
	return asks[1:]
}

func (n *lane) outwait(mapper *keymap.Mapper, asks []*ask, err error) []*ask {
	n.failingSince = cmp.Or(n.failingSince, time.Now())
	failing := time.Since(n.failingSince)
	if failing > maxOutage {
		return n.giveUp(mapper, asks, err)
	}
	_ = wait.For(n.ctx, min(20*time.Millisecond+failing/2, time.Second)) // work sees that ctx has ended
	return asks
}

// giveUp makes a gap of asks, and of all that wait behind them.
func (n *lane) giveUp(mapper *keymap.Mapper, asks []*ask, err error) []*ask {
	n.mu.Lock()
	asks = append(asks, n.take(len(n.queue), n.bytes)...)
	n.mu.Unlock()
	n.finish(mapper, asks, nil, err)
	return nil
}

// An answer is the outcome of one query.
type answer struct {
	// rows are by set or, if the lane is pooled, all in the first.
	rows [][][]sources.Value
	// cut says that there may be more, and light that twice as many sets would do no harm.
	cut, light bool
	err        error
}

func (n *lane) query(asks []*ask) answer {
	for _, slot := range []*semaphore.Weighted{n.slot, n.slots} {
		if err := slot.Acquire(n.ctx, 1); err != nil {
			return answer{err: err}
		}
		defer slot.Release(1)
	}
	sets := make([][]sources.Value, len(asks))
	for i, a := range asks {
		sets[i] = a.args
	}
	return run(n.ctx, n.db, &n.first, n.pooled, sets)
}

// run asks the database about sets of arguments for the query of j.
func run(ctx context.Context, db sources.Reader, j *keymap.Join, pooled bool, sets [][]sources.Value) (a answer) {
	ctx, cancel := context.WithTimeout(ctx, j.Timeout)
	defer cancel()
	started, q := time.Now(), j.Query
	if pooled {
		a.rows = make([][][]sources.Value, 1)
		a.rows[0], a.err = db.Query(ctx, q, sets...)
	} else {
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

// finish emits the keys of asks, or their gaps, under the oldest of their tickets.
func (n *lane) finish(mapper *keymap.Mapper, asks []*ask, rows [][][]sources.Value, failure error) {
	oldest := slices.MinFunc(asks, func(a, b *ask) int { return cmp.Compare(a.ticket.number, b.ticket.number) }).ticket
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
	for set, a := range asks {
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
	n.settle(asks, further, oldest)
	n.awaitLanes(further)
}
