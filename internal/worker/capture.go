package worker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/audit"
	"github.com/invalidator/invalidator/internal/checkpoint"
	"github.com/invalidator/invalidator/internal/mapping"
	"github.com/invalidator/invalidator/internal/pause"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/watermark"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A capture is one term of this replica as the one that reads a source.
type capture struct {
	w *Worker
	*system.Source
	logger *slog.Logger

	mapper *keymap.Mapper
	learnt bool
	// safe is how far the checkpoint may move.
	safe     watermark.Tracker[checkpoint.Checkpoint]
	latest   checkpoint.Checkpoint
	follower *follower      // nil without read replicas
	sampler  *audit.Sampler // nil without audits

	saving sync.Mutex
	saved  checkpoint.Checkpoint
}

// duty is the name under which a source's capture is led.
func duty(source string) string { return "capture." + source }

func (w *Worker) lead(ctx context.Context, source *system.Source) error {
	log := source.OnError
	source.OnError = func(err error) {
		log(err)
		w.Board.Source(source.Name, func(s *status.Source) {
			s.State = status.Connecting
			s.Error = err.Error()
		})
	}
	return w.Queue.Lead(ctx, duty(source.Name), func(ctx context.Context) error {
		c := &capture{w: w, Source: source, logger: w.Logger.With("source", source.Name), mapper: source.Map.NewMapper()}
		if err := c.run(ctx); err != nil {
			return fmt.Errorf("source %q: %w", source.Name, err)
		}
		return nil
	}, func() {
		w.Board.Source(source.Name, func(s *status.Source) { s.State, s.Error = status.Standby, "" })
	})
}

func (c *capture) run(ctx context.Context) error {
	if err := c.prepare(ctx); err != nil {
		return err
	}
	// What has been read is seen through even after ctx ends.
	finishing, finished := pause.Linger(ctx, c.w.Config.ShutdownTimeout)
	var helpers sync.WaitGroup
	helpers.Go(func() { c.keepSaving(finishing) })
	if len(c.WaitForReplicas) > 0 || c.WaitForSecondaries {
		c.follower = newFollower(c)
		helpers.Go(func() { _ = c.follower.run(finishing) }) // it holds the checkpoint back if it stops
	}
	c.sampler = audit.NewSampler(c.w.System, c.Source)
	if c.sampler != nil {
		helpers.Go(func() { c.sampler.Run(ctx, c.audited) })
	}

	err := c.DB.Stream(ctx, sources.Range{From: c.latest.Position}, func(b sources.Batch) error { return c.handle(finishing, b) })
	if ctx.Err() != nil && pause.Until(finishing, 5*time.Millisecond, func() (bool, error) { return c.safe.Idle(), nil }) != nil {
		c.logger.Warn("stopping with deletes still due; the next start repeats them")
	}
	finished()
	helpers.Wait()
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	c.save(last)
	return cmp.Or(ctx.Err(), err)
}

func (c *capture) prepare(ctx context.Context) error {
	report := func(err error) { c.logger.Warn("waiting for the checkpoint", "error", err) }
	err := pause.Persist(ctx, report, func() (err error) {
		c.saved, err = checkpoint.Load(ctx, c.w.Queue.Checkpoints(), c.Name)
		if errors.Is(err, checkpoint.ErrUnreadable) {
			return pause.Final(err)
		}
		return err
	})
	if err != nil {
		return err
	}
	c.latest = c.saved
	if c.saved.Position.IsZero() {
		c.latest.AsOf = time.Now()
		c.logger.Info("first start: beginning at the present; keys that are stale already stay so")
	} else {
		c.logger.Info("resuming", "position", c.saved.Position.Text)
	}
	c.w.Board.Source(c.Name, func(s *status.Source) {
		s.State, s.Position = status.Connecting, c.saved.Position.Text
		s.ReadUpTo(cmp.Or(c.saved.AsOf, time.Now()), false)
	})
	return nil
}

// handle takes one batch to the queue. Its position is marked last, so that it
// is safe only after all that the batch gave.
func (c *capture) handle(ctx context.Context, b sources.Batch) error {
	if b.Altered || !c.learnt {
		c.learn(ctx)
	}
	if c.follower != nil {
		c.follower.seal(b.Position)
	}
	err := mapping.Run(ctx, c.mapper, c.DB, b, func(deletes map[string][]sinks.Delete, gaps []keymap.Gap) error {
		if c.follower != nil {
			c.follower.hold(deletes, gaps)
		}
		if len(gaps) > 0 {
			c.w.raise(gaps, c.safe.Add())
		}
		if len(deletes) == 0 {
			return nil
		}
		return c.w.Queue.Publish(ctx, queue.Batch{Deletes: deletes, Committed: b.Committed, Done: c.safe.Add()})
	})
	if err != nil {
		return err
	}
	if c.follower != nil && !b.Partial {
		c.follower.seal(b.Position)
	}
	if c.sampler != nil {
		c.sampler.Offer(b.Changes)
	}

	first := c.latest.Position.IsZero()
	if !b.Position.IsZero() {
		c.latest.Position = b.Position
	}
	c.latest.AsOf = cmp.Or(b.AsOf, c.latest.AsOf)
	if !c.latest.Position.IsZero() {
		c.safe.Mark(c.latest)
	}
	if first {
		c.save(ctx)
	}
	c.w.Board.Source(c.Name, func(s *status.Source) {
		s.State = status.Streaming
		s.Error = ""
		s.Changes = s.Changes + int64(len(b.Changes))
		s.ReadUpTo(b.AsOf, b.CaughtUp)
	})
	return nil
}

// learn stores what the rules' columns can hold, for purges, and warns of rules
// that do not fit their tables.
func (c *capture) learn(ctx context.Context) {
	c.learnt = true
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	tables, err := c.DB.Tables(ctx)
	var known *keymap.Columns
	if err == nil {
		for _, p := range c.Map.Check(tables) {
			if !p.Warning {
				c.logger.Warn(p.What, "remedy", p.Remedy)
			}
		}
		known, err = checkpoint.LoadColumns(ctx, c.w.Queue.Checkpoints(), c.Name)
	}
	if err == nil {
		c.Map.Learn(known, tables)
		err = checkpoint.SaveColumns(ctx, c.w.Queue.Checkpoints(), c.Name, known)
	}
	if err != nil {
		c.logger.Warn("cannot note the types of columns; a purge may need the database", "error", err)
	}
}

func (c *capture) keepSaving(ctx context.Context) {
	for pause.For(ctx, time.Second) == nil {
		c.save(ctx)
	}
}

// save stores the safe position if it has moved, and now and then for its time.
func (c *capture) save(ctx context.Context) {
	c.saving.Lock()
	defer c.saving.Unlock()
	safe := c.safe.Safe()
	if safe == nil || bytes.Equal(safe.Position.State, c.saved.Position.State) && safe.AsOf.Sub(c.saved.AsOf) < 10*time.Second {
		return
	}
	if err := checkpoint.Save(ctx, c.w.Queue.Checkpoints(), c.Name, *safe); err != nil {
		if !errors.Is(err, context.Canceled) {
			c.logger.Error("cannot save the checkpoint; a restart would repeat deletes", "error", err)
		}
		return
	}
	c.saved = *safe
	c.w.Board.Source(c.Name, func(s *status.Source) { s.Position = safe.Position.Text })
}

// audited counts what the sampler found, and has stale keys deleted.
func (c *capture) audited(ctx context.Context, report audit.Report) {
	for rule, n := range report.Compared {
		c.w.Board.Rule(rule, func(r *status.Rule) {
			r.Fresh += int64(n - report.StaleOf(rule))
			r.Stale += int64(report.StaleOf(rule))
		})
	}
	for _, s := range report.Stale {
		c.logger.Warn("the audit found a stale key, and deletes it", "rule", s.Rule, "cache", s.Cache)
		deletes := map[string][]sinks.Delete{s.Cache: {{Key: s.Key, Rule: s.Rule, Node: s.Node}}}
		_ = c.w.Queue.Publish(ctx, queue.Batch{Deletes: deletes, Done: func() {}}) // fails only at a stop
	}
}
