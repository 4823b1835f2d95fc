package capture

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

// standBy keeps this worker fit to take over, and sees to it that its rules count
// meanwhile. It is ready once it has done both.
func (c *candidate) standBy(ctx context.Context) error {
	c.show(func(s *status.Source) {
		s.State = status.Starting
		s.Problems = nil
		if c.fitness.proven.Load() {
			s.State = status.Standby
		}
	})
	var helpers sync.WaitGroup
	defer helpers.Wait()
	helpers.Go(func() { _ = wait.Every(ctx, 3*time.Second, func() { c.prove(ctx) }) }) // only ctx ends it
	for load := c.opts.Watcher.Soon; ; {
		stored, err := load(ctx)
		if err == nil {
			err = c.follow(ctx, stored)
		}
		if err != nil && ctx.Err() == nil {
			c.opts.Logger.Warn("waiting for the checkpoint", "error", err)
		}
		if c.fitness.proven.Load() && c.rules.Counts() {
			c.show(func(s *status.Source) { s.State = status.Standby })
			load = c.opts.Watcher.Next
		}
		if err := wait.For(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

var errProven = errors.New("the stream works")

// prove opens a stream, which takes every right and setting that capturing does.
// While that has worked, a question is enough.
func (c *candidate) prove(ctx context.Context) {
	var err error
	if c.fitness.fit.Load() {
		limited, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		_, err = c.source.DB.Now(limited)
	} else {
		err = c.source.DB.Stream(ctx, sources.Range{}, func(sources.Batch) error { return errProven })
	}
	switch {
	case err == nil, errors.Is(err, errProven):
		c.fitness.succeeded()
		c.show(func(s *status.Source) { s.Error, s.Proven = "", true })
	case ctx.Err() == nil:
		c.source.OnError(err)
	}
}

// follow looks at what the leader has stored.
func (c *candidate) follow(ctx context.Context, stored state.Snapshot) error {
	saved, err := stored.Checkpoint(c.source.Name)
	if err != nil || saved.Position.IsZero() {
		return err
	}
	if err := c.rules.Claim(ctx, stored, saved); err != nil {
		return err
	}
	c.show(func(s *status.Source) {
		s.Saved(saved.Position.Text, saved.AsOf, nil)
		s.RulesBehind = c.rules.Behind(stored)
	})
	return nil
}

// askTimeout bounds a standby's question to the database.
const askTimeout = 5 * time.Second
