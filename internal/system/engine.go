package system

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/internal/purge"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
)

// An Engine is the two retry engines of a cache. Patterns have one of their own,
// so that a scan holds up no key.
type Engine struct{ keys, patterns *retry.Engine }

// NewEngine returns an Engine with the cache's delays and the configured retries.
func (s *System) NewEngine(c *Cache, bury func([]retry.Dead, func()), observe func(retry.Report)) *Engine {
	opts := retry.Options{
		Delays: c.DeleteAgainAfter, MaxRetries: s.Config.Retry.MaxRetries, Backoff: s.Config.Retry.Backoff, MaxBackoff: s.Config.Retry.MaxBackoff,
		Bury: bury, Observe: observe,
	}
	keys := retry.New(c.Sink, opts)
	opts.MaxBatch = 1 << 20 // one scan for all that wait
	return &Engine{keys, retry.New(patterns{c}, opts)}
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
		return e.keys.Submit(ctx, job)
	case len(keys) == 0:
		return e.patterns.Submit(ctx, job)
	}
	var halves atomic.Int32
	done := func() {
		if halves.Add(1) == 2 {
			job.Done()
		}
	}
	if err := e.keys.Submit(ctx, retry.Job{Deletes: keys, Committed: job.Committed, Done: done}); err != nil {
		return err
	}
	return e.patterns.Submit(ctx, retry.Job{Deletes: patterns, Committed: job.Committed, Done: done})
}

// patterns is the sinks.Deleter of patterns.
type patterns struct{ *Cache }

func (p patterns) Delete(ctx context.Context, batch []sinks.Delete) (sinks.Result, error) {
	targets := make([]purge.Target, len(batch))
	for i, d := range batch {
		targets[i] = purge.Target{Rule: d.Rule, Shape: keymap.Shape{Prefix: glob.Prefix(d.Key), Fits: func(key string) bool { return glob.Match(d.Key, key) }}}
	}
	removed, err := p.Scanner.Remove(ctx, targets)
	result := sinks.Result{Hits: removed}
	if err == nil || errors.Is(err, purge.ErrAway) {
		return result, err
	}
	for i := range batch {
		result.Failures = append(result.Failures, sinks.Failure{Index: i, Err: err})
	}
	return result, nil
}

// DeleteOnce makes one attempt at deletes of any kind, and returns the first failure.
func (c *Cache) DeleteOnce(ctx context.Context, deletes []sinks.Delete) (first error) {
	try := func(d sinks.Deleter, batch []sinks.Delete) {
		result, err := d.Delete(ctx, batch)
		if err == nil && len(result.Failures) > 0 {
			err = result.Failures[0].Err
		}
		first = cmp.Or(first, err)
	}
	keys, globs := split(deletes)
	for batch := range slices.Chunk(keys, 4096) {
		try(c.Sink, batch)
	}
	if len(globs) > 0 {
		try(patterns{c}, globs)
	}
	return first
}
