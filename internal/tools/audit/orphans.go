package audit

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// maxCandidates is how many keys of one cache are held against the rows.
const maxCandidates = 1_000_000

// An Orphan is a key that fits a template, and that no row spells. No change of today's rows deletes it.
type Orphan struct {
	Rule     string `json:"rule"`
	Cache    string `json:"cache"`
	Template string `json:"template"`
	Key      string `json:"key"`
	// OtherCase says that a row spells it in another case, so the template needs ignore_case.
	OtherCase bool `json:"other_case,omitempty"`
}

// A spellable is a template on one table, and the keys that it may give in one cache.
type spellable struct {
	*keymap.Template
	cache   keymap.Cache
	reader  sources.Reader
	targets []scan.Target
	// wanted says that its rule is audited, and met that some cached key fits it.
	wanted, met bool
}

// Orphans starts from the caches, and adds to s.Report the keys of some rules that no row spells.
func (s *Sweep) Orphans(ctx context.Context, rules []*config.Rule) (failures error) {
	for _, cache := range s.System.Caches {
		if cache.Kind().Unlisted {
			continue
		}
		templates, err := s.spellables(ctx, cache, rules)
		if err == nil && slices.ContainsFunc(templates, func(t *spellable) bool { return t.wanted }) {
			err = s.orphansIn(ctx, cache, templates)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// spellables returns those of all the rules of a cache, since the rows of any may spell a key.
func (s *Sweep) spellables(ctx context.Context, cache *apply.Cache, wanted []*config.Rule) (all []*spellable, _ error) {
	planner := s.System.Repairer().Planner()
	for _, source := range s.System.Sources {
		if source.Reader() == nil {
			continue
		}
		tables, err := s.tablesOf(ctx, source)
		if err != nil {
			return nil, err
		}
		for _, table := range tables {
			for _, t := range source.Settings.Map.Templates(table.Table) {
				i := slices.IndexFunc(t.Caches, func(c keymap.Cache) bool { return c.Name == cache.Name })
				if i < 0 || len(t.Identity) == 0 {
					continue
				}
				one := &spellable{Template: t, cache: t.Caches[i], reader: source.Reader(), wanted: slices.Contains(wanted, s.System.Config.Rule(t.Rule))}
				one.targets, _ = planner.Targets(ctx, t.Rule, cache.Name, keymap.Scope{Template: t.Name, Table: t.Table}) // what has no shape fits no key
				all = append(all, one)
			}
		}
	}
	return all, nil
}

// orphansIn lists the keys of a cache that fit the templates, takes out those that some row spells, and reports the rest.
func (s *Sweep) orphansIn(ctx context.Context, cache *apply.Cache, templates []*spellable) error {
	candidates, err := s.fitting(ctx, cache, templates)
	if err != nil {
		return err
	}
	for _, t := range templates {
		if !t.met || len(candidates) == 0 {
			continue
		}
		err := s.eachPage(ctx, "spelling", t.reader, t.Template, func(rows [][]sources.Value) error {
			for _, row := range rows {
				keys, _ := t.Spell(row, t.cache) // what has no key is the worker's gap
				for _, key := range keys {
					candidates.settle(key, t.IgnoreCase)
				}
			}
			if len(candidates) == 0 {
				return errEnough
			}
			return nil
		})
		if err != nil && !errors.Is(err, errEnough) {
			return err
		}
	}
	for _, lower := range slices.Sorted(maps.Keys(candidates)) {
		s.Report.Orphans = append(s.Report.Orphans, candidates[lower]...)
	}
	return nil
}

var errEnough = errors.New("enough")

// candidates are the keys that no row has spelt so far, by their text in lower case.
type candidates map[string][]Orphan

// settle takes out a key that a row spells.
func (all candidates) settle(key string, anyCase bool) {
	lower := strings.ToLower(key)
	left := slices.DeleteFunc(all[lower], func(o Orphan) bool { return anyCase || o.Key == key })
	for i := range left {
		left[i].OtherCase = true
	}
	all[lower] = left
	if len(left) == 0 {
		delete(all, lower)
	}
}

// fitting returns the keys of a cache that fit a wanted template, as they are or in lower case.
func (s *Sweep) fitting(ctx context.Context, cache *apply.Cache, templates []*spellable) (candidates, error) {
	var targets []scan.Target
	var owners []*spellable
	for _, t := range templates {
		for _, target := range t.targets {
			targets = append(targets, alsoInCapitals(target))
			owners = append(owners, t)
		}
	}
	index := scan.NewIndex(targets)

	found := candidates{}
	scanned := 0
	err := cache.Scanner.Walk(ctx, sinks.Listing{}, func(entries []sinks.Entry) error {
		scanned += len(entries)
		s.Progress("scanning "+cache.Name, scanned, -1)
		for _, e := range entries {
			lower := strings.ToLower(e.Key)
			known := cache.Excludes(e.Key) || slices.ContainsFunc(found[lower], func(o Orphan) bool { return o.Key == e.Key })
			for _, i := range slices.Sorted(index.Fitting(e.Key)) {
				t := owners[i]
				t.met = true
				if t.wanted && !known {
					known = true
					found[lower] = append(found[lower], Orphan{Rule: t.Rule, Cache: cache.Name, Template: t.Text, Key: e.Key})
				}
			}
		}
		if len(found) >= maxCandidates {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return found, nil
	}
	return found, err
}

// alsoInCapitals widens a target to the keys that would fit in lower case after its prefix, as a UUID in capitals does.
func alsoInCapitals(t scan.Target) scan.Target {
	wide := keymap.Shape{Prefix: t.Prefix, Fits: func(key string) bool {
		rest := strings.TrimPrefix(key, t.Prefix)
		return t.Fits(key) || t.Fits(t.Prefix+strings.ToLower(rest))
	}}
	return scan.Target{Shape: wide}
}
