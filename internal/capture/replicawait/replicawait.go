// Package replicawait sends deletes once more when the read replicas have their changes:
// until then, a reader can refill a key from the old row.
package replicawait

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/invalidator/invalidator/internal/memory"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/packed"
	"github.com/invalidator/invalidator/sources"
)

const (
	// maxHeldGaps bounds the gaps that wait. Beyond it, there is one for each rule and kind.
	maxHeldGaps = 1000
	// partBytes is what a part takes besides its deletes.
	partBytes = 24
	// maxBatch deletes are published together.
	maxBatch = 8192
	// heldTogether is the stretch of time for which the replicas are asked once.
	heldTogether = 100 * time.Millisecond
)

// Options are what a Waiter works with.
type Options struct {
	// Reached is that of the source.
	Reached func(a, b sources.Position) bool
	// Hold keeps the checkpoint where the stream is now, until done is called. It is nil if the checkpoint is not to wait.
	Hold func() (done func())
	// Publish and Raise are as queue.Queue's and deadletter.Writer's.
	Publish func(context.Context, queue.Batch) error
	Raise   func(gaps []keymap.Gap, position string, stored func())
}

// A Waiter holds the deletes of one stream. Its methods may be called concurrently.
type Waiter struct {
	opts Options
	wake wait.Signal
	// unneeded says that there is no replica to hold anything for.
	unneeded atomic.Bool

	mu sync.Mutex
	// begun is where the transaction that has been read in part begins, if there is one.
	begun sources.Position
	// idle is the position that covers all that has been read, if there is one.
	idle sources.Position
	// open gathers what has no position yet, and sealed awaits the replicas.
	open   *held
	sealed []*held
	// memory and gaps count all that is held. While memory is short, only gaps are.
	memory *memory.Account
	gaps   int
	// asked is the age of that which the replicas are being asked for, if any.
	asked time.Time
}

// A held is the deletes and gaps of one stretch of the log, which ends at position and began at since.
type held struct {
	// deletes are by cache, in parts that are small enough to be unpacked.
	deletes map[string][]packed.Deletes
	rules   map[string]bool
	gaps    map[keymap.Gap]bool
	bytes   int
	// done releases the checkpoint, so that a crash loses none of this.
	done func()
	// earlier do so for what lookups gave, whose changes lie further back.
	earlier  []func()
	position sources.Position
	since    time.Time
}

// New returns a Waiter. Nothing is sent until either Await or Watch is called.
func New(opts Options) *Waiter {
	return &Waiter{opts: opts, wake: wait.NewSignal(), memory: memory.Held.Open()}
}

// Add holds what the current batch gave.
func (w *Waiter) Add(deletes map[string][]sinks.Delete, gaps []keymap.Gap) {
	if w.unneeded.Load() {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.add(deletes, gaps)
}

// AddLate holds what the lookups of an earlier batch gave. Hold keeps the checkpoint before that.
func (w *Waiter) AddLate(deletes map[string][]sinks.Delete, gaps []keymap.Gap, hold func() (done func())) {
	if w.unneeded.Load() {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.add(deletes, gaps)
	if w.opts.Hold != nil {
		w.open.earlier = append(w.open.earlier, hold())
	}
	w.seal(w.idle)
}

func newHeld(since time.Time) *held {
	return &held{deletes: map[string][]packed.Deletes{}, rules: map[string]bool{}, gaps: map[keymap.Gap]bool{}, done: func() {}, since: since}
}

// add puts deletes and gaps into the open stretch. While memory is short, each delete becomes a gap of its rule. It needs the lock.
func (w *Waiter) add(deletes map[string][]sinks.Delete, gaps []keymap.Gap) {
	if w.open == nil {
		w.open = newHeld(time.Now())
		if w.opts.Hold != nil {
			w.open.done = w.opts.Hold()
		}
	}
	before := len(w.open.gaps)
	for _, g := range gaps {
		if w.gaps+len(w.open.gaps)-before >= maxHeldGaps {
			g = keymap.Gap{Rule: g.Rule, Kind: g.Kind, Reason: "more gaps waited for the read replicas than can be held"}
		}
		w.open.gaps[g] = true
	}
	for cache, more := range deletes {
		short := w.memory.Short()
		for _, d := range more {
			w.open.rules[d.Rule] = true
			if short {
				w.open.lose(d.Rule, "the replicas lagged by more deletes than can be held")
			}
		}
		if !short {
			part := packed.Pack(more)
			w.open.deletes[cache] = append(w.open.deletes[cache], part)
			w.open.bytes += partBytes + len(part)
			w.memory.Add(partBytes + len(part))
		}
	}
	w.gaps += len(w.open.gaps) - before
}

func (h *held) finish() {
	for _, done := range h.earlier {
		done()
	}
	h.done()
}

func (h *held) lose(rule, reason string) {
	h.gaps[keymap.Gap{Rule: rule, Kind: sources.GapIncomplete, Reason: reason}] = true
}

// BeginBatch comes before each batch.
func (w *Waiter) BeginBatch(b sources.Batch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.idle = sources.Position{}
	w.seal(b.Position)
}

// EndBatch follows each batch, with the latest position.
func (w *Waiter) EndBatch(b sources.Batch, latest sources.Position) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if b.Partial {
		w.begun = latest
		return
	}
	w.idle = latest
	w.seal(latest)
}

// seal gives all that is held so far its position, if p lies after it. A stream that
// reconnects within a transaction gives the position before that one again. It needs the lock.
func (w *Waiter) seal(p sources.Position) {
	repeatsEarlier := !p.IsZero() && !w.begun.IsZero() && w.opts.Reached(w.begun, p)
	if p.IsZero() || repeatsEarlier {
		return
	}
	w.begun = sources.Position{}
	h := w.open
	if h == nil {
		return
	}
	w.open = nil
	h.position = p
	if len(w.sealed) == 0 || w.standsAlone(h) {
		w.sealed = append(w.sealed, h)
		w.wake.Ring()
		return
	}
	w.merge(h)
}

// standsAlone reports whether h is to be asked about by itself, and not with the last that was sealed.
func (w *Waiter) standsAlone(h *held) bool {
	last := w.sealed[len(w.sealed)-1]
	return time.Since(last.since) > heldTogether && h.bytes > 0 && w.gaps < maxHeldGaps
}

// merge adds h to the last that was sealed.
func (w *Waiter) merge(h *held) {
	last := w.sealed[len(w.sealed)-1]
	last.position = h.position
	last.bytes += h.bytes
	last.earlier = append(last.earlier, h.earlier...)
	w.gaps -= len(last.gaps) + len(h.gaps)
	maps.Copy(last.gaps, h.gaps)
	w.gaps += len(last.gaps)
	maps.Copy(last.rules, h.rules)
	for cache, deletes := range h.deletes {
		last.deletes[cache] = append(last.deletes[cache], deletes...)
	}
	h.done() // last holds the checkpoint further back
}

// next waits for the oldest that is sealed, and takes it.
func (w *Waiter) next(ctx context.Context) (*held, error) {
	for {
		w.mu.Lock()
		if len(w.sealed) > 0 {
			h := w.sealed[0]
			w.sealed[0] = nil
			w.sealed = w.sealed[1:]
			w.asked = h.since
			w.mu.Unlock()
			return h, nil
		}
		w.mu.Unlock()
		if err := w.wake.Wait(ctx, time.Time{}); err != nil {
			return nil, err
		}
	}
}

// Waited returns how long the oldest deletes have.
func (w *Waiter) Waited() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.asked.IsZero() {
		return 0
	}
	return time.Since(w.asked)
}

// Await sends everything once more when all the replicas have it, until ctx ends or they cannot be asked.
func (w *Waiter) Await(ctx context.Context, replicas sources.ReplicaWaiter) error {
	defer w.memory.Set(0)
	for {
		h, err := w.next(ctx)
		if err != nil {
			return err
		}
		away, err := replicas.AwaitReplicas(ctx, h.position)
		if err != nil {
			return err
		}
		gaps := len(h.gaps)
		for rule := range h.rules {
			if len(away) > 0 {
				h.lose(rule, strings.Join(away, ", ")+" stayed away for longer than replica_timeout, and may serve old rows when back")
			}
		}
		if err := w.release(ctx, h); err != nil {
			return err
		}
		w.mu.Lock()
		w.memory.Add(-h.bytes)
		w.gaps -= gaps
		w.asked = time.Time{}
		w.mu.Unlock()
	}
}

// release raises the gaps of h and publishes its deletes. Once those are durable, it lets the checkpoint go on.
func (w *Waiter) release(ctx context.Context, h *held) error {
	// A purge that ran before the replicas caught up must run again.
	if len(h.gaps) > 0 {
		if err := wait.Callback(ctx, func(stored func()) { w.opts.Raise(slices.Collect(maps.Keys(h.gaps)), h.position.Text, stored) }); err != nil {
			return err
		}
	}
	var unfinished atomic.Int64
	done := func() {
		if unfinished.Add(-1) == 0 {
			h.finish()
		}
	}
	unfinished.Add(1)
	for _, cache := range slices.Sorted(maps.Keys(h.deletes)) {
		var deletes []sinks.Delete
		for i, part := range h.deletes[cache] {
			deletes = part.Unpack(deletes)
			if len(deletes) < maxBatch && i < len(h.deletes[cache])-1 {
				continue
			}
			unfinished.Add(1)
			if err := w.opts.Publish(ctx, queue.Batch{Deletes: map[string][]sinks.Delete{cache: deletes}, Done: done}); err != nil {
				return err
			}
			deletes = deletes[:0]
		}
	}
	done()
	return nil
}
