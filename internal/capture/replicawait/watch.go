package replicawait

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/memory"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

const (
	// The replicas are looked at each pollInterval while they lack something, and else each idleInterval.
	pollInterval = time.Second
	idleInterval = 5 * time.Second
	// A replica is forgotten once it has been away for patience. One that has
	// never been prompt is taken to be delayed on purpose once it lags by so much.
	patience = 10 * time.Minute
	// heldBytes is roughly what a held takes besides its deletes, and gapBytes what each of its gaps does.
	heldBytes = 1024
	gapBytes  = 256
)

// WatchOptions say which replicas to watch.
type WatchOptions struct {
	Replicas sources.ReplicaLister
	// LastRepeat is how long after a change the repeats of every rule last.
	LastRepeat time.Duration
	// From is where the stream began, and ReadAt when an earlier one was there. What that one held, for some of Rules, is lost.
	From   sources.Position
	ReadAt time.Time
	Rules  []string
}

// A watcher follows replicas that nobody has listed, each by itself, so that one which is far behind holds up no other.
type watcher struct {
	*Waiter
	WatchOptions
	replicas map[string]*replica
	asked    time.Time
	answered bool
}

// A replica is what is known of one, and what it has yet to apply.
type replica struct {
	seen time.Time
	// prompt says that it has applied some change in time, and delayed that it has lagged for long before it did.
	prompt, delayed bool
	// pending is in the order of the log. Other replicas may share its items, so those are never changed.
	pending []*held
	memory  *memory.Account
}

// Watch sends once more what a replica has applied too late for the last repeat, until ctx ends or the queue fails.
func (w *Waiter) Watch(ctx context.Context, opts WatchOptions) error {
	all := &watcher{Waiter: w, WatchOptions: opts, replicas: map[string]*replica{}}
	defer all.freeMemory()
	for {
		if err := all.poll(ctx); err != nil {
			return err
		}
		if err := wait.For(ctx, pollInterval); err != nil {
			return err
		}
	}
}

// freeMemory gives back all that is held, without waiting for the garbage collector.
func (w *watcher) freeMemory() {
	w.memory.Set(0)
	for _, r := range w.replicas {
		r.memory.Set(0)
	}
}

// takeSealed returns all that has its position, and no longer counts it.
func (w *Waiter) takeSealed() []*held {
	w.mu.Lock()
	defer w.mu.Unlock()
	taken := w.sealed
	w.sealed = nil
	for _, h := range taken {
		w.memory.Add(-h.bytes)
		w.gaps -= len(h.gaps)
	}
	return taken
}

// poll gives each replica what has been read since the last poll, and repeats what it has applied too late.
func (w *watcher) poll(ctx context.Context) error {
	fresh := w.takeSealed()
	if len(fresh) == 0 && !w.anyPending() && time.Since(w.asked) < idleInterval {
		return nil
	}
	present := w.list(ctx)
	for _, name := range slices.Sorted(maps.Keys(w.replicas)) {
		r := w.replicas[name]
		if time.Since(r.seen) > patience {
			r.memory.Set(0)
			delete(w.replicas, name)
			continue
		}
		r.hold(fresh...)
		r.excuse(w.grace())
		if state, isPresent := present[name]; isPresent {
			if err := w.repeat(ctx, r, state); err != nil {
				return err
			}
		}
		if r.memory.Short() {
			r.collapse()
		}
	}
	w.unneeded.Store(w.answered && len(w.replicas) == 0)
	return nil
}

func (w *watcher) anyPending() bool {
	for _, r := range w.replicas {
		if len(r.pending) > 0 {
			return true
		}
	}
	return false
}

// list returns the replicas that can be seen now, by name, and notes those that are new.
func (w *watcher) list(ctx context.Context) map[string]sources.Replica {
	w.asked = time.Now()
	listed, err := w.Replicas.ListReplicas(ctx)
	if err != nil { // the stream reports a server that is away
		return nil
	}
	present := map[string]sources.Replica{}
	for _, state := range listed {
		present[state.Name] = state
		r := w.replicas[state.Name]
		if r == nil {
			r = &replica{memory: memory.Owed.Open()}
			w.replicas[state.Name] = r
		}
		r.seen = time.Now()
		if !w.answered && !w.From.IsZero() && !state.Has(w.From) {
			r.hold(lostUpTo(w.From, w.ReadAt, w.Rules))
		}
	}
	w.answered = true
	return present
}

// grace is how long a replica may take to be seen with a change, if the last repeat is to follow that.
func (w *watcher) grace() time.Duration { return max(w.LastRepeat-pollInterval, 2*pollInterval) }

// repeat sends what a replica has applied since it was last seen, if that was late.
func (w *watcher) repeat(ctx context.Context, r *replica, state sources.Replica) error {
	for len(r.pending) > 0 && state.Has(r.pending[0].position) {
		h := r.pop()
		if w.asked.Sub(h.since) <= w.grace() {
			r.prompt = true
		} else if err := w.release(ctx, h); err != nil {
			return err
		}
	}
	return nil
}

// lostUpTo returns the gaps that stand for all deletes of some rules up to a position.
func lostUpTo(p sources.Position, since time.Time, rules []string) *held {
	h := newHeld(since)
	h.position = p
	for _, rule := range rules {
		h.lose(rule, "a read replica has caught up, and the deletes that it lagged behind are no longer at hand")
	}
	return h
}

func (h *held) size() int { return heldBytes + h.bytes + gapBytes*len(h.gaps) }

func (r *replica) hold(more ...*held) {
	for _, h := range more {
		r.pending = append(r.pending, h)
		r.memory.Add(h.size())
	}
}

func (r *replica) pop() *held {
	h := r.pending[0]
	r.pending[0] = nil
	r.pending = r.pending[1:]
	r.memory.Add(-h.size())
	return h
}

// excuse drops what a replica that is delayed on purpose is late for. The rest may yet show it to be prompt.
func (r *replica) excuse(grace time.Duration) {
	if r.prompt || len(r.pending) == 0 {
		return
	}
	if time.Since(r.pending[0].since) > patience {
		r.delayed = true
	}
	for r.delayed && len(r.pending) > 0 && time.Since(r.pending[0].since) > grace {
		r.pop()
	}
}

// collapse replaces all that is pending by a gap for each of its rules.
func (r *replica) collapse() {
	since := r.pending[0].since
	upTo := r.pending[len(r.pending)-1].position
	rules := map[string]bool{}
	for len(r.pending) > 0 {
		h := r.pop()
		maps.Copy(rules, h.rules)
		for g := range h.gaps {
			rules[g.Rule] = true
		}
	}
	r.hold(lostUpTo(upTo, since, slices.Collect(maps.Keys(rules))))
}
