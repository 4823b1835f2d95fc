package repair

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/capture/mapping"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A speller reads today's rows, and takes the keys that they spell out of doubt. It serves
// every cache, so that it reads each table once for all that wait, and at most once in an interval.
type speller struct {
	*Repairer
	inbox *inbox[doubter]
	// read says, by source, when the reading of each table last began.
	read map[string]map[sources.Table]time.Time
}

// A doubter is a pass with keys in doubt, and the lister of its cache.
type doubter struct {
	*pass
	of *lister
}

func (r *Repairer) newSpeller() *speller {
	return &speller{Repairer: r, inbox: newInbox[doubter](), read: map[string]map[sources.Table]time.Time{}}
}

func (s *speller) submit(of *lister, passes ...*pass) {
	doubters := make([]doubter, len(passes))
	for i, p := range passes {
		p.working.Add(1)
		doubters[i] = doubter{p, of}
	}
	s.inbox.put(doubters...)
}

// run works until ctx ends.
func (s *speller) run(ctx context.Context) error {
	var waiting []doubter
	for {
		if len(waiting) == 0 {
			_ = s.inbox.wake.Wait(ctx, time.Time{}) // the next wait sees that ctx has ended
		}
		if err := wait.For(ctx, tick); err != nil { // in which the scans of other caches may end
			return err
		}
		ready := map[string][]doubter{} // by source
		var later []doubter
		for _, d := range append(waiting, s.inbox.take()...) {
			rule := s.Config.Rule(d.rule)
			switch {
			case d.abandoned.Load():
				d.working.Add(-1)
			case s.resting(rule.Source, rule.Tables):
				later = append(later, d)
			default:
				ready[rule.Source] = append(ready[rule.Source], d)
			}
		}
		waiting = later
		for _, source := range slices.Sorted(maps.Keys(ready)) {
			s.serve(ctx, source, ready[source])
		}
	}
}

// resting reports whether a table that fits one of some patterns has been read of late.
func (s *speller) resting(source string, patterns []sources.Table) bool {
	for table, began := range s.read[source] {
		if time.Since(began) >= interval {
			delete(s.read[source], table)
		} else if slices.ContainsFunc(patterns, table.Fits) {
			return true
		}
	}
	return false
}

func (s *speller) serve(ctx context.Context, source string, doubters []doubter) {
	err := s.spell(ctx, source, newSpelling(doubters))
	for _, d := range doubters {
		d.spellFailure = nil
		if d.doubts.len() > 0 {
			d.spellFailure = err
		}
		if d.spelt.items.len > 0 || d.spelt.lost {
			d.of.deleter.submit(&d.spelt)
		}
		d.working.Add(-1)
	}
}

var errNoDoubt = errors.New("no key is left in doubt")

// spell takes the rows through the templates with free text. Without a database, it spells nothing.
func (s *speller) spell(ctx context.Context, source string, work *spelling) error {
	reader, catalog, ok := s.rowsOf(source)
	if !ok {
		return nil
	}
	var specs []keymap.Rule
	for _, name := range slices.Sorted(maps.Keys(work.byRule)) {
		spec := s.Config.Rule(name).Spec
		specs = append(specs, keymap.Rule{
			Name:   name,
			Tables: spec.Tables,
			Caches: work.cachesOf(name),
			Vars:   spec.Vars,
			Lookup: spec.Lookup,
			Keys:   work.templatesOf(name),
		})
	}
	m, err := s.Config.Sources[source].Compile(specs...)
	if err != nil {
		return err
	}
	tables, err := catalog.Names(ctx)
	if err != nil {
		return err
	}
	if s.read[source] == nil {
		s.read[source] = map[sources.Table]time.Time{}
	}
	var failure error
	for _, t := range tables {
		watch, watched := m.Watches().For(t)
		if !watched {
			continue
		}
		s.read[source][t] = time.Now()
		mapper := m.NewMapper()
		err := reader.Sweep(ctx, t, watch.Fields, func(rows [][]sources.Value) error {
			for _, row := range rows {
				mapper.Add(&sources.Change{Table: t, After: row})
			}
			mapping.Resolve(ctx, mapper, reader)
			deletes, _ := mapper.Take() // a row that has no key leaves the doubt as it is
			return work.take(ctx, deletes)
		})
		if errors.Is(err, errNoDoubt) {
			return nil
		}
		failure = cmp.Or(failure, err) // the other tables may still settle the other rules
	}
	return errors.Join(failure, work.findPatterns(ctx))
}

// maxSpeltPatterns bounds those that share one scan.
const maxSpeltPatterns = 100_000

// A spelling is one reading of a source's tables, for some passes.
type spelling struct {
	byRule map[string][]doubter
	// patterns have been spelt, and wait for a scan of their cache.
	patterns map[*lister][]sinks.Delete
}

func newSpelling(doubters []doubter) *spelling {
	work := &spelling{byRule: map[string][]doubter{}, patterns: map[*lister][]sinks.Delete{}}
	for _, d := range doubters {
		work.byRule[d.rule] = append(work.byRule[d.rule], d)
	}
	return work
}

func (w *spelling) templatesOf(rule string) (keys []keymap.Key) {
	for _, d := range w.byRule[rule] {
		for _, t := range d.targets {
			if t.Loose != nil && !slices.ContainsFunc(keys, func(k keymap.Key) bool { return k.Name() == t.Loose.Name() }) {
				keys = append(keys, *t.Loose)
			}
		}
	}
	return keys
}

// cachesOf returns the caches of a rule's passes. The mapper would merge the keys that two rules both spell, if their repeats were alike.
func (w *spelling) cachesOf(rule string) (caches []keymap.Cache) {
	for _, d := range w.byRule[rule] {
		if c := (keymap.Cache{Name: d.of.cache.Name, Prefix: d.of.cache.Prefix, Repeats: rule}); !slices.Contains(caches, c) {
			caches = append(caches, c)
		}
	}
	return caches
}

// take settles what the deletes of some rows spell. It returns errNoDoubt once there is no need to read on.
func (w *spelling) take(ctx context.Context, byCache map[string][]sinks.Delete) error {
	waiting := 0
	for cache, deletes := range byCache {
		of := w.listerOf(cache, deletes[0].Rule)
		deletes, err := scan.Complete(ctx, of.cache.Sink, deletes)
		if err != nil {
			return err
		}
		for _, each := range deletes {
			if each.Op == sinks.OpPattern {
				w.patterns[of] = append(w.patterns[of], each)
			} else {
				w.settle(cache, each)
			}
		}
		waiting = max(waiting, len(w.patterns[of]))
	}
	if waiting >= maxSpeltPatterns {
		if err := w.findPatterns(ctx); err != nil {
			return err
		}
	}
	for _, doubters := range w.byRule {
		if slices.ContainsFunc(doubters, func(d doubter) bool { return d.doubts.len() > 0 && !d.abandoned.Load() }) {
			return nil
		}
	}
	return errNoDoubt
}

func (w *spelling) listerOf(cache, rule string) *lister {
	doubters := w.byRule[rule]
	return doubters[slices.IndexFunc(doubters, func(d doubter) bool { return d.of.cache.Name == cache })].of
}

// settle takes a key out of the doubts of its rule's passes, on each node or on the one that is named.
func (w *spelling) settle(cache string, spelt sinks.Delete) {
	for _, d := range w.byRule[spelt.Rule] {
		onItsNode := spelt.Node == "" || spelt.Node == d.node
		if d.of.cache.Name != cache || !onItsNode {
			continue
		}
		wasInDoubt := d.doubts.take(spelt.Key)
		if !wasInDoubt || d.purpose != toPurge {
			continue
		}
		if d.spelt.items.push(item{op: spelt.Op, key: spelt.Key, field: spelt.Field}) != nil {
			d.spelt.lost = true
		}
	}
}

// findPatterns settles the keys that fit the patterns which have been spelt.
func (w *spelling) findPatterns(ctx context.Context) (failure error) {
	for of, patterns := range w.patterns {
		targets := scan.Patterns(patterns)
		err := of.cache.Scanner.Find(ctx, w.nodesOf(of), targets, func(entries []sinks.Entry, fitted []int) error {
			for i, e := range entries {
				w.settle(of.cache.Name, targets[fitted[i]].Delete(e))
			}
			return nil
		})
		failure = cmp.Or(failure, err)
	}
	clear(w.patterns)
	return failure
}

func (w *spelling) nodesOf(of *lister) (nodes []string) {
	for _, doubters := range w.byRule {
		for _, d := range doubters {
			if d.of == of && !slices.Contains(nodes, d.node) {
				nodes = append(nodes, d.node)
			}
		}
	}
	return nodes
}
