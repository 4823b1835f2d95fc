package apply

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/packed"
)

const (
	// A set is large if it has more pages than this. It then counts as large for a while without being read.
	smallSetSteps = 5
	largeFor      = time.Minute
	maxKnownLarge = 1024
)

// largeSets takes those from the engine of the small sets, and hands them to an engine of their own.
// Their jobs keep their room in the first until then, which bounds what waits here.
type largeSets struct {
	small  sinks.Deleter
	engine *retry.Engine
	bury   func([]retry.Dead, func())
	wake   wait.Signal
	// known says when each was found to be large. Only the first engine uses it.
	known map[sinks.Delete]time.Time

	mu      sync.Mutex
	waiting []retry.Job
}

func newLargeSets(c *Cache, opts retry.Options) *largeSets {
	return &largeSets{
		small:  merging(scan.Follower{Sink: c.Sink, To: c.Sink, Steps: smallSetSteps}),
		engine: retry.New(c.deleter(namedLane), opts),
		bury:   opts.Bury,
		wake:   wait.NewSignal(),
		known:  map[sinks.Delete]time.Time{},
	}
}

// Delete is the first engine's sinks.Deleter.
func (h *largeSets) Delete(ctx context.Context, batch []sinks.Delete) (sinks.Result, error) {
	var large []sinks.Failure
	result, err := sinks.DeleteSome(ctx, h.small, batch, func(i int, d sinks.Delete) bool {
		small := time.Since(h.known[d]) > largeFor
		if !small {
			large = append(large, sinks.Failure{Index: i, Err: scan.ErrLarge, Permanent: true})
		}
		return small
	})
	for _, f := range result.Failures {
		if errors.Is(f.Err, scan.ErrLarge) {
			if len(h.known) == maxKnownLarge {
				clear(h.known)
			}
			h.known[batch[f.Index]] = time.Now()
		}
	}
	result.Failures = append(result.Failures, large...)
	return result, err
}

// take is the first engine's Bury.
func (h *largeSets) take(given []retry.Dead, stored func()) {
	var large []sinks.Delete
	var dead []retry.Dead
	for _, d := range given {
		if errors.Is(d.Err, scan.ErrLarge) {
			large = append(large, d.Delete)
		} else {
			dead = append(dead, d)
		}
	}
	if len(dead) > 0 && len(large) > 0 {
		stored = afterAll(2, stored)
	}
	if len(dead) > 0 {
		h.bury(dead, stored)
	}
	if len(large) > 0 {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.waiting = append(h.waiting, retry.Job{Deletes: []packed.Deletes{packed.Pack(large)}, Done: stored})
		h.wake.Ring()
	}
}

// Run hands them over until ctx ends.
func (h *largeSets) Run(ctx context.Context) error {
	for h.wake.Wait(ctx, time.Time{}) == nil {
		h.mu.Lock()
		jobs := h.waiting
		h.waiting = nil
		h.mu.Unlock()
		for _, job := range jobs {
			if err := h.engine.Submit(ctx, job); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// afterAll returns a function that calls done when it is called for the nth time.
func afterAll(n int, done func()) func() {
	var calls atomic.Int64
	return func() {
		if calls.Add(1) == int64(n) {
			done()
		}
	}
}
