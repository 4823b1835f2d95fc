package apply

import (
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
)

const maxPatternBytes, maxPatternsPerScan = 32 << 20, 1 << 18

// An Engine is the two retry engines of a cache. Patterns have one of their own,
// so that a scan holds up no key.
type Engine struct {
	keys, patterns *retry.Engine
	// These are their Submit, or what stands before it.
	submitKeys, submitPatterns submitFunc
}

// NewEngine returns an Engine with the cache's delays and a policy of retries.
func (c *Cache) NewEngine(policy config.Retry, bury func([]retry.Dead, func()), observe func(retry.Report)) *Engine {
	opts := retry.Options{
		Delays: c.DeleteAgainAfter, MaxRetries: policy.MaxRetries, Backoff: policy.Backoff, MaxBackoff: policy.MaxBackoff,
		Bury: bury, Observe: observe,
	}
	keys := retry.New(c.Sink, opts)
	opts.MaxBytes, opts.MaxBatch = maxPatternBytes, maxPatternsPerScan
	patterns := retry.New(c.Scanner, opts)
	return &Engine{keys: keys, patterns: patterns, submitKeys: keys.Submit, submitPatterns: patterns.Submit}
}

// Run works until ctx ends.
func (e *Engine) Run(ctx context.Context) error {
	var g errgroup.Group
	g.Go(func() error { return e.keys.Run(ctx) })
	g.Go(func() error { return e.patterns.Run(ctx) })
	return g.Wait()
}

func isPattern(d sinks.Delete) bool { return d.Op == sinks.OpPattern }

func split(deletes []sinks.Delete) (keys, patterns []sinks.Delete) {
	if !slices.ContainsFunc(deletes, isPattern) {
		return deletes, nil
	}
	for _, d := range deletes {
		if isPattern(d) {
			patterns = append(patterns, d)
		} else {
			keys = append(keys, d)
		}
	}
	return keys, patterns
}

// Submit is retry.Engine.Submit.
func (e *Engine) Submit(ctx context.Context, job retry.Job) error {
	keys, patterns := split(job.Deletes)
	switch {
	case len(patterns) == 0:
		return e.submitKeys(ctx, job)
	case len(keys) == 0:
		return e.submitPatterns(ctx, job)
	}
	var halves atomic.Int32
	done := func() {
		if halves.Add(1) == 2 {
			job.Done()
		}
	}
	if err := e.submitKeys(ctx, retry.Job{Deletes: keys, Committed: job.Committed, Done: done}); err != nil {
		return err
	}
	return e.submitPatterns(ctx, retry.Job{Deletes: patterns, Committed: job.Committed, Done: done})
}
