// Package testbed holds a scripted source, store and sink, with which tests run
// the worker without servers. Each is slow and fails at times that a seed chooses,
// so they belong under testing/synctest.
package testbed

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
)

// ErrScripted is the failure of a scripted part.
var ErrScripted = errors.New("a scripted failure")

// Dice are seeded chance that goroutines may share.
type Dice struct {
	mu     sync.Mutex
	random *rand.Rand
}

// NewDice returns the Dice of a seed.
func NewDice(seed uint64) *Dice { return &Dice{random: rand.New(rand.NewPCG(seed, 0))} }

// N returns a number from 0 up to, not including, n.
func (d *Dice) N(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.random.IntN(n)
}

// OneIn reports true once in so many calls.
func (d *Dice) OneIn(n int) bool { return d.N(n) == 0 }

// Span returns a time below longest. Short ones are the likelier.
func (d *Dice) Span(longest time.Duration) time.Duration {
	return time.Duration(d.N(int(longest/time.Millisecond))) * time.Millisecond >> d.N(8)
}

// Call stands for a call to a server, which takes a while and sometimes fails.
func (d *Dice) Call(ctx context.Context) error {
	if err := wait.For(ctx, d.Span(3*time.Second)); err != nil {
		return err
	}
	if d.OneIn(6) {
		return ErrScripted
	}
	return ctx.Err()
}
