// Package barrier waits until changes have come through to the caches. It goes the way that they do, from
// the sources through the log to the dead letters, so none slips past it. It deletes nothing itself.
//
//	barrier.go   that way, for the command wait and for the audit
//	follower.go  the same, for a cache that must follow another
//	letters.go   its last step: gaps, and deletes that failed
//	exchange.go  how a worker is asked for the part of the work that it has
//	stored.go    how that is found out where no worker can be asked
package barrier

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
)

// A Part is some work that one worker has at a time: the reading of a source, or a cache's deletes in one partition of the log.
type Part struct {
	Source string `json:"source,omitempty"`
	// OnlyRead leaves out the changes that have not been read yet, and so needs no database.
	OnlyRead bool `json:"only_read,omitempty"`

	Cache     string `json:"cache,omitempty"`
	Partition int    `json:"partition,omitempty"`
	// End is the offset before which the records must have had their first pass or, with Repeats, their last.
	End     int64 `json:"end,omitempty"`
	Repeats bool  `json:"repeats,omitempty"`
}

// DoneBy reports whether some progress finishes the part of a cache.
func (p Part) DoneBy(progress queue.Progress) bool {
	if p.Repeats {
		return progress.Done >= p.End
	}
	return progress.FirstPasses() >= p.End
}

func (p Part) obstacle() string {
	if p.Source != "" {
		return "source " + p.Source + " has changes that are not read yet, or that wait for a join, a read replica or the queue"
	}
	return "cache " + p.Cache + " has deletes that are not made yet"
}

// A Finisher returns once a part is done, as of the call. It may be called concurrently.
type Finisher interface {
	Finish(ctx context.Context, p Part) error
}

// A Barrier belongs to one deployment. Its methods may be called concurrently.
type Barrier struct {
	Config      *config.Config
	Queue       queue.Queue
	Checkpoints state.Store
	DeadLetters *deadletter.Store
	Parts       Finisher

	shared wait.Shared
	// obstacle is what the shared work waits for.
	obstacle atomic.Pointer[string]
}

// Await returns nil once every change that was committed before the call has had its first delete in every cache,
// and every gap that is not unhurried its first pass. Otherwise its error says what stands in the way.
func (b *Barrier) Await(ctx context.Context) error {
	err := b.shared.Do(ctx, func(ctx context.Context) error {
		w := walk{b, func(obstacle string) { b.obstacle.Store(&obstacle) }}
		return w.firstDeletes(ctx)
	})
	if obstacle := b.obstacle.Load(); err != nil && ctx.Err() != nil && obstacle != nil {
		return errors.New(b.Config.Redact(*obstacle))
	}
	return err
}

// AwaitRepeats returns once every change of a source that was committed before the call has had its last delete. It ignores gaps.
func (b *Barrier) AwaitRepeats(ctx context.Context, source string) error {
	w := walk{b, func(string) {}}
	if err := w.finish(ctx, []Part{{Source: source}}); err != nil {
		return err
	}
	ends, err := w.ends(ctx)
	if err != nil {
		return err
	}
	return w.finish(ctx, partsOf(b.Config.CachesOf(source), ends, true))
}

// A walk goes through the steps of one wait. Each step waits out any outage, and tells what it waits for.
type walk struct {
	*Barrier
	tell func(obstacle string)
}

// firstDeletes waits, in turn, for the sources, for rules that are behind, for the first passes and for the dead letters.
func (w walk) firstDeletes(ctx context.Context) error {
	caches := slices.Sorted(maps.Keys(w.Config.Caches))
	var reading []Part
	for _, source := range w.Config.SourcesOf(caches...) {
		reading = append(reading, Part{Source: source})
	}
	if err := w.finish(ctx, reading); err != nil {
		return err
	}
	if err := w.until(ctx, w.rulesBehind); err != nil {
		return err
	}
	ends, err := w.ends(ctx)
	if err != nil {
		return err
	}
	if err := w.finish(ctx, partsOf(caches, ends, false)); err != nil {
		return err
	}
	return w.until(ctx, (&letters{Barrier: w.Barrier, caches: caches, strict: true}).obstacle)
}

func partsOf(caches []string, ends map[int]int64, repeats bool) (parts []Part) {
	for _, cache := range caches {
		for _, partition := range slices.Sorted(maps.Keys(ends)) {
			if end := ends[partition]; end > 0 {
				parts = append(parts, Part{Cache: cache, Partition: partition, End: end, Repeats: repeats})
			}
		}
	}
	return parts
}

// finish waits for some parts side by side.
func (w walk) finish(ctx context.Context, parts []Part) error {
	var finishing sync.WaitGroup
	defer finishing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make([]chan error, len(parts))
	for i, p := range parts {
		results[i] = make(chan error, 1)
		finishing.Go(func() { results[i] <- w.Parts.Finish(ctx, p) })
	}
	for i, p := range parts {
		w.tell(p.obstacle())
		if err := <-results[i]; err != nil {
			return err
		}
	}
	return nil
}

// until looks until there is no obstacle. Only an error that is wait.Final ends it.
func (w walk) until(ctx context.Context, look func(context.Context) (obstacle string, err error)) error {
	return wait.Eagerly(ctx, func() (bool, error) {
		obstacle, err := look(ctx)
		switch {
		case wait.IsFinal(err), ctx.Err() != nil:
			return false, err
		case err != nil:
			obstacle = "the queue cannot be read: " + err.Error()
		}
		if obstacle != "" {
			w.tell(obstacle)
		}
		return obstacle == "", nil
	})
}

func (w walk) ends(ctx context.Context) (ends map[int]int64, _ error) {
	err := w.until(ctx, func(ctx context.Context) (_ string, err error) {
		ends, err = w.Queue.Ends(ctx)
		return "", err
	})
	return ends, err
}

func (w walk) rulesBehind(ctx context.Context) (obstacle string, _ error) {
	stored, err := w.Checkpoints.Load(ctx)
	if err != nil {
		return "", err
	}
	for source := range w.Config.Sources {
		if rules := state.Snapshot(stored).RulesBehind(source, w.Config.RulesOf(source)); len(rules) > 0 {
			return fmt.Sprintf("rule %s is new, and has yet to be applied to a part of the log of source %s", rules[0], source), nil
		}
	}
	return "", nil
}
