package mapping

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/invalidator/invalidator/internal/memory"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

const (
	// So many queries run at once, for one rule and for all.
	perRule   = 4
	perSource = 32
	// askBytes is what a request takes besides its arguments.
	askBytes = 100
)

var errOverflow = errors.New("it was so slow that more rows waited for it than can be held")

// Lookups runs the queries of one stream. Those that differ only in their arguments
// share a batcher, and no batcher waits for another.
type Lookups struct {
	ctx     context.Context // of the batchers; its cause is the first failure to emit
	stop    context.CancelCauseFunc
	working sync.WaitGroup
	mappers *mappers
	db      sources.Reader
	slots   *semaphore.Weighted
	// memory counts the lookups that wait. While it is short, the stream waits too. Once the longest
	// batcher has had no answer for longer than its timeout, its lookups become a gap.
	memory *memory.Account

	mu        sync.Mutex
	batchers  map[string]*batcher
	ruleSlots map[string]*semaphore.Weighted
	holds     uint64
}

// A sharedHold is a Hold, and the count of those who need it.
type sharedHold struct {
	Hold
	number uint64
	users  int
}

// A request is one set of arguments that waits in a batcher.
type request struct {
	id    string
	args  []sources.Value
	joins []*keymap.Join
	// hold is that of the oldest batch that asked, which holds back the later ones too.
	hold  *sharedHold
	bytes int
}

// NewLookups returns Lookups that work until ctx ends or they are closed.
func NewLookups(ctx context.Context, rules *keymap.Map, db sources.Reader) *Lookups {
	l := &Lookups{
		mappers:   newMappers(rules),
		db:        db,
		slots:     semaphore.NewWeighted(perSource),
		memory:    memory.Lookups.Open(),
		batchers:  map[string]*batcher{},
		ruleSlots: map[string]*semaphore.Weighted{},
	}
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
	l.memory.Set(0)
}

// Oldest returns, by rule, since when a lookup has had no answer.
func (l *Lookups) Oldest() map[string]time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	since := map[string]time.Time{}
	for _, batcher := range l.batchers {
		if other, ok := since[batcher.first.Rule]; !ok || batcher.answered.Before(other) {
			since[batcher.first.Rule] = batcher.answered
		}
	}
	return since
}

// submit takes the joins of a batch, and returns once there is room for more.
func (l *Lookups) submit(ctx context.Context, joins []*keymap.Join, hold Hold) error {
	l.mu.Lock()
	l.holds++
	t := &sharedHold{Hold: hold, number: l.holds, users: 1}
	l.add(joins, t)
	l.release(t)
	l.mu.Unlock()
	if !l.memory.Short() {
		return nil
	}
	return wait.Until(ctx, time.Millisecond, func() (bool, error) {
		room, batcher, excess := l.makeRoom()
		if len(excess) > 0 {
			batcher.finish(excess, &answer{err: errOverflow})
		}
		return room, context.Cause(l.ctx)
	})
}

// makeRoom reports whether there is some, or else takes what must be given up.
func (l *Lookups) makeRoom() (room bool, from *batcher, excess []*request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.memory.Short() || len(l.batchers) == 0 {
		return true, nil, nil
	}
	longest := slices.MaxFunc(slices.Collect(maps.Values(l.batchers)), func(a, b *batcher) int { return cmp.Compare(a.bytes, b.bytes) })
	if longest.bytes > 0 && (longest.emitting || time.Since(longest.answered) <= longest.first.Timeout) {
		return false, nil, nil
	}
	return longest.bytes == 0, longest, longest.take(len(longest.queue), longest.bytes)
}

// add puts joins in their batchers. It needs the lock.
func (l *Lookups) add(joins []*keymap.Join, t *sharedHold) {
	for _, j := range joins {
		batcher := l.batcherOf(j)
		if j.Any == nil {
			a := l.enqueue(batcher, j.Args, t, j.Size())
			a.joins = append(a.joins, j)
		}
		share := j.Size() / max(len(j.Any), 1)
		for _, args := range j.Any {
			l.enqueue(batcher, args, t, share)
		}
	}
}

func (l *Lookups) batcherOf(j *keymap.Join) *batcher {
	if l.batchers[j.Group] == nil {
		if l.ruleSlots[j.Rule] == nil {
			l.ruleSlots[j.Rule] = semaphore.NewWeighted(perRule)
		}
		l.batchers[j.Group] = newBatcher(l, j, l.ruleSlots[j.Rule])
		l.working.Go(l.batchers[j.Group].work)
	}
	return l.batchers[j.Group]
}

// enqueue returns the request for some arguments. One whose query has not begun serves later changes too.
func (l *Lookups) enqueue(batcher *batcher, args []sources.Value, t *sharedHold, bytes int) *request {
	id := sources.RowID(args)
	a := batcher.waiting[id]
	switch {
	case a == nil:
		a = &request{id: id, args: args, hold: t}
		batcher.waiting[id] = a
		batcher.queue = append(batcher.queue, a)
		t.users++
		bytes += askBytes
	case t.number < a.hold.number:
		t.users++
		l.release(a.hold)
		a.hold = t
	}
	if a.bytes == 0 || !batcher.pooled {
		a.bytes += bytes
		batcher.bytes += bytes
		l.memory.Add(bytes)
	}
	return a
}

// release needs the lock.
func (l *Lookups) release(t *sharedHold) {
	t.users--
	if t.users == 0 {
		t.Release()
	}
}

// start takes the joins that the rows of other joins call for.
func (l *Lookups) start(further []*keymap.Join, hold *sharedHold) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(further, hold)
}

// settle ends requests whose rows have been emitted.
func (l *Lookups) settle(requests []*request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range requests {
		l.memory.Add(-a.bytes)
		l.release(a.hold)
	}
}

// awaitBatchers keeps one step of a route from running far ahead of the next. No route comes back to a step, so no batcher waits for itself.
func (l *Lookups) awaitBatchers(further []*keymap.Join) {
	_ = wait.Until(l.ctx, time.Millisecond, func() (bool, error) { // the batcher sees that ctx has ended
		l.mu.Lock()
		defer l.mu.Unlock()
		return !l.memory.Short() || !slices.ContainsFunc(further, func(j *keymap.Join) bool { return l.batchers[j.Group] != nil }), nil
	})
}
