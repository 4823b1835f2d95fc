package capture

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/invalidator/invalidator/internal/capture/inspect"
	"github.com/invalidator/invalidator/internal/capture/replicawait"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/state/inherit"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

// lead is one term of this worker as the one that reads the source.
func (c *candidate) lead(ctx context.Context) error {
	c.fitness.lead(true)
	defer c.fitness.lead(false)
	saved, err := c.takeOver(ctx)
	if err != nil {
		return err
	}
	from := saved
	from.Rules = c.rules.ID()
	if saved.Position.IsZero() {
		from.AsOf = time.Now()
		c.opts.Logger.Info("no checkpoint: beginning at the present")
	} else {
		c.opts.Logger.Info("resuming", "position", saved.Position.Text)
	}
	c.show(func(s *status.Source) {
		s.State = status.Connecting
		s.Saved(saved.Position.Text, saved.AsOf, nil)
		s.ReadUpTo(cmp.Or(saved.AsOf, time.Now()), false)
	})
	saved.AsOf = cmp.Or(saved.AsOf, time.Now())
	return c.serve(ctx, saved, from)
}

// takeOver returns the checkpoint, once it is stored which rules this term has and lacks.
func (c *candidate) takeOver(ctx context.Context) (saved state.Checkpoint, err error) {
	report := func(err error) {
		c.opts.Logger.Warn("waiting for the checkpoint", "error", err)
		c.show(func(s *status.Source) { s.Error = "the checkpoint cannot be saved, or read: " + err.Error() })
	}
	err = wait.Retry(ctx, report, func() (err error) {
		var stored state.Snapshot
		stored, saved, err = c.load(ctx)
		if errors.Is(err, state.ErrUnreadable) {
			return wait.Final(err)
		}
		if err == nil && saved.Position.IsZero() {
			stored, saved, err = c.inherit(ctx, stored)
		}
		if err != nil {
			return err
		}
		return c.rules.Declare(ctx, stored, saved)
	})
	return saved, err
}

// inherit carries on from the checkpoint of a source that this one may have been.
func (c *candidate) inherit(ctx context.Context, stored state.Snapshot) (state.Snapshot, state.Checkpoint, error) {
	found, err := inherit.Source(ctx, c.opts.Checkpoints, stored, c.opts.Config, c.source.Name, c.source.DB)
	if err != nil || found.Position.IsZero() {
		return stored, found, err
	}
	c.opts.Logger.Info("carrying on from a source that is no longer configured", "formerly", found.Formerly)
	return c.load(ctx)
}

// flowOptions are those of a flow from a checkpoint to the queue.
func (c *candidate) flowOptions(from state.Checkpoint) FlowOptions {
	return FlowOptions{
		Source:          c.source,
		Mapper:          c.source.Settings.Map.NewMapper(),
		From:            from,
		Schemas:         state.Schemas{Store: c.opts.Checkpoints, Source: c.source.Name},
		Publish:         c.opts.Queue.Publish,
		Raise:           c.opts.DeadLetters.Raise,
		WaitForReplicas: c.source.Settings.WaitsForReplicas(),
		Logger:          c.opts.Logger,
	}
}

// unlistedReplicas returns nil if the source cannot tell of any.
func (c *candidate) unlistedReplicas(from state.Checkpoint) *replicawait.WatchOptions {
	lister, ok := c.source.DB.(sources.ReplicaLister)
	if !ok {
		return nil
	}
	opts := &replicawait.WatchOptions{Replicas: lister, From: from.Position, ReadAt: cmp.Or(from.ReadAt, from.AsOf), LastRepeat: math.MaxInt64}
	for _, rule := range c.opts.Config.RulesOf(c.source.Name) {
		opts.Rules = append(opts.Rules, rule.Name)
		for _, cache := range rule.Cache {
			delays := append([]time.Duration{0}, c.opts.Config.Caches[cache].Delays(rule.Name)...)
			opts.LastRepeat = min(opts.LastRepeat, slices.Max(delays))
		}
	}
	return opts
}

// serve runs the live flow, and all that goes on beside it.
func (c *candidate) serve(ctx context.Context, saved, from state.Checkpoint) error {
	inspector := inspect.New(inspect.Options{
		Source: c.source.Name,
		DB:     c.source.DB,
		Rules:  c.source.Settings.Map,
		Store:  c.opts.Checkpoints,
		Redact: c.opts.Config.Redact,
		Logger: c.opts.Logger,
		Report: func(problems []sources.Problem) { c.opts.Board.Problems(c.source.Name, problems) },
	})
	saver := &saver{source: c.source.Name, store: c.opts.Checkpoints, show: c.show, logger: c.opts.Logger, saving: semaphore.NewWeighted(1)}
	_, saver.leavesTrail = c.source.DB.(sources.Holder)
	saver.saved.Store(&saved)
	first := from.Position.IsZero()

	opts := c.flowOptions(from)
	opts.UnlistedReplicas = c.unlistedReplicas(from)
	opts.Saved = func() sources.Position { return saver.saved.Load().Position }
	opts.Before = func(ctx context.Context, b sources.Batch) {
		c.fitness.succeeded()
		inspector.Note(ctx, b)
	}
	if first {
		opts.Started = c.started
	}
	opts.After = func(ctx context.Context, b sources.Batch) {
		if first { // the worker must not be ready before it has a place to resume from
			saver.save(ctx)
			first = b.Position.IsZero()
		}
		c.showBatch(b)
	}
	flow := NewFlow(opts)
	saver.flow = flow
	c.opts.Leader.flow.Store(flow)
	defer c.opts.Leader.flow.Store(nil)

	// What has been read is seen through even after ctx ends.
	finishing, finished := wait.Linger(ctx, c.opts.Config.ShutdownTimeout)
	serving, stop := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() { saver.run(finishing) })
	helpers.Go(func() { c.keepShowingWaits(finishing, flow) })
	helpers.Go(func() { inspector.Run(serving) })
	helpers.Go(func() { c.keepBackfilling(serving) })
	helpers.Go(func() { keepMeasuringRetention(serving, c.source, saver.saved.Load, c.show) })
	if c.opts.Observer != nil {
		helpers.Go(func() { c.opts.Observer.Run(serving) })
	}
	err := flow.Run(ctx, finishing)
	stop()
	finished()
	helpers.Wait()

	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	saver.save(last)
	c.rules.Saw(*saver.saved.Load())
	return err
}

func (c *candidate) showBatch(b sources.Batch) {
	if c.opts.Observer != nil {
		c.opts.Observer.Offer(b.Changes)
	}
	c.show(func(s *status.Source) {
		s.State = status.Streaming
		s.Error = ""
		s.Proven = true
		s.Changes += int64(len(b.Changes))
		if !b.AsOf.IsZero() {
			s.ReadUpTo(b.AsOf.Add(-b.Behind), b.CaughtUp && b.Behind == 0)
		}
	})
}

// keepShowingWaits tells the board how long the work beside the stream has waited.
func (c *candidate) keepShowingWaits(ctx context.Context, flow *Flow) {
	defer c.show(func(s *status.Source) { s.LookupSeconds, s.ReplicaSeconds, s.Retention = nil, 0, nil })
	_ = wait.Every(ctx, time.Second, func() { // only ctx ends it
		lookups, replicas := flow.waits()
		c.show(func(s *status.Source) { s.LookupSeconds, s.ReplicaSeconds = lookups, replicas })
	})
}

func (c *candidate) keepBackfilling(ctx context.Context) {
	for load := c.opts.Watcher.Soon; ctx.Err() == nil; load = c.opts.Watcher.Next {
		stored, err := load(ctx)
		if err == nil {
			err = c.backfill(ctx, stored)
		}
		if err != nil && ctx.Err() == nil {
			c.opts.Logger.Warn("cannot go back for rules that are behind", "error", err)
		}
	}
}

// backfill does what is due, and then removes what was stored only for that.
func (c *candidate) backfill(ctx context.Context, stored state.Snapshot) error {
	c.show(func(s *status.Source) { s.RulesBehind = c.rules.Behind(stored) })
	if err := c.rules.Work(ctx, stored, c.reread); err != nil {
		return err
	}
	if err := state.ClearSchemas(ctx, c.opts.Checkpoints, stored, c.source.Name); err != nil {
		return err
	}
	return inherit.Retire(ctx, c.opts.Checkpoints, stored, c.opts.Config, c.source.Name, c.source.DB)
}

// reread applies some rules to the log from a checkpoint up to now.
func (c *candidate) reread(ctx context.Context, from state.Checkpoint, rules []string) (err error) {
	opts := c.flowOptions(from)
	opts.Until, err = c.source.DB.Now(ctx)
	if err != nil {
		return err
	}
	opts.Schemas = state.Schemas{Store: c.opts.Checkpoints, Source: c.source.Name, ReadOnly: true}
	opts.Mapper.Skip = func(rule string) bool { return !slices.Contains(rules, rule) }
	c.opts.Logger.Info("going back for rules that the last leader lacked", "position", from.Position.Text)
	err = NewFlow(opts).Run(ctx, ctx)
	if err == nil || ctx.Err() != nil {
		return err
	}
	return raiseLost(ctx, c.opts.DeadLetters, opts.Mapper, from.Position.Text, "the rule cannot go back to where it was added: "+err.Error())
}
