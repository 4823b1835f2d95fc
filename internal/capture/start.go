package capture

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// lookTimeout bounds the look at a cache. One that takes longer counts as holding keys.
const lookTimeout = 3 * time.Second

// raiseStart raises the gap of a source that has no checkpoint, for each of its caches that holds keys, and reports whether any does.
// The source's position must have been taken before, so that no change lies between the two.
func raiseStart(ctx context.Context, source *Source, opts Options, stored func()) (raised bool) {
	holdsKeys := map[string]*atomic.Bool{}
	var looks sync.WaitGroup
	for _, rule := range opts.Config.RulesOf(source.Name) {
		for _, cache := range rule.Cache {
			if holdsKeys[cache] == nil {
				holds := &atomic.Bool{}
				holdsKeys[cache] = holds
				looks.Go(func() { holds.Store(!isEmpty(ctx, opts.Sinks[cache])) })
			}
		}
	}
	looks.Wait()
	for _, holds := range holdsKeys {
		raised = raised || holds.Load()
	}
	gap := sources.Gap{
		Kind:   sources.GapStart,
		Reason: "source " + source.Name + " has no checkpoint, so keys that were cached before may be stale",
	}
	opts.DeadLetters.RaiseForSource(source.Name, gap, func(cache string) bool { return holdsKeys[cache].Load() }, stored)
	return raised
}

// started is the FlowOptions.Started of a leader with no checkpoint. It gives the gap a moment to be stored,
// so that the first checkpoint can follow at once.
func (c *candidate) started(ctx context.Context, release func()) {
	stored := wait.NewSignal()
	raiseStart(ctx, c.source, c.opts, func() {
		release()
		stored.Ring()
	})
	_ = stored.Wait(ctx, time.Now().Add(time.Second)) // the stream goes on in any case
}

var errHoldsKeys = errors.New("the cache holds keys")

// isEmpty reports whether a cache is known to hold nothing but markers.
func isEmpty(ctx context.Context, sink sinks.Sink) bool {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	return sink.Scan(ctx, sinks.Listing{}, func(entries []sinks.Entry) error {
		if len(entries) > 0 {
			return errHoldsKeys
		}
		return nil
	}) == nil
}
