// Package capture takes a source's changes to the queue: through the rules and
// their lookups, and once more when read replicas have them. It keeps the source's
// checkpoint behind all of that. It knows no cache protocol.
package capture

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/invalidator/invalidator/internal/capture/mapping"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/queue/checkpoint"
	"github.com/invalidator/invalidator/internal/queue/watermark"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A Source is a database and its settings.
type Source struct {
	Name string
	*config.Source
	// DB is nil in a process that opens no database.
	DB config.Database
	// OnError receives each failure after which a stream reconnects.
	OnError func(error)
}

// Options are what capture works with.
type Options struct {
	Queue       queue.Queue
	Election    queue.Election
	Checkpoints queue.Store
	DeadLetters *deadletter.Writer
	Board       *status.Board
	Logger      *slog.Logger
	// Grace is how long a stop waits for what has been read.
	Grace time.Duration
	// Observer may be nil.
	Observer Observer
}

// An Observer sees changes after they are queued, as the audit does.
type Observer interface {
	// Offer must not block, or keep the changes.
	Offer(changes []sources.Change)
	// Run works for as long as this replica captures.
	Run(ctx context.Context)
}

// job names the election for a source.
func job(source string) string { return "capture." + source }

// Run captures the source whenever this replica is its leader, until ctx ends.
func Run(ctx context.Context, source *Source, opts Options) error {
	opts.Logger = opts.Logger.With("source", source.Name)
	log := source.OnError
	source.OnError = func(err error) {
		log(err)
		opts.Board.Source(source.Name, func(s *status.Source) { s.State, s.Error = status.Connecting, err.Error() })
	}
	lead := func(ctx context.Context) error {
		c := &capture{Source: source, Options: opts, mapper: source.Map.NewMapper(), saving: semaphore.NewWeighted(1)}
		if err := c.run(ctx); err != nil {
			return fmt.Errorf("source %q: %w", source.Name, err)
		}
		return nil
	}
	return opts.Election.Lead(ctx, job(source.Name), lead, func() {
		opts.Board.Source(source.Name, func(s *status.Source) { s.State, s.Error = status.Standby, "" })
	})
}

// A capture is one term of this replica as the leader of a source.
type capture struct {
	*Source
	Options

	mapper *keymap.Mapper
	learnt bool
	// safe is how far the checkpoint may move.
	safe     watermark.Tracker[checkpoint.Checkpoint]
	latest   checkpoint.Checkpoint
	replicas *replicaWait // nil without read replicas

	saving *semaphore.Weighted // a mutex whose wait can be cancelled
	saved  checkpoint.Checkpoint
}

func (c *capture) run(ctx context.Context) error {
	if err := c.prepare(ctx); err != nil {
		return err
	}
	// What has been read is seen through even after ctx ends.
	finishing, finished := wait.Linger(ctx, c.Grace)
	var helpers sync.WaitGroup
	helpers.Go(func() { c.keepSaving(finishing) })
	if c.WaitsForReplicas() {
		c.replicas = newReplicaWait(c)
		helpers.Go(func() { _ = c.replicas.run(finishing) }) // it holds the checkpoint back if it stops
	}
	if c.Observer != nil {
		helpers.Go(func() { c.Observer.Run(ctx) })
	}

	err := c.DB.Stream(ctx, sources.Range{From: c.latest.Position}, func(b sources.Batch) error { return c.handle(finishing, b) })
	if ctx.Err() != nil && wait.Until(finishing, 5*time.Millisecond, func() (bool, error) { return c.safe.Idle(), nil }) != nil {
		c.Logger.Warn("stopping with deletes still due; the next start repeats them")
	}
	finished()
	helpers.Wait()
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	c.save(last)
	return cmp.Or(ctx.Err(), err)
}

func (c *capture) prepare(ctx context.Context) error {
	report := func(err error) { c.Logger.Warn("waiting for the checkpoint", "error", err) }
	err := wait.Retry(ctx, report, func() (err error) {
		c.saved, err = checkpoint.Load(ctx, c.Checkpoints, c.Name)
		if errors.Is(err, checkpoint.ErrUnreadable) {
			return wait.Final(err)
		}
		return err
	})
	if err != nil {
		return err
	}
	c.latest = c.saved
	if c.saved.Position.IsZero() {
		c.latest.AsOf = time.Now()
		c.Logger.Info("first start: beginning at the present; keys that are stale already stay so")
	} else {
		c.Logger.Info("resuming", "position", c.saved.Position.Text)
	}
	c.Board.Source(c.Name, func(s *status.Source) {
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
	if c.replicas != nil {
		c.replicas.seal(b.Position)
	}
	err := mapping.Run(ctx, c.mapper, c.DB, b, func(deletes map[string][]sinks.Delete, gaps []keymap.Gap) error {
		if c.replicas != nil {
			c.replicas.hold(deletes, gaps)
		}
		if len(gaps) > 0 {
			c.DeadLetters.Raise(gaps, c.safe.Add())
		}
		if len(deletes) == 0 {
			return nil
		}
		return c.Queue.Publish(ctx, queue.Batch{Deletes: deletes, Committed: b.Committed, Done: c.safe.Add()})
	})
	if err != nil {
		return err
	}
	if c.replicas != nil && !b.Partial {
		c.replicas.seal(b.Position)
	}
	if c.Observer != nil {
		c.Observer.Offer(b.Changes)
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
	c.Board.Source(c.Name, func(s *status.Source) {
		s.State = status.Streaming
		s.Error = ""
		s.Changes += int64(len(b.Changes))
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
				c.Logger.Warn(p.What, "remedy", p.Remedy)
			}
		}
		known, err = checkpoint.LoadColumns(ctx, c.Checkpoints, c.Name)
	}
	if err == nil {
		c.Map.Learn(known, tables)
		err = checkpoint.SaveColumns(ctx, c.Checkpoints, c.Name, known)
	}
	if err != nil {
		c.Logger.Warn("cannot note the types of columns; a purge may need the database", "error", err)
	}
}

func (c *capture) keepSaving(ctx context.Context) {
	for wait.For(ctx, time.Second) == nil {
		c.save(ctx)
	}
}

// save stores the safe position if it has moved, and now and then for its time.
func (c *capture) save(ctx context.Context) {
	if c.saving.Acquire(ctx, 1) != nil {
		return
	}
	defer c.saving.Release(1)
	safe := c.safe.Safe()
	if safe == nil || bytes.Equal(safe.Position.State, c.saved.Position.State) && safe.AsOf.Sub(c.saved.AsOf) < 10*time.Second {
		return
	}
	if err := checkpoint.Save(ctx, c.Checkpoints, c.Name, *safe); err != nil {
		if !errors.Is(err, context.Canceled) {
			c.Logger.Error("cannot save the checkpoint; a restart would repeat deletes", "error", err)
		}
		return
	}
	c.saved = *safe
	c.Board.Source(c.Name, func(s *status.Source) { s.Position = safe.Position.Text })
}
