package scan

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
)

const (
	// membersPerStep is about how many are read at once, of all sets together, and setsPerStep of how many.
	membersPerStep = 32 << 10
	setsPerStep    = 256
	// maxPage keeps one command from holding up the server.
	maxPage = 2000
)

// ErrLarge is the permanent failure of a set that has more pages than a Follower may read.
var ErrLarge = errors.New("the set is large")

var errNoFollower = errors.New("this cache cannot be asked for the keys that it names")

// A Follower is the sinks.Deleter of keys that the cache itself names: by a value or by a set.
// It passes other deletes on.
type Follower struct {
	Sink sinks.Sink
	// To takes the deletes that result.
	To sinks.Deleter
	// Steps, if set, is how often one set is read before it fails with ErrLarge.
	Steps int
}

// A traversal is the work on one batch.
type traversal struct {
	Follower
	result sinks.Result
	failed map[blamed]bool
}

type blamed struct {
	index     int
	node      string
	permanent bool
}

// A derived is a delete, and the index in the batch of the one that it stems from.
type derived struct {
	sinks.Delete
	parent int
}

// Delete implements sinks.Deleter.
func (f Follower) Delete(ctx context.Context, batch []sinks.Delete) (sinks.Result, error) {
	e := traversal{Follower: f, result: sinks.Result{Hits: map[string]int{}}, failed: map[blamed]bool{}}
	all, err := e.complete(ctx, batch)
	if err != nil {
		return e.result, err
	}
	isSet := func(o derived) bool { return o.Op == sinks.OpMembers }
	if err := e.send(ctx, slices.DeleteFunc(slices.Clone(all), isSet)); err != nil {
		return e.result, err
	}
	for sets := range slices.Chunk(slices.DeleteFunc(all, func(o derived) bool { return !isSet(o) }), setsPerStep) {
		if err := e.empty(ctx, sets); err != nil {
			return e.result, err
		}
	}
	return e.result, nil
}

// Complete returns some deletes with the cache's values put in. One whose values cannot be read is left out.
func Complete(ctx context.Context, sink sinks.Sink, batch []sinks.Delete) ([]sinks.Delete, error) {
	e := traversal{Follower: Follower{Sink: sink}, failed: map[blamed]bool{}}
	all, err := e.complete(ctx, batch)
	deletes := make([]sinks.Delete, len(all))
	for i, d := range all {
		deletes[i] = d.Delete
	}
	return deletes, err
}

// fail notes a failure once, however many members had it.
func (e *traversal) fail(parent int, f sinks.Failure) {
	if b := (blamed{parent, f.Node, f.Permanent}); !e.failed[b] {
		e.failed[b] = true
		f.Index = parent
		e.result.Failures = append(e.result.Failures, f)
	}
}

// send makes some derived deletes, and blames each failure on the delete that it stems from.
func (e *traversal) send(ctx context.Context, all []derived) error {
	if len(all) == 0 {
		return nil
	}
	batch := make([]sinks.Delete, len(all))
	for i, o := range all {
		batch[i] = o.Delete
	}
	result, err := e.To.Delete(ctx, batch)
	for rule, hits := range result.Hits {
		e.result.Hits[rule] += hits
	}
	for _, f := range result.Failures {
		e.fail(all[f.Index].parent, f)
	}
	return err
}

// complete puts cached values in. What could not be read may have named a key on any node, so
// its failure names none.
func (e *traversal) complete(ctx context.Context, batch []sinks.Delete) (all []derived, err error) {
	v := values{sink: e.Sink}
	var failures map[int]sinks.Failure
	err = v.settle(ctx, func() {
		all = all[:0]
		failures = map[int]sinks.Failure{}
		for i, d := range batch {
			deletes := batch[i : i+1]
			if d.Op != d.Op.Base() {
				var err error
				deletes, err = keymap.Complete(d, func(key string) []string {
					if f, ok := v.failures[key]; ok {
						failures[i] = sinks.Failure{Err: f.Err, Permanent: f.Permanent}
					}
					return v.get(key)
				})
				if err != nil {
					failures[i] = sinks.Failure{Err: err, Permanent: true}
				}
			}
			for _, child := range deletes {
				all = append(all, derived{child, i})
			}
		}
	})
	for i, f := range failures {
		e.fail(i, f)
	}
	return all, err
}

// empty deletes the members of some sets, a page of each at a time.
func (e *traversal) empty(ctx context.Context, sets []derived) error {
	leads := make([]sinks.Lead, len(sets))
	for i, set := range sets {
		leads[i].Key = set.Key
	}
	for step := 0; len(leads) > 0; step++ {
		if step > 0 && step == e.Steps {
			for _, set := range sets {
				e.fail(set.parent, sinks.Failure{Err: ErrLarge, Permanent: true})
			}
			return nil
		}
		for i := range leads {
			leads[i].Page = min(membersPerStep/len(leads), maxPage)
		}
		failures, err := follow(ctx, e.Sink, leads)
		if err != nil {
			return err
		}
		for _, f := range failures {
			e.fail(sets[f.Index].parent, f)
			leads[f.Index].Cursor = ""
		}
		var members []derived
		open := 0
		for i, l := range leads {
			for _, member := range l.Texts {
				members = append(members, derived{sinks.Delete{Key: sets[i].Field + member, Rule: sets[i].Rule}, sets[i].parent})
			}
			if l.Cursor != "" {
				leads[open] = l
				sets[open] = sets[i]
				open++
			}
		}
		leads = leads[:open]
		sets = sets[:open]
		if err := e.send(ctx, members); err != nil {
			return err
		}
	}
	return nil
}

// Fields calls found with those of the hash at a key, a page at a time.
func Fields(ctx context.Context, sink sinks.Sink, key string, found func(field string) error) ([]sinks.Failure, error) {
	leads := []sinks.Lead{{Key: key, Page: maxPage, Hash: true}}
	for {
		if failures, err := follow(ctx, sink, leads); err != nil || len(failures) > 0 {
			return failures, err
		}
		for pair := range slices.Chunk(leads[0].Texts, 2) {
			if err := found(pair[0]); err != nil {
				return nil, err
			}
		}
		if leads[0].Cursor == "" {
			return nil, nil
		}
	}
}

func follow(ctx context.Context, sink sinks.Sink, leads []sinks.Lead) ([]sinks.Failure, error) {
	follower, ok := sinks.As[sinks.Follower](sink)
	if !ok {
		return nil, errNoFollower
	}
	return follower.Follow(ctx, leads)
}

// values are what has been read of a cache for one piece of work.
type values struct {
	sink     sinks.Sink
	known    map[string][]string
	failures map[string]sinks.Failure
	wanted   map[string]bool
}

// get takes a key that has not been read for absent, and notes it.
func (v *values) get(key string) []string {
	texts, ok := v.known[key]
	if !ok {
		v.wanted[key] = true
	}
	return texts
}

// settle calls use, and reads all that it wanted at once, until it wants nothing more.
func (v *values) settle(ctx context.Context, use func()) error {
	v.known = map[string][]string{}
	v.failures = map[string]sinks.Failure{}
	v.wanted = map[string]bool{}
	for {
		use()
		if len(v.wanted) == 0 {
			return nil
		}
		var leads []sinks.Lead
		for key := range maps.Keys(v.wanted) {
			leads = append(leads, sinks.Lead{Key: key})
		}
		clear(v.wanted)
		failures, err := follow(ctx, v.sink, leads)
		if err != nil {
			return err
		}
		for _, l := range leads {
			v.known[l.Key] = l.Texts
		}
		for _, f := range failures {
			v.failures[leads[f.Index].Key] = f
		}
	}
}

// Bind returns the targets with the shapes that they have for the cache's present values.
func (s *Scanner) Bind(ctx context.Context, targets []Target) ([]Target, error) {
	if !slices.ContainsFunc(targets, func(t Target) bool { return t.Given != nil }) {
		return targets, nil
	}
	targets = slices.Clone(targets)
	v := values{sink: s.sink}
	var failure error
	err := v.settle(ctx, func() {
		failure = nil
		for i, t := range targets {
			if t.Given != nil {
				var err error
				targets[i].Fits, err = t.Given(v.get)
				failure = cmp.Or(failure, err)
			}
		}
	})
	for _, f := range v.failures {
		failure = f.Err
	}
	return targets, cmp.Or(err, failure)
}

// A DeleterFunc is a function as a sinks.Deleter.
type DeleterFunc func(context.Context, []sinks.Delete) (sinks.Result, error)

// Delete implements sinks.Deleter.
func (f DeleterFunc) Delete(ctx context.Context, batch []sinks.Delete) (sinks.Result, error) {
	return f(ctx, batch)
}
