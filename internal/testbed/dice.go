// Package testbed holds scripted sources, stores and sinks, with which tests run
// the worker without servers. Most are slow and fail at times that a seed chooses,
// so they belong under testing/synctest.
package testbed

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
)

// ErrScripted is the failure of a scripted part.
var ErrScripted = errors.New("a scripted failure")

// Dice are seeded chance that goroutines may share.
type Dice struct {
	seed   uint64
	mu     sync.Mutex
	random *rand.Rand
}

// NewDice returns the Dice of a seed.
func NewDice(seed uint64) *Dice { return &Dice{seed: seed, random: rand.New(rand.NewPCG(seed, 0))} }

// For returns Dice that depend only on the seed, a name and the time, and so not on the order in which goroutines run.
func (d *Dice) For(name string) *Dice {
	sum := fnv.New64a()
	sum.Write([]byte(name))
	return NewDice(rand.NewPCG(d.seed^sum.Sum64(), uint64(time.Now().UnixNano())).Uint64())
}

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
	return time.Duration(d.N(int(longest))) >> d.N(8)
}

// Call stands for a call to a server, which takes a while and sometimes fails.
func (d *Dice) Call(ctx context.Context, name string) error {
	now := d.For(name)
	if err := wait.For(ctx, 1+now.Span(time.Second)); err != nil {
		return err
	}
	if now.OneIn(10) {
		return ErrScripted
	}
	return ctx.Err()
}

// Turn is for wait.WithTurns. It takes up to a tenth of a millisecond, by who calls it and when.
func (d *Dice) Turn(ctx context.Context) {
	var callers [8]uintptr
	runtime.Callers(2, callers[:])
	name := []byte(placeOf(callers))
	pprof.ForLabels(ctx, func(key, value string) bool {
		name = append(append(name, key...), value...)
		return true
	})
	time.Sleep(time.Duration(1 + d.For(string(name)).N(100_000)))
}

var places sync.Map

// placeOf names some callers in the same way in every build.
func placeOf(callers [8]uintptr) string {
	if place, ok := places.Load(callers); ok {
		return place.(string)
	}
	place := ""
	for frames, more := runtime.CallersFrames(callers[:]), true; more; {
		var f runtime.Frame
		f, more = frames.Next()
		if f.Line > 0 {
			place += fmt.Sprint(filepath.Base(f.File), f.Line)
		}
	}
	places.Store(callers, place)
	return place
}

// Within returns a context that ends with either, and has the values of the first.
func Within(ctx, alive context.Context) context.Context {
	both, cancel := context.WithCancel(ctx)
	if stop := context.AfterFunc(alive, cancel); alive.Err() == nil {
		context.AfterFunc(both, func() { stop() })
	} else {
		cancel()
	}
	return both
}
