package scan

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"slices"

	"github.com/invalidator/invalidator/sinks"
)

// A Purge deletes what some targets describe, at the cache's rate for purges.
type Purge struct {
	*Scanner
	Targets []Target
	// Others returns the closed targets of all the cache's rules. A key that one of them
	// describes is not in doubt. It is called only if a target is Loose.
	Others func() []Target
	// DryRun, if set, gets the deletes instead of the cache.
	DryRun func(sinks.Delete) error
	// Progress, if set, is told now and then how many keys have been removed.
	Progress func(removed int)

	// Removed counts keys, and Doubts holds those that only a Loose target fits. Both are by rule.
	Removed map[string]int
	Doubts  map[string]*Doubts

	held, removed int
	failure       error
}

// Run returns nil if one scan, which started after the call, was whole.
func (p *Purge) Run(ctx context.Context) error {
	p.Removed = map[string]int{}
	if len(p.Targets) == 0 {
		return nil
	}
	err := p.untilWhole(ctx, func() error { return p.scan(ctx) })
	for _, d := range p.Doubts {
		d.seal()
	}
	return err
}

func (p *Purge) scan(ctx context.Context) error {
	p.Doubts, p.held, p.failure = map[string]*Doubts{}, 0, nil
	targets, err := p.bind(ctx, p.Targets)
	if err != nil {
		return err
	}
	ours, others := newIndex(targets), index{}
	if slices.ContainsFunc(targets, func(t Target) bool { return t.Loose != nil }) {
		closed, err := p.bind(ctx, p.Others())
		if others = newIndex(closed); err != nil {
			return err
		}
	}
	err = p.Walk(ctx, ours.common, false, func(page []sinks.Entry) error {
		var batch []sinks.Delete
		for _, e := range page {
			more, err := p.sort(ctx, e, ours, others)
			if batch = append(batch, more...); err != nil {
				return err
			}
		}
		return p.remove(ctx, batch)
	})
	return errors.Join(err, p.failure)
}

// sort returns the delete for a key that is surely a rule's, and notes one that only may be.
func (p *Purge) sort(ctx context.Context, e sinks.Entry, ours, others index) ([]sinks.Delete, error) {
	var whole *Target
	var loose, partial []*Target
	for i := range ours.fitting(e.Key) {
		switch t := &ours.targets[i]; {
		case t.Loose != nil:
			loose = append(loose, t)
		case t.Fields != nil:
			partial = append(partial, t)
		case whole == nil || t.Follow != nil: // a counter or a set is not deleted because another fits it too
			whole = t
		}
	}
	switch {
	case whole != nil:
		return []sinks.Delete{whole.Delete(e)}, nil
	case len(partial) > 0:
		return nil, p.removeFields(ctx, e.Key, partial)
	case len(loose) == 0:
		return nil, nil
	}
	if i := others.find(e.Key); i >= 0 {
		if other := others.targets[i]; other.Follow == nil && other.Fields == nil {
			return []sinks.Delete{{Rule: loose[0].Rule, Key: e.Key, Node: e.Node}}, nil
		}
		return nil, nil
	}
	for _, t := range loose {
		p.doubt(t.Rule, e.Key)
	}
	return nil, nil
}

func (p *Purge) doubt(rule, key string) {
	d := p.Doubts[rule]
	if d == nil {
		d = &Doubts{}
		p.Doubts[rule] = d
	}
	p.held++
	if p.held > maxDoubts {
		d.unheld++
	} else {
		d.hashes = append(d.hashes, maphash.String(seed, key))
	}
}

func (p *Purge) removeFields(ctx context.Context, key string, targets []*Target) error {
	for leads := []sinks.Lead{{Key: key, Page: maxPage, Hash: true}}; ; {
		failures, err := follow(ctx, p.sink, leads)
		if err != nil || len(failures) > 0 {
			p.failure = cmp.Or(p.failure, undeleted(sinks.Result{Failures: failures}))
			return err
		}
		var batch []sinks.Delete
		for pair := range slices.Chunk(leads[0].Texts, 2) {
			if i := slices.IndexFunc(targets, func(t *Target) bool { return t.Fields(pair[0]) }); i >= 0 {
				batch = append(batch, sinks.Delete{Op: sinks.OpField, Rule: targets[i].Rule, Key: key, Field: pair[0]})
			}
		}
		if err := p.remove(ctx, batch); err != nil || leads[0].Cursor == "" {
			return err
		}
	}
}

func (p *Purge) remove(ctx context.Context, batch []sinks.Delete) (err error) {
	for _, d := range batch {
		p.Removed[d.Rule]++
		if p.DryRun != nil {
			err = cmp.Or(err, p.DryRun(d))
		}
	}
	if p.DryRun != nil {
		return err
	}
	result, err := Follower{Sink: p.sink, To: DeleterFunc(p.deleteGently)}.Delete(ctx, batch)
	p.failure, p.removed = cmp.Or(p.failure, undeleted(result)), p.removed+len(batch)
	if p.Progress != nil {
		p.Progress(p.removed)
	}
	return err
}

func (s *Scanner) deleteGently(ctx context.Context, batch []sinks.Delete) (all sinks.Result, _ error) {
	offset := 0
	for part := range slices.Chunk(batch, s.purges.Burst()) {
		if err := s.purges.WaitN(ctx, len(part)); err != nil {
			return all, err
		}
		result, err := s.sink.Delete(ctx, part)
		if err != nil {
			return all, err
		}
		for _, f := range result.Failures {
			f.Index += offset
			all.Failures = append(all.Failures, f)
		}
		offset += len(part)
	}
	return all, nil
}

// maxSpeltPatterns bounds those that share one scan.
const maxSpeltPatterns = 100_000

// Settle deletes the keys in doubt that a rule's rows spell. Rows calls spelt with their deletes, until that fails.
func (p *Purge) Settle(ctx context.Context, rule string, rows func(spelt func([]sinks.Delete) error) error) error {
	doubts := p.Doubts[rule]
	var patterns []sinks.Delete
	remove := func(batch []sinks.Delete) error {
		return p.remove(ctx, slices.DeleteFunc(batch, func(d sinks.Delete) bool { return !doubts.settle(d.Key) }))
	}
	scan := func() error {
		targets := Patterns(patterns)
		patterns = nil
		return p.Find(ctx, targets, func(entries []sinks.Entry, fitted []int) error {
			batch := make([]sinks.Delete, len(entries))
			for i, e := range entries {
				batch[i] = targets[fitted[i]].Delete(e)
			}
			return remove(batch)
		})
	}
	err := rows(func(deletes []sinks.Delete) (err error) {
		var named []sinks.Delete
		for _, d := range deletes {
			if d.Op == sinks.OpPattern {
				patterns = append(patterns, d)
			} else if d.Op == d.Op.Base() {
				named = append(named, d)
			}
		}
		if len(patterns) >= maxSpeltPatterns {
			err = scan()
		}
		if err = cmp.Or(err, remove(named)); err == nil && doubts.Len() == 0 {
			return errSettled
		}
		return err
	})
	if errors.Is(err, errSettled) {
		return p.failure
	}
	return cmp.Or(err, scan(), p.failure)
}

var errSettled = errors.New("no key is left in doubt")

// Recount returns how many of a rule's keys in doubt the cache still holds. Those that have been stored since are fresh.
func (p *Purge) Recount(ctx context.Context, rule string) (left int, err error) {
	var loose []Target
	for _, t := range p.Targets {
		if t.Rule == rule && t.Loose != nil {
			t.Loose = nil
			loose = append(loose, t)
		}
	}
	err = p.Find(ctx, loose, func(entries []sinks.Entry, _ []int) error {
		for _, e := range entries {
			if p.Doubts[rule].has(e.Key) {
				left++
			}
		}
		return nil
	})
	return left, err
}
