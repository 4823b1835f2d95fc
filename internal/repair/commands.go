package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/capture/mapping"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
)

// failoverTime is how long the nodes of a cache may keep changing before that is an obstacle.
const failoverTime = time.Minute

// An errand is one pass over the scopes of some gaps, which a command makes and waits for.
type errand struct {
	cache   *apply.Cache
	gaps    []*gap
	purpose purpose
	// dryRun, if set, gets the deletes instead of the cache.
	dryRun func(sinks.Delete) error
	// removed counts keys by rule.
	removed map[string]int
}

// run leaves it to each gap's failure to say how the errand went.
func (r *Repairer) run(ctx context.Context, e *errand) error {
	ctx, cancel := context.WithCancel(ctx)
	var stages errgroup.Group
	speller := r.newSpeller()
	stages.Go(func() error { return speller.run(ctx) })
	sc := r.newSchedule(ctx, &stages, e.cache, speller, e.dryRun)
	e.removed = map[string]int{}
	sc.purpose = e.purpose
	sc.removed = func(s *scope, keys int) {
		e.removed[s.rule] += keys
		if r.Progress != nil {
			r.Progress(keys)
		}
	}
	sc.want(ctx, e.gaps)

	var changed time.Time
	err := wait.Until(ctx, 10*time.Millisecond, func() (bool, error) {
		sc.collectAll()
		spoilt := slices.ContainsFunc(sc.ordered, func(s *scope) bool { return !s.working && errors.Is(s.failure, sinks.ErrChanged) })
		if spoilt && changed.IsZero() {
			changed = time.Now()
		}
		// After a change, the failures of nodes are put down to it.
		patient := time.Since(changed) < failoverTime
		if spoilt && patient {
			sc.want(ctx, e.gaps)
		}
		sc.advanceAll(func(s *scope) bool {
			if s.failure != nil {
				return patient
			}
			return s.began.IsZero()
		})
		unfinished := func(s *scope) bool {
			triesAgain := patient && s.failure != nil && !errors.Is(s.failure, ErrObstacle)
			return len(s.gaps) > 0 && (s.working || triesAgain)
		}
		return !slices.ContainsFunc(sc.ordered, unfinished), nil
	})
	sc.collectAll() // a pass may have waited for one that ended after it
	cancel()
	_ = stages.Wait() // only ctx ends them
	sc.close()
	return err
}

// wholeRule returns a gap for all the keys of a rule, on one node or on all.
func wholeRule(rule, node string) *gap {
	now := time.Now()
	return &gap{rule: rule, node: node, noticed: now, lastRepeat: now}
}

// gapsOf returns what a letter leaves to a purge. A command cannot read the log, so that includes the deletes that it does not list.
func (r *Repairer) gapsOf(l *deadletter.Letter, healed map[string]bool) (gaps []*gap, err error) {
	switch {
	case l.Type != deadletter.Gap && len(l.Missed()) == 0:
	case l.Rule == "":
		for _, rule := range r.Config.RulesFor(l.Cache) {
			gaps = append(gaps, wholeRule(rule.Name, l.Node))
		}
	case r.Config.Rule(l.Rule) == nil:
		err = obstacle(fmt.Errorf("rule %q is no longer configured", l.Rule))
	case l.Type != deadletter.Gap:
		gaps = append(gaps, wholeRule(l.Rule, l.Node))
	default:
		for _, o := range l.Occurrences() {
			if !healed[o.ID] {
				gaps = append(gaps, newGap(l, o, time.Now()))
			}
		}
	}
	return gaps, err
}

// Resolve does what the letters of one cache call for, and removes those for
// which that succeeded. It returns why each of the others stays.
func (r *Repairer) Resolve(ctx context.Context, cacheName string, open []*deadletter.Letter) map[*deadletter.Letter]error {
	failures := map[*deadletter.Letter]error{}
	cache := r.Caches[cacheName]
	if cache == nil {
		for _, l := range open {
			failures[l] = obstacle(noCache(l))
		}
		return failures
	}
	r.redoTwice(ctx, cache, open, failures)
	r.purgeFor(ctx, cache, open, failures)
	r.noteObstacles(ctx, cacheName, open, failures)

	maps.DeleteFunc(failures, func(_ *deadletter.Letter, failure error) bool { return failure == nil })
	resolved := slices.DeleteFunc(slices.Clone(open), func(l *deadletter.Letter) bool { return failures[l] != nil })
	if err := r.DeadLetters.Remove(ctx, resolved...); err != nil {
		for _, l := range resolved {
			failures[l] = err
		}
	}
	return failures
}

// redoTwice makes the deletes that some letters list, waits for the last repeat, and makes them again.
// Until then a reader may store what it read before the deletes, or before a gap.
func (r *Repairer) redoTwice(ctx context.Context, cache *apply.Cache, open []*deadletter.Letter, failures map[*deadletter.Letter]error) {
	listing := slices.DeleteFunc(slices.Clone(open), func(l *deadletter.Letter) bool { return l.Type == deadletter.Gap })
	if len(listing) > 0 {
		stopAnnouncing := cache.AnnounceUnloggedDeletes(ctx, r.Checkpoints)
		defer stopAnnouncing()
	}
	for _, l := range listing {
		failures[l] = redoListed(ctx, cache, l)
	}
	if cache.LongestDelay() == 0 {
		return
	}
	err := wait.For(ctx, cache.LongestDelay())
	for _, l := range listing {
		if failures[l] == nil {
			failures[l] = errors.Join(err, redoListed(ctx, cache, l))
		}
	}
}

// purgeFor purges the gaps of those letters that have no failure yet, and notes in failures how each went.
func (r *Repairer) purgeFor(ctx context.Context, cache *apply.Cache, open []*deadletter.Letter, failures map[*deadletter.Letter]error) {
	progress, _ := state.LoadRepair(ctx, r.Checkpoints, cache.Name) // without it, scopes that have healed are purged once more
	healed := progress.HealedSet()
	e := &errand{cache: cache}
	gaps := map[*deadletter.Letter][]*gap{}
	for _, l := range open {
		if failures[l] == nil {
			gaps[l], failures[l] = r.gapsOf(l, healed)
			e.gaps = append(e.gaps, gaps[l]...)
		}
	}
	if len(e.gaps) == 0 {
		return
	}
	err := r.run(ctx, e)
	for l, own := range gaps {
		if len(own) > 0 {
			failures[l] = cmp.Or(err, outcomeOf(own))
		}
	}
	for rule, keys := range e.removed {
		r.Logger.Info("purged", "cache", cache.Name, "rule", rule, "keys", keys)
	}
}

// outcomeOf returns nil only if an errand has healed all of some gaps.
func outcomeOf(gaps []*gap) error {
	err := failureOf(gaps)
	if err == nil && slices.ContainsFunc(gaps, func(g *gap) bool { return !g.healed }) {
		return errUnshared
	}
	return err
}

func noCache(l *deadletter.Letter) error {
	if l.Type == deadletter.Damaged {
		return errors.New("what it was about is not known; purge the rules, then drop it")
	}
	return fmt.Errorf("cache %q is no longer configured", l.Cache)
}

// Purged is the result of Purge.
type Purged struct {
	Rule  string `json:"rule"`
	Cache string `json:"cache"`
	Keys  int    `json:"keys"`
}

// Purge removes the keys of some rules from a cache, in one scan, and then the gaps
// that this resolves. If dryRun is set, it gets the keys instead.
func (r *Repairer) Purge(ctx context.Context, rules []string, cache *apply.Cache, dryRun func(mapping.Key) error) ([]Purged, error) {
	e := &errand{cache: cache}
	var open []*deadletter.Letter
	var failures []error
	if dryRun != nil {
		e.dryRun = func(d sinks.Delete) error { return dryRun(mapping.KeyOf(cache.Name, d)) }
	} else {
		var err error
		open, err = r.DeadLetters.List(ctx)
		failures = append(failures, err)
		if err := wait.For(ctx, cache.LongestDelay()); err != nil {
			return nil, err
		}
	}
	for _, rule := range rules {
		e.gaps = append(e.gaps, wholeRule(rule, ""))
	}
	failures = append(failures, r.run(ctx, e))

	results := make([]Purged, len(rules))
	healed := map[string]bool{}
	said := map[string]bool{}
	for i, g := range e.gaps {
		results[i] = Purged{Rule: g.rule, Cache: cache.Name, Keys: e.removed[g.rule]}
		healed[g.rule] = g.healed
		if err := outcomeOf(e.gaps[i : i+1]); err != nil && !said[err.Error()] {
			said[err.Error()] = true
			failures = append(failures, err)
		}
	}
	resolved := slices.DeleteFunc(open, func(l *deadletter.Letter) bool {
		return l.Type != deadletter.Gap || l.Cache != cache.Name || !healed[l.Rule]
	})
	return results, errors.Join(append(failures, r.DeadLetters.Remove(ctx, resolved...))...)
}

// Strangers are the keys in a cache that fit a template's purge_match, and that no row spells.
type Strangers struct {
	Rule string
	Key  keymap.Key
	// Count is valid unless Err says why they could not be counted.
	Count int
	Err   error
}

// CountStrangers counts them for each template of a cache's rules that has a purge_match, and whose rows can be read. It deletes nothing.
func (r *Repairer) CountStrangers(ctx context.Context, cache *apply.Cache) (all []Strangers) {
	e := &errand{cache: cache, purpose: toCheck}
	for _, rule := range r.Config.RulesFor(cache.Name) {
		for _, key := range rule.Spec.Keys {
			if _, _, ok := r.rowsOf(rule.Source); ok && key.PurgeMatch != "" {
				g := wholeRule(rule.Name, "")
				g.Template = key.Name()
				e.gaps = append(e.gaps, g)
				all = append(all, Strangers{Rule: rule.Name, Key: key})
			}
		}
	}
	if len(all) == 0 {
		return nil
	}
	err := r.run(ctx, e)
	for i, g := range e.gaps {
		all[i].Err = g.unplaced
		for _, s := range g.scopes {
			all[i].Count += s.inDoubt
			if s.whole.IsZero() {
				all[i].Err = cmp.Or(s.failure, err)
			}
		}
	}
	return all
}
