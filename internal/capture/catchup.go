package capture

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

// ErrNotLeading says that this worker does not read the source, or no longer.
var ErrNotLeading = errors.New("this worker does not lead the source")

// refenceAfter is how long a fence is waited for before another is set beside it. A failover may have lost its place in the log.
const refenceAfter = 2 * time.Second

// A Leader lets others wait for a source's changes to be in the queue, while this worker reads it.
type Leader struct {
	DB    sources.Source
	Queue queue.Queue

	flow   atomic.Pointer[Flow]
	shared wait.Shared
}

// noteFailure keeps the positions so far from counting, since the server that answers next may have another history.
func (l *Leader) noteFailure() {
	if f := l.flow.Load(); f != nil {
		f.brokenAt.Store(f.begun.Load())
	}
}

// Drain returns once the deletes and gaps of all that has been read are durable. It does not ask the database.
func (l *Leader) Drain(ctx context.Context) error {
	f := l.flow.Load()
	if f == nil {
		return ErrNotLeading
	}
	begun := f.begun.Load()
	return l.await(ctx, f, func(safe mark) bool { return safe.batch >= begun })
}

// CatchUp is Drain for all that was committed before the call. Calls that overlap share their questions to the database.
func (l *Leader) CatchUp(ctx context.Context) error { return l.shared.Do(ctx, l.catchUp) }

// catchUp asks the database where its log ends, and waits until all before that is durable. It asks again now and then, since a failover may take that place away.
func (l *Leader) catchUp(ctx context.Context) error {
	f := l.flow.Load()
	if f == nil {
		return ErrNotLeading
	}
	// Each fence comes after the call, so any of them will do.
	var fences []func(mark) bool
	passesAny := func(safe mark) bool {
		return safe.batch > f.brokenAt.Load() && slices.ContainsFunc(fences, func(passes func(mark) bool) bool { return passes(safe) })
	}
	for ctx.Err() == nil {
		passed, err := sources.Fence(ctx, l.DB)
		if err == nil { // the stream reports outages
			begun := f.begun.Load()
			fences = append(fences, func(safe mark) bool { return safe.batch >= begun && passed(safe.Position) })
		}
		limited, cancel := context.WithTimeout(ctx, refenceAfter)
		err = l.await(limited, f, passesAny)
		cancel()
		if err == nil || errors.Is(err, ErrNotLeading) {
			return err
		}
	}
	return ctx.Err()
}

func (l *Leader) await(ctx context.Context, f *Flow, enough func(safe mark) bool) error {
	return wait.Eagerly(ctx, func() (bool, error) {
		if l.flow.Load() != f {
			return false, ErrNotLeading
		}
		if safe := f.safe.Safe(); safe != nil && enough(*safe) {
			return true, nil
		}
		l.Queue.Hurry()
		return false, nil
	})
}
