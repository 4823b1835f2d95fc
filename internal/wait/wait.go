// Package wait holds the ways in which the worker waits. Each ends with its
// context.
package wait

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
)

// For waits for d.
func For(ctx context.Context, d time.Duration) error { return Signal(nil).Wait(ctx, time.Now().Add(d)) }

// Closed waits until a channel is closed.
func Closed(ctx context.Context, c <-chan struct{}) error {
	select {
	case <-c:
	case <-ctx.Done():
	}
	return Turn(ctx)
}

// Acquire waits for part of a semaphore.
func Acquire(ctx context.Context, s *semaphore.Weighted, n int64) error {
	err := s.Acquire(ctx, n)
	_ = Turn(ctx) // the caller must learn whether it holds its part
	return err
}

// Until calls done every interval until it reports true or fails.
func Until(ctx context.Context, interval time.Duration, done func() (bool, error)) error {
	_ = Turn(ctx) // it looks once in any case
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := For(ctx, interval); err != nil {
			return err
		}
	}
}

// Eagerly calls done until it reports true or fails. Its pauses are a small part of the time that has passed, so it is never much later than it need be.
func Eagerly(ctx context.Context, done func() (bool, error)) error {
	const (
		shortest = 200 * time.Microsecond
		longest  = 200 * time.Millisecond
	)
	for began := time.Now(); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := For(ctx, min(shortest+time.Since(began)/8, longest)); err != nil {
			return err
		}
	}
}

// Every calls do now and after each interval, until ctx ends.
func Every(ctx context.Context, interval time.Duration, do func()) error {
	return Until(ctx, interval, func() (bool, error) {
		do()
		return false, nil
	})
}

// Linger returns a context that ends grace after ctx does, for work that
// should be finished during a shutdown.
func Linger(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	late, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = For(late, grace) // cut short or not, late is over
		cancel()
	})
	return late, func() {
		stop()
		cancel()
	}
}

// Callback starts something that calls back when it is done, and waits for that.
func Callback(ctx context.Context, start func(done func())) error {
	done := make(chan struct{})
	start(func() { close(done) })
	return Closed(ctx, done)
}

// A Signal wakes one waiter. Rings that nobody has heard yet count as one.
type Signal chan struct{}

// NewSignal returns a Signal.
func NewSignal() Signal { return make(Signal, 1) }

// Ring never blocks.
func (s Signal) Ring() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait returns at a ring or, unless it is zero, at a time.
func (s Signal) Wait(ctx context.Context, until time.Time) error {
	var due <-chan time.Time
	if !until.IsZero() {
		timer := time.NewTimer(time.Until(until))
		defer timer.Stop()
		due = timer.C
	}
	select {
	case <-s:
	case <-due:
	case <-ctx.Done():
	}
	return Turn(ctx)
}
