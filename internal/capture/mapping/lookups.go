package mapping

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

const (
	// So many queries run at once, for one rule and for all.
	perRule, perSource = 4, 32
	// maxWaitingBytes bounds the lookups that wait. Beyond it the stream waits too, but
	// only for maxStall: then those of the longest lane become a gap.
	maxWaitingBytes = 32 << 20
	maxStall        = time.Second
	askBytes        = 100
)

var errOverflow = fmt.Errorf("it was so slow that more than %d MiB of rows waited for it", maxWaitingBytes>>20)

// Lookups runs the queries of one stream. Those that differ only in their arguments
// share a lane, and no lane waits for another.
type Lookups struct {
	ctx     context.Context // of the lanes; its cause is the first failure to emit
	stop    context.CancelCauseFunc
	working sync.WaitGroup
	rules   *keymap.Map
	db      sources.Reader
	slots   *semaphore.Weighted

	mu        sync.Mutex
	lanes     map[string]*lane
	ruleSlots map[string]*semaphore.Weighted
	bytes     int
	tickets   uint64
}

// A ticket is a Hold, and the count of those who need it.
type ticket struct {
	Hold
	number uint64
	users  int
}

// An ask is one set of arguments that waits in a lane.
type ask struct {
	id    string
	args  []sources.Value
	joins []*keymap.Join
	// ticket is that of the oldest batch that asked, which holds back the later ones too.
	ticket *ticket
	bytes  int
}

// NewLookups returns Lookups that work until ctx ends or they are closed.
func NewLookups(ctx context.Context, rules *keymap.Map, db sources.Reader) *Lookups {
	l := &Lookups{rules: rules, db: db, slots: semaphore.NewWeighted(perSource), lanes: map[string]*lane{}, ruleSlots: map[string]*semaphore.Weighted{}}
	l.ctx, l.stop = context.WithCancelCause(ctx)
	return l
}

// Wait returns once no lookup is left. Run must not be called meanwhile.
func (l *Lookups) Wait() error {
	l.working.Wait()
	return context.Cause(l.ctx)
}

// Close cuts short those that are left.
func (l *Lookups) Close() {
	l.stop(nil)
	l.working.Wait()
}

// Oldest returns, by rule, since when a lookup has had no answer.
func (l *Lookups) Oldest() map[string]time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	since := map[string]time.Time{}
	for _, lane := range l.lanes {
		if other, ok := since[lane.first.Rule]; !ok || lane.answered.Before(other) {
			since[lane.first.Rule] = lane.answered
		}
	}
	return since
}

// submit takes the joins of a batch, and returns once there is room for more.
func (l *Lookups) submit(ctx context.Context, joins []*keymap.Join, hold Hold) error {
	l.mu.Lock()
	l.tickets++
	t := &ticket{Hold: hold, number: l.tickets, users: 1}
	l.add(joins, t)
	l.release(t)
	full := l.bytes > maxWaitingBytes
	l.mu.Unlock()
	if !full {
		return nil
	}
	started := time.Now()
	return wait.Until(ctx, time.Millisecond, func() (bool, error) {
		room, lane, excess := l.makeRoom(started)
		if len(excess) > 0 {
			lane.finish(l.rules.NewMapper(), excess, nil, errOverflow)
		}
		return room, context.Cause(l.ctx)
	})
}

// makeRoom reports whether there is some, or else takes what must be given up.
func (l *Lookups) makeRoom(waitingSince time.Time) (room bool, from *lane, excess []*ask) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.bytes <= maxWaitingBytes-maxBytes || len(l.lanes) == 0 {
		return true, nil, nil
	}
	longest := slices.MaxFunc(slices.Collect(maps.Values(l.lanes)), func(a, b *lane) int { return cmp.Compare(a.bytes, b.bytes) })
	if time.Since(waitingSince) < maxStall && time.Since(longest.answered) < maxStall {
		return false, nil, nil
	}
	return longest.bytes == 0, longest, longest.take(len(longest.queue), longest.bytes)
}

// add puts joins in their lanes. It needs the lock.
func (l *Lookups) add(joins []*keymap.Join, t *ticket) {
	for _, j := range joins {
		lane := l.laneOf(j)
		if j.Any == nil {
			a := l.enqueue(lane, j.Args, t, j.Size())
			a.joins = append(a.joins, j)
		}
		share := j.Size() / max(len(j.Any), 1)
		for _, args := range j.Any {
			l.enqueue(lane, args, t, share)
		}
	}
}

func (l *Lookups) laneOf(j *keymap.Join) *lane {
	if l.lanes[j.Group] == nil {
		if l.ruleSlots[j.Rule] == nil {
			l.ruleSlots[j.Rule] = semaphore.NewWeighted(perRule)
		}
		l.lanes[j.Group] = newLane(l, j, l.ruleSlots[j.Rule])
		l.working.Go(l.lanes[j.Group].work)
	}
	return l.lanes[j.Group]
}

// enqueue returns the ask for some arguments. One whose query has not begun serves later changes too.
func (l *Lookups) enqueue(lane *lane, args []sources.Value, t *ticket, bytes int) *ask {
	id := sources.RowID(args)
	a := lane.waiting[id]
	switch {
	case a == nil:
		a = &ask{id: id, args: args, ticket: t}
		lane.waiting[id] = a
		lane.queue = append(lane.queue, a)
		t.users++
		bytes += askBytes
	case t.number < a.ticket.number:
		t.users++
		l.release(a.ticket)
		a.ticket = t
	}
	if a.bytes == 0 || !lane.pooled {
		a.bytes += bytes
		lane.bytes += bytes
		l.bytes += bytes
	}
	return a
}

// release needs the lock.
func (l *Lookups) release(t *ticket) {
	t.users--
	if t.users == 0 {
		t.Release()
	}
}

// settle ends asks whose rows have been emitted, and starts the joins that those called for.
func (l *Lookups) settle(asks []*ask, further []*keymap.Join, oldest *ticket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(further, oldest)
	for _, a := range asks {
		l.bytes -= a.bytes
		l.release(a.ticket)
	}
}

// awaitLanes keeps one step of a route from running far ahead of the next.
func (l *Lookups) awaitLanes(further []*keymap.Join) {
	_ = wait.Until(l.ctx, time.Millisecond, func() (bool, error) { // the lane sees that ctx has ended
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.bytes <= maxWaitingBytes/2 || !slices.ContainsFunc(further, func(j *keymap.Join) bool { return l.lanes[j.Group] != nil }), nil
	})
}
