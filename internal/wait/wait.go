// Package wait holds the ways in which the worker waits. Each ends with its
// context.
package wait

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// For waits for d.
func For(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Until calls done every interval until it reports true or fails.
func Until(ctx context.Context, interval time.Duration, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := For(ctx, interval); err != nil {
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
	policy := backoff.NewExponentialBackOff()
	policy.InitialInterval = 50 * time.Millisecond
	policy.MaxInterval = time.Second
	_, err := backoff.Retry(ctx,
		func() (struct{}, error) { return struct{}{}, try() },
		backoff.WithBackOff(policy),
		backoff.WithMaxElapsedTime(0),
		backoff.WithNotify(func(err error, _ time.Duration) { report(err) }))
	return err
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
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
