// Package why finds out why one key may be stale. It gathers what the rules, the cache, the log of
// deletes, the dead letters and the key's row say, and in cause.go names the likeliest cause. It changes nothing.
package why

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/repair"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/tools/audit"
	"github.com/invalidator/invalidator/internal/tools/survey"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
)

// patience bounds each question to a server, and the search of the log.
const patience = 4 * time.Second

// An Answer is all that is known of a key in one cache.
type Answer struct {
	Key   string `json:"key"`
	Cache string `json:"cache"`
	// AlsoIn are the other caches that hold the key, or whose rules could spell it.
	AlsoIn []string `json:"also_in,omitempty"`
	// Rules are those that could spell it. Nearest is set only if there is none.
	Rules   []string `json:"rules"`
	Nearest []Near   `json:"nearest,omitempty"`
	// Cached is nil if that is not known.
	Cached *bool `json:"cached"`
	// Changes are the latest that named it, the newest first. WholeLog says that all the log was searched for them.
	Changes  []Change `json:"changes"`
	WholeLog bool     `json:"whole_log"`
	// Gaps are the dead letters that cover it: gaps, and deletes that failed.
	Gaps []deadletter.Summary `json:"gaps"`
	// Audit is fresh or stale, if its value could be compared with its row. Differing are the columns.
	Audit     string   `json:"audit,omitempty"`
	Differing []string `json:"differing,omitempty"`
	// Unknown lists what could not be found out.
	Unknown []string `json:"unknown,omitempty"`

	Cause  Cause  `json:"cause"`
	What   string `json:"what"`
	Remedy string `json:"remedy"`
}

// An inquiry works out the answer for one cache.
type inquiry struct {
	Answer
	sys     *system.System
	cache   *apply.Cache
	planner *repair.Planner

	rules []*config.Rule
	// copies are what the cache holds, and away is why it could not be read.
	copies []sinks.Item
	away   error
	// rows has what the key's row says under each rule.
	rows   []audit.Examination
	survey survey.Survey
	// unsearched is why the log could not be read.
	unsearched error
}

// Ask answers for the one of some caches in which the key is most likely to be stale.
func Ask(ctx context.Context, sys *system.System, caches []*apply.Cache, key string) Answer {
	var deployment survey.Survey
	var helpers sync.WaitGroup
	helpers.Go(func() {
		limited, cancel := context.WithTimeout(ctx, 2*patience)
		defer cancel()
		deployment, _ = survey.Take(limited, sys) // its problems have the error
	})
	inquiries := concerned(ctx, sys, caches, key)
	for _, q := range inquiries {
		helpers.Go(func() { q.searchLog(ctx) })
	}
	for _, q := range inquiries {
		q.findLetters(ctx)
		q.examineRow(ctx)
	}
	helpers.Wait()
	for _, q := range inquiries {
		q.survey = deployment
		q.failed("the log of deletes", q.unsearched)
		q.conclude()
	}

	mayBeStale := slices.IndexFunc(inquiries, func(q *inquiry) bool { return q.Cause != Fresh && q.Cause != Absent })
	chosen := inquiries[max(mayBeStale, 0)]
	for _, q := range inquiries {
		if q != chosen {
			chosen.AlsoIn = append(chosen.AlsoIn, q.Cache)
		}
	}
	return chosen.Answer
}

// concerned returns the caches that hold a key, or whose rules could spell it. If there is none, it returns that of the nearest template.
func concerned(ctx context.Context, sys *system.System, caches []*apply.Cache, key string) []*inquiry {
	planner := sys.Repairer().Planner()
	all := make([]*inquiry, len(caches))
	var readers sync.WaitGroup
	for i, cache := range caches {
		all[i] = &inquiry{sys: sys, cache: cache, planner: planner}
		all[i].Answer = Answer{Key: key, Cache: cache.Name, Rules: []string{}, Changes: []Change{}, Gaps: []deadletter.Summary{}}
		readers.Go(func() { all[i].read(ctx) })
	}
	readers.Wait()
	for _, q := range all {
		q.findRules(ctx)
	}
	some := slices.DeleteFunc(slices.Clone(all), func(q *inquiry) bool { return len(q.rules) == 0 && len(q.copies) == 0 })
	if len(some) > 0 {
		return some
	}
	return []*inquiry{slices.MinFunc(all, func(a, b *inquiry) int { return cmp.Compare(a.nearest().distance, b.nearest().distance) })}
}

func (q *inquiry) failed(what string, err error) {
	if err != nil {
		q.Unknown = append(q.Unknown, q.sys.Config.Redact(what+" could not be read: "+err.Error()))
	}
}

func (q *inquiry) read(ctx context.Context) {
	if q.cache.Kind().Unlisted {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	q.copies, q.away = q.cache.Sink.Read(ctx, []string{q.Key})
	q.Cached = nil
	if q.away == nil || len(q.copies) > 0 {
		q.Cached = new(len(q.copies) > 0)
	}
}

// findRules takes a key that is given without the cache's prefix for the one that has it, unless the cache holds it so.
func (q *inquiry) findRules(ctx context.Context) {
	rules := q.sys.Config.RulesFor(q.Cache)
	spelling := func(key string) []*config.Rule {
		return slices.DeleteFunc(slices.Clone(rules), func(r *config.Rule) bool { return !q.fits(ctx, r, keymap.Scope{}, key) })
	}
	q.rules = spelling(q.Key)
	if len(q.rules) == 0 && len(q.copies) == 0 && q.cache.Prefix != "" {
		q.rules = spelling(q.cache.Prefix + q.Key)
		if len(q.rules) > 0 {
			q.Key = q.cache.Prefix + q.Key
			q.read(ctx)
		}
	}
	for _, r := range q.rules {
		q.Rules = append(q.Rules, r.Name)
	}
	if len(q.rules) == 0 {
		q.Nearest = nearestTemplates(q.sys.Config, q.Cache, q.Key)
	}
}

// fits reports whether a rule could spell a key within a scope. Where its exact shape cannot be had, its outline decides.
func (q *inquiry) fits(ctx context.Context, r *config.Rule, scope keymap.Scope, key string) bool {
	outlines := q.sys.Config.Sources[r.Source].Map.Outlines(r.Name, q.Cache)
	if !slices.ContainsFunc(outlines, func(s keymap.Shape) bool { return s.Fits(key) }) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	targets, err := q.planner.Targets(ctx, r.Name, q.Cache, scope)
	if err == nil {
		targets, err = q.cache.Scanner.Bind(ctx, targets)
	}
	return err != nil || slices.ContainsFunc(targets, func(t scan.Target) bool { return t.Fits(key) })
}

func (q *inquiry) findLetters(ctx context.Context) {
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	open, err := q.sys.DeadLetters.List(limited)
	q.failed("the dead letters", err)
	for _, l := range open {
		if l.Cache == q.Cache && q.isCoveredBy(ctx, l) {
			q.Gaps = append(q.Gaps, l.Summary)
		}
	}
}

func (q *inquiry) isCoveredBy(ctx context.Context, l *deadletter.Letter) bool {
	if l.Type != deadletter.Gap {
		deletes, _ := l.Contents()
		unlisted := len(l.Missed()) > 0 && slices.ContainsFunc(q.copies, func(item sinks.Item) bool { return l.Node == "" || l.Node == item.Node })
		return unlisted || slices.ContainsFunc(deletes, func(d sinks.Delete) bool { return names(d, q.Key) })
	}
	rule := q.sys.Config.Rule(l.Rule)
	elsewhere := l.Node != "" && len(q.copies) > 0 && !slices.ContainsFunc(q.copies, func(item sinks.Item) bool { return item.Node == l.Node })
	if elsewhere || !slices.Contains(q.rules, rule) {
		return false
	}
	return slices.ContainsFunc(l.Occurrences(), func(o deadletter.Occurrence) bool { return q.fits(ctx, rule, o.Scope, q.Key) })
}

// examineRow compares the cached copies with the key's row, under each rule that could spell it.
func (q *inquiry) examineRow(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	q.rows = make([]audit.Examination, len(q.rules))
	if len(q.copies) == 0 {
		return
	}
	for i, r := range q.rules {
		row, err := audit.Examine(ctx, q.sys, r, q.Cache, q.Key, q.copies)
		q.failed("its row", err)
		q.rows[i] = row
		q.Differing = append(q.Differing, row.Differing...)
		if row.Stale {
			q.Audit = stale
		} else if row.Judged {
			q.Audit = cmp.Or(q.Audit, fresh)
		}
	}
	slices.Sort(q.Differing)
	q.Differing = slices.Compact(q.Differing)
}

// The values of Answer.Audit.
const (
	fresh = "fresh"
	stale = "stale"
)
