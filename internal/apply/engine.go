package apply

import (
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
)

const (
	maxPatternBytes, maxPatternsPerScan = 32 << 20, 1 << 18
	// smallSetSteps is how often a set is read before it counts as large.
	smallSetSteps = 4
)

// A lane is a sort of work with a retry engine of its own, so that it holds up no other.
type lane int

const (
	keyLane     lane = iota
	namedLane        // what the cache itself names
	largeLane        // those of its sets that turned out to be large
	patternLane      // what needs a scan
	lanes
)

func laneOf(d sinks.Delete) lane {
	switch {
	case d.Op <= sinks.OpField:
		return keyLane
	case d.Op.Base() == sinks.OpPattern:
		return patternLane
	}
	return namedLane
}

// split returns the deletes of each lane.
func split(deletes []sinks.Delete) (parts [lanes][]sinks.Delete) {
	if !slices.ContainsFunc(deletes, func(d sinks.Delete) bool { return laneOf(d) != keyLane }) {
		parts[keyLane] = deletes
		return parts
	}
	for _, d := range deletes {
		parts[laneOf(d)] = append(parts[laneOf(d)], d)
	}
	return parts
}

// deleter returns what sees a lane's deletes through, however long that takes.
func (c *Cache) deleter(l lane) sinks.Deleter {
	switch l {
	case keyLane:
		return c.Sink
	case patternLane:
		return scan.Follower{Sink: c.Sink, To: c.Scanner}
	default:
		return scan.Follower{Sink: c.Sink, To: c.Sink}
	}
}

// An Engine is the retry engines of a cache.
type Engine struct {
	engines [lanes]*retry.Engine
	// submit is their Submit, or what stands before it.
	submit [lanes]submitFunc
	large  *handover
}

// NewEngine returns an Engine with the cache's delays and a policy of retries.
func (c *Cache) NewEngine(policy config.Retry, bury func([]retry.Dead, func()), observe func(retry.Report)) *Engine {
	e := &Engine{large: &handover{bury: bury, wake: make(chan struct{}, 1)}}
	for l := range lanes {
		deleter := c.deleter(l)
		opts := retry.Options{
			Delays: c.DeleteAgainAfter, MaxRetries: policy.MaxRetries, Backoff: policy.Backoff, MaxBackoff: policy.MaxBackoff,
			Bury: bury, Observe: observe,
		}
		if l == namedLane {
			deleter, opts.Bury = scan.Follower{Sink: c.Sink, To: c.Sink, Steps: smallSetSteps}, e.large.take
		}
		if l == patternLane {
			opts.MaxBytes, opts.MaxBatch = maxPatternBytes, maxPatternsPerScan
		}
		e.engines[l] = retry.New(deleter, opts)
		e.submit[l] = e.engines[l].Submit
	}
	return e
}

// Run works until ctx ends.
func (e *Engine) Run(ctx context.Context) error {
	var g errgroup.Group
	for _, engine := range e.engines {
		g.Go(func() error { return engine.Run(ctx) })
	}
	g.Go(func() error { return e.large.run(ctx, e.submit[largeLane]) })
	return g.Wait()
}

// Submit is retry.Engine.Submit.
func (e *Engine) Submit(ctx context.Context, job retry.Job) error {
	parts := split(job.Deletes)
	if len(parts[keyLane]) == len(job.Deletes) {
		return e.submit[keyLane](ctx, job)
	}
	done := afterAll(len(parts), job.Done)
	for l, part := range parts {
		if len(part) == 0 {
			done()
		} else if err := e.submit[l](ctx, retry.Job{Deletes: part, Committed: job.Committed, Done: done}); err != nil {
			return err
		}
	}
	return nil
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
