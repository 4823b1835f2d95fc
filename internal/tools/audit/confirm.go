package audit

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/sinks"
)

const (
	// glimpse is the least time between two looks at a suspect's copy.
	glimpse = 50 * time.Millisecond
	// glimpsesPerSecond bounds the load that those looks put on the caches.
	glimpsesPerSecond = 10_000
)

// A suspect is a copy that differed from its row, with both as they were seen.
type suspect struct {
	subject
	seen cachedCopy
	row  string
}

// A cachedCopy is an item in a form that can be compared.
type cachedCopy struct{ cache, node, key, content string }

func copyOf(cache string, item sinks.Item) cachedCopy {
	return cachedCopy{cache, item.Node, item.Key, fmt.Sprint(string(item.Value), item.Fields)}
}

// confirm adds to r the suspects that last.
func (a auditor) confirm(ctx context.Context, suspects []suspect, settle func(context.Context) error, r *Report) error {
	for round := 0; round < 2 && len(suspects) > 0; round++ {
		still, err := a.watch(ctx, suspects, settle)
		if err != nil {
			return err
		}
		var lasting []suspect
		for _, s := range still {
			now, err := a.look(ctx, s.subject, NewReport())
			if err != nil {
				return err
			}
			if slices.ContainsFunc(now, func(n suspect) bool { return n.seen == s.seen && n.row == s.row }) {
				lasting = append(lasting, s)
			}
		}
		suspects = lasting
	}
	for _, s := range suspects {
		r.Stale = append(r.Stale, Finding{s.template.Rule, s.cache, s.seen.node, s.key})
	}
	return nil
}

// watch returns the suspects whose copies lie still while settle runs. Looking only
// before and after would take a row that flips between two values for one at rest.
func (a auditor) watch(ctx context.Context, suspects []suspect, settle func(context.Context) error) ([]suspect, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	settled := make(chan error, 1)
	go func() { settled <- settle(ctx) }()
	for {
		// The pause is uneven, so that it cannot keep time with a writer.
		pause := glimpse + rand.N(glimpse) + time.Duration(len(suspects))*time.Second/glimpsesPerSecond
		select {
		case err := <-settled:
			return suspects, err
		case <-time.After(pause):
		}
		var err error
		suspects, err = a.unmoved(ctx, suspects)
		if err != nil || len(suspects) == 0 {
			cancel()
			<-settled
			return nil, err
		}
	}
}

// unmoved returns the suspects whose copies are as they were.
func (a auditor) unmoved(ctx context.Context, suspects []suspect) ([]suspect, error) {
	byCache := map[string][]string{}
	for _, s := range suspects {
		byCache[s.cache] = append(byCache[s.cache], s.key)
	}
	there := map[cachedCopy]bool{}
	for cache, keys := range byCache {
		items, err := a.sys.Cache(cache).Sink.Read(ctx, keys)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			there[copyOf(cache, item)] = true
		}
	}
	return slices.DeleteFunc(suspects, func(s suspect) bool { return !there[s.seen] }), nil
}

var errUnsettled = errors.New("the worker is stopped, or is behind")

// settle waits until the worker has done the last delete for all that is committed.
func (a auditor) settle(ctx context.Context) error {
	patience := 10 * time.Second
	for _, c := range a.sys.Caches {
		patience = max(patience, 10*time.Second+2*c.LongestDelay())
	}
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	saved, err := state.LoadCheckpoint(limited, a.sys.Checkpoints, a.source.Name)
	if err == nil && saved.Position.IsZero() {
		return errUnsettled
	}
	err = a.sys.StoredBarrier().AwaitRepeats(limited, a.source.Name)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return errUnsettled
	}
	return err
}
