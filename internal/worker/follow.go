package worker

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

const (
	// maxHeldBytes bounds what waits for replicas. Beyond it, only gaps are held.
	maxHeldBytes = 32 << 20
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
	bytes  int64
}

type held struct {
	deletes map[string][]sinks.Delete
	gaps    map[keymap.Gap]bool
	bytes   int64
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
		f.open = &held{deletes: map[string][]sinks.Delete{}, gaps: map[keymap.Gap]bool{}, done: f.safe.Add(), since: time.Now()}
	}
	for _, g := range gaps {
		f.open.gaps[g] = true
	}
	for cache, more := range deletes {
		if weight := retry.Weight(more); f.bytes+weight <= maxHeldBytes {
			f.open.deletes[cache], f.open.bytes, f.bytes = append(f.open.deletes[cache], more...), f.open.bytes+weight, f.bytes+weight
		} else {
			f.open.lose(more, "the replicas lagged by more deletes than can be held")
		}
	}
}

func (h *held) lose(deletes []sinks.Delete, reason string) {
	for _, d := range deletes {
		h.gaps[keymap.Gap{Rule: d.Rule, Kind: sources.GapIncomplete, Reason: reason}] = true
	}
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
		for _, deletes := range h.deletes {
			if len(away) > 0 {
				h.lose(deletes, strings.Join(away, ", ")+" stayed away for longer than replica_timeout, and may serve old rows when back")
			}
		}
		// A purge that ran before the replicas caught up must run again.
		if len(h.gaps) > 0 {
			err = await(ctx, func(stored func()) { f.w.raise(slices.Collect(maps.Keys(h.gaps)), stored) })
		}
		if err == nil && len(h.deletes) == 0 {
			h.done()
		} else if err == nil {
			err = f.w.Queue.Publish(ctx, queue.Batch{Deletes: h.deletes, Done: h.done})
		}
		if err != nil {
			return err
		}
		f.mu.Lock()
		f.bytes -= h.bytes
		f.mu.Unlock()
	}
}
