package capture

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/queue/packed"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

const (
	// maxHeldBytes bounds what waits for replicas. Beyond it, only gaps are held.
	maxHeldBytes = 16 << 20
	maxHeldGaps  = 1000
	// heldTogether is the stretch of time for which the replicas are asked once.
	heldTogether = 100 * time.Millisecond
)

// A replicaWait sends deletes once more when the read replicas have their changes:
// until then, a reader can refill a key from the old row.
type replicaWait struct {
	*flow
	wake chan struct{}

	mu sync.Mutex
	// begun is where the transaction that has been read in part begins, if there is one.
	begun sources.Position
	// idle is the position that covers all that has been read, if there is one.
	idle sources.Position
	// open gathers what has no position yet, and sealed awaits the replicas.
	open   *held
	sealed []*held
	bytes  int
	// asked is the age of that which the replicas are being asked for, if any.
	asked time.Time
}

type held struct {
	// deletes are packed, by cache.
	deletes map[string][]byte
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

func newReplicaWait(f *flow) *replicaWait {
	return &replicaWait{flow: f, wake: make(chan struct{}, 1)}
}

func (w *replicaWait) hold(from origin, deletes map[string][]sinks.Delete, gaps []keymap.Gap) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.open == nil {
		w.open = &held{deletes: map[string][]byte{}, rules: map[string]bool{}, gaps: map[keymap.Gap]bool{}, done: w.safe.Add(), since: time.Now()}
	}
	for _, g := range gaps {
		if len(w.open.gaps) > maxHeldGaps {
			g.Known = nil // which makes them alike
		}
		w.open.gaps[g] = true
	}
	for cache, more := range deletes {
		for _, d := range more {
			w.open.rules[d.Rule] = true
			if w.bytes > maxHeldBytes {
				w.open.lose(d.Rule, "the replicas lagged by more deletes than can be held")
			}
		}
		if before := w.open.deletes[cache]; w.bytes <= maxHeldBytes {
			w.open.deletes[cache] = packed.Append(before, more)
			grown := len(w.open.deletes[cache]) - len(before)
			w.open.bytes, w.bytes = w.open.bytes+grown, w.bytes+grown
		}
	}
	if from.late {
		w.open.earlier = append(w.open.earlier, from.hold())
		w.seal(w.idle)
	}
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

func (w *replicaWait) beginBatch(b sources.Batch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.idle = sources.Position{}
	w.seal(b.Position)
}

// endBatch follows each batch, with the latest position.
func (w *replicaWait) endBatch(b sources.Batch, latest sources.Position) {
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
func (w *replicaWait) seal(p sources.Position) {
	if p.IsZero() || !w.begun.IsZero() && w.DB.Reached(w.begun, p) {
		return
	}
	w.begun = sources.Position{}
	h := w.open
	if h == nil {
		return
	}
	w.open, h.position = nil, p
	n := len(w.sealed)
	if n == 0 || time.Since(w.sealed[n-1].since) > heldTogether && h.bytes > 0 {
		w.sealed = append(w.sealed, h)
		select {
		case w.wake <- struct{}{}:
		default:
		}
		return
	}
	last := w.sealed[n-1]
	last.position, last.bytes = p, last.bytes+h.bytes
	last.earlier = append(last.earlier, h.earlier...)
	maps.Copy(last.gaps, h.gaps)
	maps.Copy(last.rules, h.rules)
	for cache, deletes := range h.deletes {
		last.deletes[cache] = append(last.deletes[cache], deletes...)
	}
	h.done() // last holds the checkpoint further back
}

func (w *replicaWait) next(ctx context.Context) (*held, error) {
	for {
		w.mu.Lock()
		if len(w.sealed) > 0 {
			h := w.sealed[0]
			w.sealed[0], w.sealed = nil, w.sealed[1:]
			w.asked = h.since
			w.mu.Unlock()
			return h, nil
		}
		w.mu.Unlock()
		select {
		case <-w.wake:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// waited returns how long the oldest deletes have.
func (w *replicaWait) waited() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.asked.IsZero() {
		return 0
	}
	return time.Since(w.asked)
}

func (w *replicaWait) run(ctx context.Context) error {
	for {
		h, err := w.next(ctx)
		if err != nil {
			return err
		}
		away, err := w.DB.AwaitReplicas(ctx, h.position)
		if err != nil {
			return err
		}
		for rule := range h.rules {
			if len(away) > 0 {
				h.lose(rule, strings.Join(away, ", ")+" stayed away for longer than replica_timeout, and may serve old rows when back")
			}
		}
		if err := w.release(ctx, h); err != nil {
			return err
		}
		w.mu.Lock()
		w.bytes -= h.bytes
		w.asked = time.Time{}
		w.mu.Unlock()
	}
}

func (w *replicaWait) release(ctx context.Context, h *held) error {
	// A purge that ran before the replicas caught up must run again.
	if len(h.gaps) > 0 {
		if err := wait.Callback(ctx, func(stored func()) { w.DeadLetters.Raise(slices.Collect(maps.Keys(h.gaps)), h.position.Text, stored) }); err != nil {
			return err
		}
	}
	if len(h.deletes) == 0 {
		h.finish()
		return nil
	}
	b := queue.Batch{Deletes: map[string][]sinks.Delete{}, Done: h.finish}
	for cache, deletes := range h.deletes {
		b.Deletes[cache] = packed.Deletes(deletes).Unpack(nil)
	}
	return w.Queue.Publish(ctx, b)
}
