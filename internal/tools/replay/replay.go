// Package replay deletes again what a stretch of a source's log calls for. It
// goes straight to the caches, and moves neither the queue nor the checkpoint.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/capture/mapping"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A Replay is one run.
type Replay struct {
	System *system.System
	Source *capture.Source
	Range  sources.Range
	// Rule and Cache, if set, narrow it.
	Rule, Cache string
	// Rate is in keys a second, or 0 for no limit.
	Rate int
	// DryRun, if set, receives the deletes instead of the caches.
	DryRun func(cache string, d sinks.Delete)
	// Progress is told how far the log has been read.
	Progress func(asOf time.Time)
}

// A Result is what a replay did.
type Result struct {
	Changes int   `json:"changes"`
	Keys    int   `json:"keys"`
	Failed  int64 `json:"failed"`
	Gaps    []Gap `json:"gaps"`
}

// A Gap is one that a replay met.
type Gap struct {
	Rule   string          `json:"rule"`
	Kind   sources.GapKind `json:"kind"`
	Reason string          `json:"reason"`
}

// Err says whether keys that the range calls for may have been left.
func (r Result) Err() error {
	switch {
	case slices.ContainsFunc(r.Gaps, func(g Gap) bool { return g.Kind == sources.GapHistory }):
		return errors.New("part of the history is gone; run `invalidator purge` for the rules named")
	case r.Failed > 0:
		return fmt.Errorf("%d deletes failed", r.Failed)
	}
	return nil
}

// Run returns once the last delayed delete is done.
func (r Replay) Run(ctx context.Context) (Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	var pending, failed atomic.Int64
	engines := map[string]*apply.Engine{}
	for _, c := range r.System.Caches {
		if r.DryRun == nil && (r.Cache == "" || r.Cache == c.Name) {
			defer c.Direct(ctx, r.System.Checkpoints)()
		}
		e := r.newEngine(c, &failed)
		engines[c.Name] = e
		running.Go(func() { _ = e.Run(ctx) }) // only ctx ends it
	}
	pace := rate.NewLimiter(rate.Inf, 4096)
	if r.Rate > 0 {
		pace = rate.NewLimiter(rate.Limit(r.Rate), r.Rate/20+1)
	}

	result := Result{Gaps: []Gap{}}
	mapper := r.Source.Map.NewMapper()
	mapper.Only = r.Rule
	send := func(cache string, deletes []sinks.Delete) error {
		for part := range slices.Chunk(deletes, pace.Burst()) {
			pending.Add(1)
			if err := cmp.Or(pace.WaitN(ctx, len(part)), engines[cache].Submit(ctx, retry.Job{Deletes: part, Done: func() { pending.Add(-1) }})); err != nil {
				return err
			}
		}
		return nil
	}
	var taking sync.Mutex
	emit := func(deletes map[string][]sinks.Delete, gaps []keymap.Gap) error {
		taking.Lock()
		defer taking.Unlock()
		return r.take(&result, deletes, gaps, send)
	}
	lookups := mapping.NewLookups(ctx, r.Source.Map, r.Source.DB)
	err := r.Source.DB.Stream(ctx, r.Range, func(b sources.Batch) error {
		result.Changes += len(b.Changes)
		r.Progress(b.AsOf)
		return lookups.Run(ctx, mapper, b, emit, func() mapping.Hold { return mapping.Hold{Emit: emit, Release: func() {}} })
	})
	if err == nil {
		err = lookups.Wait()
	}
	lookups.Close()
	if err == nil {
		err = wait.Until(ctx, 10*time.Millisecond, func() (bool, error) { return pending.Load() == 0, nil })
	}
	result.Failed = failed.Load()
	return result, err
}

func (r Replay) newEngine(c *apply.Cache, failed *atomic.Int64) *apply.Engine {
	return c.NewEngine(r.System.Config.Retry, func(dead []retry.Dead, stored func()) {
		c.Logger.Error("deletes failed", "rule", dead[0].Rule, "node", dead[0].Node, "error", dead[0].Err)
		failed.Add(int64(len(dead)))
		stored()
	}, func(report retry.Report) {
		if report.Err != nil {
			c.Logger.Warn("waiting for the cache", "error", report.Err)
		}
	})
}

func (r Replay) take(result *Result, byCache map[string][]sinks.Delete, gaps []keymap.Gap, send func(string, []sinks.Delete) error) error {
	for _, g := range gaps {
		g.Reason = r.System.Config.Redact(g.Reason)
		if gap := (Gap{g.Rule, g.Kind, g.Reason}); !slices.Contains(result.Gaps, gap) {
			result.Gaps = append(result.Gaps, gap)
		}
	}
	for cache, deletes := range byCache {
		if r.Cache != "" && cache != r.Cache {
			continue
		}
		result.Keys += len(deletes)
		if r.DryRun == nil {
			if err := send(cache, deletes); err != nil {
				return err
			}
			continue
		}
		for _, d := range deletes {
			r.DryRun(cache, d)
		}
	}
	return nil
}
