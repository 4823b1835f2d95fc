// Package replay deletes again what a stretch of a source's log calls for. It
// goes straight to the caches, and moves neither the queue nor the checkpoint.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/queue/embedded"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// logBytes bounds the temporary log in which the deletes wait for their repeats.
const logBytes = 64 << 20

// A Replay is one run.
type Replay struct {
	System *system.System
	Source *capture.Source
	Range  Range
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
	dir, err := os.MkdirTemp("", "invalidator-replay-")
	if err != nil {
		return Result{}, err
	}
	defer os.RemoveAll(dir)
	caches := slices.DeleteFunc(slices.Clone(r.System.Caches), func(c *apply.Cache) bool { return r.Cache != "" && r.Cache != c.Name })
	var names []string
	for _, c := range caches {
		names = append(names, c.Name)
	}
	log := embedded.NewLog(dir, names, logBytes)
	defer log.Close()
	if err := log.Open(ctx, queue.Start{}); err != nil {
		return Result{}, err
	}

	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	var failed atomic.Int64
	running.Go(func() { _ = log.Run(ctx) }) // only ctx ends these
	for _, c := range caches {
		if r.DryRun == nil {
			stopAnnouncing := c.AnnounceUnloggedDeletes(ctx, r.System.Checkpoints)
			defer stopAnnouncing()
		}
		running.Go(func() {
			_ = log.Consume(ctx, c.Name, func(ctx context.Context, share queue.Share) {
				c.NewPipeline(share, r.System.Config.Retry, events{c.Logger, &failed}).Run(ctx)
			})
		})
	}
	out := &output{replay: r, log: log, pace: rate.NewLimiter(rate.Inf, 4096), result: Result{Gaps: []Gap{}}}
	if r.Rate > 0 {
		out.pace = rate.NewLimiter(rate.Limit(r.Rate), r.Rate/20+1)
	}
	history, err := r.openHistory(ctx)
	if err != nil {
		return Result{}, err
	}
	changes := 0
	mapper := r.Source.Settings.Map.NewMapper()
	mapper.Only = r.Rule
	flow := capture.NewFlow(capture.FlowOptions{
		Source:    r.Source,
		Mapper:    mapper,
		From:      state.Checkpoint{Position: r.Range.From},
		Until:     r.Range.Until,
		Remainder: history != nil,
		Publish:   out.publish,
		Raise:     out.raise,
		Logger:    slog.New(slog.DiscardHandler), // whose advice is for a worker
		Before: func(_ context.Context, b sources.Batch) {
			changes += len(b.Changes)
			r.Progress(b.AsOf)
		},
	})
	err = flow.Run(ctx, ctx)
	if err == nil && history != nil { // only now, since the source's own stream has gone on meanwhile
		err = history.serve(ctx, out)
	}
	for _, name := range names {
		err = cmp.Or(err, queue.Settle(ctx, log, name))
	}
	out.result.Changes = changes
	out.result.Failed = failed.Load()
	return out.result, err
}

// events are the apply.Events of a replay, which counts what a worker would store.
type events struct {
	logger *slog.Logger
	failed *atomic.Int64
}

func (events) Adopted() {}

func (e events) Deleted(_ bool, report retry.Report) {
	if report.Err != nil {
		e.logger.Warn("waiting for the cache", "error", report.Err)
	}
}

func (e events) Bury(_ bool, dead []retry.Dead, _ deadletter.Missed, stored func()) {
	e.logger.Error("deletes failed", "rule", dead[0].Rule, "node", dead[0].Node, "error", dead[0].Err)
	e.failed.Add(int64(len(dead)))
	stored()
}

func (e events) Lost(_, reason string, stored func()) { e.Unreadable(nil, errors.New(reason), stored) }

func (e events) Unreadable(_ []byte, why error, stored func()) {
	e.Bury(true, []retry.Dead{{Err: why}}, nil, stored)
}

// An output stands for the queue and the dead letters.
type output struct {
	replay Replay
	log    *embedded.Log
	pace   *rate.Limiter

	mu     sync.Mutex
	result Result
}

func (o *output) raise(gaps []keymap.Gap, _ string, stored func()) {
	defer stored()
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, g := range gaps {
		if gap := (Gap{g.Rule, g.Kind, o.replay.System.Config.Redact(g.Reason)}); !slices.Contains(o.result.Gaps, gap) {
			o.result.Gaps = append(o.result.Gaps, gap)
		}
	}
}

// publish counts the deletes of a batch, and appends them to the temporary log at the replay's pace. A dry run prints them instead.
func (o *output) publish(ctx context.Context, b queue.Batch) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	var open atomic.Int64
	open.Store(1)
	finished := b.Done // b itself would keep its deletes in memory
	done := func() {
		if open.Add(-1) == 0 {
			finished()
		}
	}
	for cache, deletes := range b.Deletes {
		if o.replay.Cache != "" && cache != o.replay.Cache {
			continue
		}
		o.result.Keys += len(deletes)
		if o.replay.DryRun != nil {
			for _, d := range deletes {
				if d.Op > sinks.OpField || !o.replay.System.Cache(cache).Excludes(d.Key) {
					o.replay.DryRun(cache, d)
				}
			}
			continue
		}
		for part := range slices.Chunk(deletes, o.pace.Burst()) {
			open.Add(1)
			if err := o.pace.WaitN(ctx, len(part)); err != nil {
				return err
			}
			batch := queue.Batch{Deletes: map[string][]sinks.Delete{cache: part}, Done: done}
			if err := o.log.Publish(ctx, batch); err != nil {
				return err
			}
		}
	}
	done()
	return nil
}
