// Package wait holds the ways in which the worker waits. Each ends with its
// context.
package wait

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/semaphore"
)

// For waits for d.
func For(ctx context.Context, d time.Duration) error { return Signal(nil).Wait(ctx, time.Now().Add(d)) }

// Closed waits until a channel is.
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
	const shortest, longest = 200 * time.Microsecond, 200 * time.Millisecond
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

// Retry calls try until it succeeds or returns a Final error, and passes
// every other failure to report.
func Retry(ctx context.Context, report func(error), try func() error) error {
	_, err := backoff.Retry(ctx,
		func() (struct{}, error) {
			_ = Turn(ctx) // try sees that itself
			return struct{}{}, try()
		},
		backoff.WithBackOff(&doubling{}),
		backoff.WithMaxElapsedTime(0),
		backoff.WithNotify(func(err error, _ time.Duration) { report(err) }))
	return err
}

// doubling is a backoff.BackOff with Jitter.
type doubling struct{ last time.Duration }

func (d *doubling) Reset() { d.last = 0 }

func (d *doubling) NextBackOff() time.Duration {
	d.last = min(max(2*d.last, 50*time.Millisecond), time.Second)
	return Jitter(d.last)
}

// Final marks err as one that Retry returns instead of trying again.
func Final(err error) error { return backoff.Permanent(err) }

// IsFinal reports whether err was marked by Final.
func IsFinal(err error) bool {
	_, final := errors.AsType[*backoff.PermanentError](err)
	return final
}

// Linger returns a context that ends grace after ctx does, for work that
// should be finished during a shutdown.
func Linger(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	late, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = For(late, grace) // cut short or not, late is over
		cancel()
	})
	return late, func() { stop(); cancel() }
}

// Callback starts something that calls back when it is done, and waits for that.
func Callback(ctx context.Context, start func(done func())) error {
	done := make(chan struct{})
	start(func() { close(done) })
	return Closed(ctx, done)
}

// Jitter returns between half and all of d, so that workers do not retry in step. Its chance
// comes from the clock, and so a simulation that sets the clock can be replayed.
func Jitter(d time.Duration) time.Duration {
	random := rand.New(rand.NewPCG(uint64(time.Now().UnixNano()), 0))
	return d/2 + time.Duration(random.Int64N(int64(d/2)+1))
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
