package worker

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/packed"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

const (
	// maxHeldBytes bounds what waits for replicas. Beyond it, only gaps are held.
	maxHeldBytes = 16 << 20
	// heldTogether is the stretch of time for which the replicas are asked once.
	heldTogether = 100 * time.Millisecond
)

// A follower sends deletes once more when the read replicas have their changes:
// until then, a reader can refill a key from the old row.
type follower struct {
	*capture
	wake chan struct{}

	mu sync.Mutex
	// open gathers what has no position yet, and sealed awaits the replicas.
	open   *held
	sealed []*held
	bytes  int
}

type held struct {
	// deletes are packed, by cache.
	deletes map[string][]byte
	rules   map[string]bool
	gaps    map[keymap.Gap]bool
	bytes   int
	// done releases the checkpoint, so that a crash loses none of this.
	done     func()
	position sources.Position
	since    time.Time
}

func newFollower(c *capture) *follower { return &follower{capture: c, wake: make(chan struct{}, 1)} }

func (f *follower) hold(deletes map[string][]sinks.Delete, gaps []keymap.Gap) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.open == nil {
		f.open = &held{deletes: map[string][]byte{}, rules: map[string]bool{}, gaps: map[keymap.Gap]bool{}, done: f.safe.Add(), since: time.Now()}
	}
	for _, g := range gaps {
		f.open.gaps[g] = true
	}
	for cache, more := range deletes {
		for _, d := range more {
			f.open.rules[d.Rule] = true
			if f.bytes > maxHeldBytes {
				f.open.lose(d.Rule, "the replicas lagged by more deletes than can be held")
			}
		}
		if before := f.open.deletes[cache]; f.bytes <= maxHeldBytes {
			f.open.deletes[cache] = packed.Append(before, more)
			grown := len(f.open.deletes[cache]) - len(before)
			f.open.bytes, f.bytes = f.open.bytes+grown, f.bytes+grown
		}
	}
}

func (h *held) lose(rule, reason string) {
	h.gaps[keymap.Gap{Rule: rule, Kind: sources.GapIncomplete, Reason: reason}] = true
}

// seal notes a position that lies after all that is held so far.
func (f *follower) seal(p sources.Position) {
	f.mu.Lock()
	defer f.mu.Unlock()
	h := f.open
	if h == nil || p.IsZero() {
		return
	}
	f.open, h.position = nil, p
	n := len(f.sealed)
	if n == 0 || time.Since(f.sealed[n-1].since) > heldTogether && h.bytes > 0 {
		f.sealed = append(f.sealed, h)
		select {
		case f.wake <- struct{}{}:
		default:
		}
		return
	}
	last := f.sealed[n-1]
	last.position, last.bytes = p, last.bytes+h.bytes
	maps.Copy(last.gaps, h.gaps)
	maps.Copy(last.rules, h.rules)
	for cache, deletes := range h.deletes {
		last.deletes[cache] = append(last.deletes[cache], deletes...)
	}
	h.done() // last holds the checkpoint further back
}

func (f *follower) next(ctx context.Context) (*held, error) {
	for {
		f.mu.Lock()
		if len(f.sealed) > 0 {
			h := f.sealed[0]
			f.sealed[0], f.sealed = nil, f.sealed[1:]
			f.mu.Unlock()
			return h, nil
		}
		f.mu.Unlock()
		select {
		case <-f.wake:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (f *follower) run(ctx context.Context) error {
	for {
		h, err := f.next(ctx)
		if err != nil {
			return err
		}
		away, err := f.DB.AwaitReplicas(ctx, h.position)
		if err != nil {
			return err
		}
		for rule := range h.rules {
			if len(away) > 0 {
				h.lose(rule, strings.Join(away, ", ")+" stayed away for longer than replica_timeout, and may serve old rows when back")
			}
		}
		if err := f.release(ctx, h); err != nil {
			return err
		}
		f.mu.Lock()
		f.bytes -= h.bytes
		f.mu.Unlock()
	}
}

func (f *follower) release(ctx context.Context, h *held) error {
	// A purge that ran before the replicas caught up must run again.
	if len(h.gaps) > 0 {
		if err := await(ctx, func(stored func()) { f.w.raise(slices.Collect(maps.Keys(h.gaps)), stored) }); err != nil {
			return err
		}
	}
	if len(h.deletes) == 0 {
		h.done()
		return nil
	}
	b := queue.Batch{Deletes: map[string][]sinks.Delete{}, Done: h.done}
	for cache, deletes := range h.deletes {
		b.Deletes[cache] = packed.Deletes(deletes).Unpack(nil)
	}
	return f.w.Queue.Publish(ctx, b)
}
