package wait

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// A Backoff gives the pauses between tries at something that keeps failing. Each is twice the last, up to Longest.
type Backoff struct{ First, Longest time.Duration }

// After returns the pause after a failure that so many others came before.
func (b Backoff) After(earlier int) time.Duration {
	pause := b.First
	for ; earlier > 0 && pause > 0 && pause < b.Longest; earlier-- {
		pause *= 2
	}
	return min(pause, b.Longest)
}

// Jitter returns between half and all of d, so that workers do not retry in step. Its chance
// comes from the clock, and so a simulation that sets the clock can be replayed.
func Jitter(d time.Duration) time.Duration {
	random := rand.New(rand.NewPCG(uint64(time.Now().UnixNano()), 0))
	return d/2 + time.Duration(random.Int64N(int64(d/2)+1))
}

// Retry calls try until it succeeds or returns a Final error, and passes
// every other failure to report.
func Retry(ctx context.Context, report func(error), try func() error) error {
	_, err := backoff.Retry(ctx,
		func() (struct{}, error) {
			_ = Turn(ctx) // try sees that itself
			return struct{}{}, try()
		},
		backoff.WithBackOff(&retryPauses{}),
		backoff.WithMaxElapsedTime(0),
		backoff.WithNotify(func(err error, _ time.Duration) { report(err) }))
	return err
}

// retryPauses is the backoff.BackOff of Retry.
type retryPauses struct{ failures int }

func (p *retryPauses) Reset() { p.failures = 0 }

func (p *retryPauses) NextBackOff() time.Duration {
	pause := Backoff{First: 50 * time.Millisecond, Longest: time.Second}.After(p.failures)
	p.failures++
	return Jitter(pause)
}

// Final marks err as one that Retry returns instead of trying again.
func Final(err error) error { return backoff.Permanent(err) }

// IsFinal reports whether err was marked by Final.
func IsFinal(err error) bool {
	_, final := errors.AsType[*backoff.PermanentError](err)
	return final
}
