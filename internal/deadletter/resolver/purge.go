package resolver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/capture/mapping"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A purge is one scan of a cache for some rules, and what it has left of each.
type purge struct {
	scan.Purge
	cache *apply.Cache
	// failures say, by rule, why some of its keys may be left.
	failures map[string]error
}

// purge removes the keys of some rules that agree with their scopes. With no scope, it removes all of a rule's.
func (r *Resolver) purge(ctx context.Context, cache *apply.Cache, scopes map[string][]keymap.Scope, how scan.Purge) *purge {
	planner := r.Planner()
	p := &purge{Purge: how, cache: cache, failures: map[string]error{}}
	p.Scanner, p.Others = cache.Scanner, func() []scan.Target { return planner.Closed(ctx, cache.Name) }
	for rule := range scopes {
		targets, err := planner.Targets(ctx, rule, cache.Name, scopes[rule]...)
		p.Targets, p.failures[rule] = append(p.Targets, targets...), err
	}
	if p.DryRun == nil {
		defer cache.Direct(ctx, r.Checkpoints)()
	}
	err := p.Run(ctx)
	for rule, doubts := range p.Doubts {
		unsettled := p.Settle(ctx, rule, func(spelt func([]sinks.Delete) error) error { return r.spell(ctx, p, rule, spelt) })
		if _, ok := scopes[rule]; !ok { // a gap of no one rule
			rule = ""
		}
		p.failures[rule] = cmp.Or(unsettled, p.failures[rule], p.inDoubt(rule, doubts.Len()))
	}
	if p.DryRun == nil && len(p.Targets) > 0 {
		err = cmp.Or(err, p.Announce(ctx, p.Targets))
	}
	for rule, failure := range p.failures {
		p.failures[rule] = cmp.Or(err, failure)
	}
	return p
}

// loose returns a rule's templates with free text.
func (p *purge) loose(rule string) (targets []scan.Target) {
	for _, t := range p.Targets {
		if t.Rule == rule && t.Loose != nil && !slices.ContainsFunc(targets, func(other scan.Target) bool { return other.Loose == t.Loose }) {
			targets = append(targets, t)
		}
	}
	return targets
}

var errInDoubt = errors.New("and may be another's")

// inDoubt is the obstacle of so many keys, or nil if there are none.
func (p *purge) inDoubt(rule string, keys int) error {
	if keys == 0 {
		return nil
	}
	var advice []string
	for _, t := range p.loose(rule) {
		advice = append(advice, fmt.Sprintf("give %q the purge_match: %q", t.Loose.String(), strings.TrimPrefix(t.Glob, glob.Escape(p.cache.Prefix))))
	}
	return scan.Obstacle(fmt.Errorf("%d keys fit a template with free text, but no row was found to spell them, %w; if all such keys are the rule's, %s",
		keys, errInDoubt, strings.Join(advice, ", and ")))
}

// spell takes today's rows through a rule's templates with free text. Without a database, it spells nothing.
func (r *Resolver) spell(ctx context.Context, p *purge, ruleName string, spelt func([]sinks.Delete) error) error {
	rule := r.Config.Rule(ruleName)
	db := r.Databases[rule.Source]
	reader, ok := db.(sources.Reader)
	catalog, listed := db.(sources.Catalog)
	if !ok || !listed {
		return nil
	}
	spec := keymap.Rule{Name: rule.Name, Tables: rule.Spec.Tables, Caches: rule.Spec.Caches, Vars: rule.Spec.Vars, Lookup: rule.Spec.Lookup}
	for _, t := range p.loose(ruleName) {
		spec.Keys = append(spec.Keys, *t.Loose)
	}
	m, err := r.Config.Sources[rule.Source].Compile(spec)
	if err != nil {
		return err
	}
	tables, err := catalog.Names(ctx)
	for _, t := range tables {
		watch, watched := m.Watches().For(t)
		if mapper := m.NewMapper(); watched && err == nil {
			err = reader.Sweep(ctx, t, watch.Fields, func(rows [][]sources.Value) error {
				for _, row := range rows {
					mapper.Add(&sources.Change{Table: t, After: row})
				}
				mapping.Resolve(ctx, mapper, reader)
				deletes, _ := mapper.Take() // a row that has no key leaves the doubt as it is
				return spelt(deletes[p.cache.Name])
			})
		}
	}
	return err
}

// purgeGaps removes all that some gaps may concern. Progress may be nil.
func (r *Resolver) purgeGaps(ctx context.Context, cache *apply.Cache, gaps []*deadletter.Letter, progress func(removed int)) *purge {
	scopes := map[string][]keymap.Scope{}
	for _, l := range gaps {
		scopes[l.Rule] = append(scopes[l.Rule], l.Scopes()...)
	}
	return r.purge(ctx, cache, scopes, scan.Purge{Progress: progress})
}

// Purged is the result of Purge.
type Purged struct {
	Rule  string `json:"rule"`
	Cache string `json:"cache"`
	Keys  int    `json:"keys"`
}

// Purge removes the keys of some rules from a cache, in one scan, and then the gaps
// that this resolves. If dryRun is set, it gets the keys instead.
func (r *Resolver) Purge(ctx context.Context, rules []string, cache *apply.Cache, dryRun func(mapping.Key) error) ([]Purged, error) {
	scopes := map[string][]keymap.Scope{}
	for _, rule := range rules {
		scopes[rule] = nil
	}
	var show func(sinks.Delete) error
	var open []*deadletter.Letter
	var err error
	if dryRun != nil {
		show = func(d sinks.Delete) error { return dryRun(mapping.KeyOf(cache.Name, d)) }
	} else {
		open, err = r.DeadLetters.List(ctx)
		err = cmp.Or(wait.For(ctx, cache.LongestDelay()), err)
	}

	p := r.purge(ctx, cache, scopes, scan.Purge{DryRun: show})
	resolved := slices.DeleteFunc(open, func(l *deadletter.Letter) bool {
		failure, purged := p.failures[l.Rule]
		return l.Type != deadletter.Gap || l.Cache != cache.Name || !purged || failure != nil
	})
	failures := []error{err, r.DeadLetters.Remove(ctx, resolved...)}
	results := make([]Purged, len(rules))
	for i, rule := range rules {
		results[i] = Purged{Rule: rule, Cache: cache.Name, Keys: p.Removed[rule]}
		if !slices.Contains(failures, p.failures[rule]) {
			failures = append(failures, p.failures[rule])
		}
	}
	return results, errors.Join(failures...)
}
