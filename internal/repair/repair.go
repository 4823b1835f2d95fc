// Package repair resolves dead letters, for the worker and for an operator alike.
package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/invalidator/invalidator/internal/checkpoint"
	"github.com/invalidator/invalidator/internal/letters"
	"github.com/invalidator/invalidator/internal/pause"
	"github.com/invalidator/invalidator/internal/purge"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/wire"
	"github.com/invalidator/invalidator/keymap"
)

// ErrObstacle marks a letter that cannot be resolved however often it is tried.
var ErrObstacle = errors.New("it stays parked")

func obstacle(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrObstacle, err)
}

// Resolve does what the letters of one cache call for, and removes those for
// which that succeeded. It returns why each of the others stays.
func Resolve(ctx context.Context, sys *system.System, cacheName string, open []*letters.Letter) map[*letters.Letter]error {
	failures := map[*letters.Letter]error{}
	cache := sys.Cache(cacheName)
	var gaps []*letters.Letter
	for _, l := range open {
		switch {
		case cache == nil:
			failures[l] = obstacle(noCache(l))
		case l.Type == letters.Gap:
			gaps = append(gaps, l)
		default:
			failures[l] = redo(ctx, cache, l)
		}
	}
	if cache == nil {
		return failures
	}
	// A reader may be about to store what it read before the gap, or before redo.
	err := pause.For(ctx, cache.LongestDelay())
	for l, failure := range failures {
		if failure == nil && cache.LongestDelay() > 0 {
			failures[l] = errors.Join(err, redo(ctx, cache, l))
		}
	}
	purgeGaps(ctx, sys, cache, gaps, failures)

	for l, failure := range failures {
		if failure == nil {
			failure = sys.Letters.Remove(ctx, l)
		}
		failures[l] = failure
		if failure == nil {
			delete(failures, l)
		}
	}
	return failures
}

func noCache(l *letters.Letter) error {
	if l.Type == letters.Damaged {
		return errors.New("what it was about is not known; purge the rules, then drop it")
	}
	return fmt.Errorf("cache %q is no longer configured", l.Cache)
}

func redo(ctx context.Context, cache *system.Cache, l *letters.Letter) error {
	deletes, records := l.Contents()
	var unreadable error
	for _, record := range records {
		more, _, err := wire.ReadRecord(record)
		deletes = append(deletes, more...)
		if err != nil {
			unreadable = fmt.Errorf("a record cannot be read: %w; if it may have held keys, purge the cache's rules, then drop it", err)
		}
	}
	return errors.Join(cache.DeleteOnce(ctx, deletes), obstacle(unreadable))
}

func purgeGaps(ctx context.Context, sys *system.System, cache *system.Cache, gaps []*letters.Letter, failures map[*letters.Letter]error) {
	var all []purge.Target
	byRule := map[string]error{}
	planner := NewPlanner(sys, true)
	for _, l := range gaps {
		if _, planned := byRule[l.Rule]; !planned {
			targets, err := planner.Targets(ctx, l.Rule, cache.Name)
			all = append(all, targets...)
			byRule[l.Rule] = err
		}
	}
	var err error
	if len(all) > 0 {
		var removed map[string]int
		removed, err = cache.Scanner.Remove(ctx, all)
		if err == nil {
			for rule, n := range removed {
				sys.Logger.Info("purged", "cache", cache.Name, "rule", rule, "keys", n)
			}
		}
	}
	for _, l := range gaps {
		failures[l] = cmp.Or(err, byRule[l.Rule])
	}
}

// A Planner says what a purge removes. It reads each source's columns once.
type Planner struct {
	sys   *system.System
	live  bool
	known map[string]*keymap.Columns
}

// NewPlanner returns a Planner that goes by the stored columns and, if live,
// also by the databases that answer.
func NewPlanner(sys *system.System, live bool) *Planner {
	return &Planner{sys: sys, live: live, known: map[string]*keymap.Columns{}}
}

// Targets returns the shapes of a rule's keys in a cache. If some have none, it
// returns the others and an ErrObstacle.
func (p *Planner) Targets(ctx context.Context, ruleName, cache string) ([]purge.Target, error) {
	rule := p.sys.Config.Rule(ruleName)
	if rule == nil {
		return nil, obstacle(fmt.Errorf("rule %q is no longer configured", ruleName))
	}
	source := p.sys.Source(rule.Source)
	known, err := p.columns(ctx, source)
	if err != nil {
		return nil, err
	}
	shapes, err := source.Map.Shapes(ruleName, cache, known)
	targets := make([]purge.Target, len(shapes))
	for i, shape := range shapes {
		targets[i] = purge.Target{Rule: ruleName, Shape: shape}
	}
	return targets, obstacle(err)
}

func (p *Planner) columns(ctx context.Context, source *system.Source) (*keymap.Columns, error) {
	if known := p.known[source.Name]; known != nil {
		return known, nil
	}
	known, err := checkpoint.LoadColumns(ctx, p.sys.Queue.Checkpoints(), source.Name)
	if err != nil {
		return nil, err
	}
	if p.live && source.DB != nil {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		tables, _ := source.DB.Tables(ctx) // what is stored serves during an outage
		source.Map.Learn(known, tables)
	}
	p.known[source.Name] = known
	return known, nil
}

// Describe says of each letter what an operator can do about it.
func Describe(ctx context.Context, sys *system.System, open []*letters.Letter) []status.Letter {
	described := make([]status.Letter, len(open))
	planner := NewPlanner(sys, false)
	for i, l := range open {
		var err error
		verb := "retry"
		switch {
		case sys.Cache(l.Cache) == nil:
			verb = "drop"
			err = obstacle(noCache(l))
		case l.Type == letters.Gap:
			_, err = planner.Targets(ctx, l.Rule, l.Cache)
		}
		described[i] = status.Letter{Summary: l.Summary, Command: "invalidator dead-letters " + verb + " " + l.ID}
		if errors.Is(err, ErrObstacle) {
			described[i].Obstacle = err.Error()
		}
	}
	return described
}
