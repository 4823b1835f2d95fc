package scan

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
)

// A server that tells of writes spares patterns their scans. The keys that fit are then known from one scan, and from
// the news since before it. They are trusted only while that news is unbroken, and each answer is verified afterwards.

// tracking is one unbroken stretch of that.
type tracking struct {
	feed sinks.Feed
	keys *keySet
	// end stops it, for some reason.
	end context.CancelCauseFunc
}

const (
	// afterRefusal is the pause before tracking starts again that was refused, or had too many keys.
	afterRefusal = 5 * time.Minute
	verifyEvery  = time.Second
)

// Track keeps the keys that fit some globs in memory until ctx ends. It tells show whether patterns are answered from there.
func (s *Scanner) Track(ctx context.Context, globs []string, show func(tracked bool)) error {
	listener, listens := sinks.As[sinks.Listener](s.sink)
	if !listens || len(globs) == 0 {
		return nil
	}
	backoff := wait.Backoff{First: 100 * time.Millisecond, Longest: 30 * time.Second}
	for failures := 0; ; failures++ {
		began := time.Now()
		err := s.track(ctx, listener, globs, show)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		s.logger.Info("patterns are found by scans for now", "reason", err)
		if time.Since(began) > time.Minute {
			failures = 0
		}
		pause := backoff.After(failures)
		if errors.Is(err, sinks.ErrRefused) || errors.Is(err, errFull) {
			pause = afterRefusal
		}
		if err := wait.For(ctx, pause); err != nil {
			return err
		}
	}
}

// Listens returns why Track cannot work, or nil.
func (s *Scanner) Listens(ctx context.Context, globs []string) error {
	listener, listens := sinks.As[sinks.Listener](s.sink)
	if !listens {
		return sinks.ErrRefused
	}
	feed, err := listener.Listen(ctx, globs, func([]string) {})
	if err == nil {
		feed.Close()
	}
	return err
}

func targetsOf(globs []string) []Target {
	patterns := make([]sinks.Delete, len(globs))
	for i, g := range globs {
		patterns[i].Key = g
	}
	return Patterns(patterns)
}

// track returns why it has ended.
func (s *Scanner) track(ctx context.Context, listener sinks.Listener, globs []string, show func(bool)) (err error) {
	t := &tracking{keys: newKeySet(globs)}
	defer t.keys.close()
	t.feed, err = listener.Listen(ctx, globs, t.keys.add)
	if err != nil {
		return err
	}
	defer t.feed.Close()
	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, t.end = context.WithCancelCause(ctx)
	defer t.end(nil)
	helpers.Go(func() { t.end(t.keepSweeping(ctx)) })
	helpers.Go(func() { t.end(t.keepVerifying(ctx)) })

	err = s.Find(ctx, nil, targetsOf(globs), func(entries []sinks.Entry, _ []int) error {
		keys := make([]string, len(entries))
		for i, e := range entries {
			keys[i] = e.Key
		}
		t.keys.add(keys)
		return nil
	})
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	s.tracking.Store(t)
	show(true)
	s.logger.Info("patterns are answered from memory")
	<-ctx.Done()
	s.tracking.Store(nil)
	show(false)
	return context.Cause(ctx)
}

func (t *tracking) keepVerifying(ctx context.Context) error {
	return wait.Until(ctx, verifyEvery, func() (bool, error) {
		if err := t.feed.Sync(ctx); err != nil {
			return false, err
		}
		return false, t.feed.Verify(ctx)
	})
}

// keepSweeping forgets the keys that have expired or been deleted. News does not say which it is about.
func (t *tracking) keepSweeping(ctx context.Context) error {
	return wait.Until(ctx, 50*time.Millisecond, func() (bool, error) {
		wanted, err := t.keys.wantsSweep()
		if !wanted {
			return false, err
		}
		defer t.keys.markSwept()
		for from := ""; ; {
			keys, now := t.keys.page(from)
			absent, err := t.feed.Absent(ctx, keys)
			t.keys.forget(absent, now)
			if err != nil || len(keys) < keysPerPage {
				return false, err
			}
			from = keys[len(keys)-1] + "\x00"
		}
	})
}

// delete reports whether it has deleted all that some patterns fit, and counts the keys that it found.
func (t *tracking) delete(ctx context.Context, sink sinks.Sink, targets []Target, removed map[string]int) (whole bool) {
	if t == nil || slices.ContainsFunc(targets, func(target Target) bool { return !t.keys.covers(target.Pattern) }) {
		return false
	}
	unsynced := t.feed.Sync(ctx)
	found, now, err := t.keys.find(targets)
	if err = cmp.Or(unsynced, err); err != nil {
		t.end(err)
		return false
	}
	for matches := range slices.Chunk(found, 4*keysPerPage) {
		batch := make([]sinks.Delete, len(matches))
		keys := make([]string, len(matches))
		for i, m := range matches {
			batch[i] = sinks.Delete{Key: m.key, Rule: targets[m.target].Rule}
			keys[i] = m.key
		}
		result, err := sink.Delete(ctx, batch)
		for rule, hits := range result.Hits {
			removed[rule] += hits
		}
		if err != nil || len(result.Failures) > 0 {
			return false
		}
		t.keys.forget(keys, now)
	}
	if err = t.feed.Verify(ctx); err != nil {
		t.end(err)
	}
	return err == nil
}
