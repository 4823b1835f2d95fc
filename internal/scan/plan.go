package scan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/state/columns"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

// ErrObstacle marks what no purge or retry can resolve, however often it is tried.
var ErrObstacle = errors.New("no retry can resolve it")

// Obstacle marks err, unless it is nil, as an ErrObstacle.
func Obstacle(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrObstacle, err)
}

// A Planner says what a purge removes. It reads each source's columns once.
type Planner struct {
	Config      *config.Config
	Checkpoints state.Store
	// Databases, by source, add what they say of their columns to what is stored.
	Databases map[string]sources.Source

	known map[string]*keymap.Columns
}

// Targets returns the shapes of a rule's keys in a cache, of which some may be Loose. If some have none, it
// returns the others and an ErrObstacle. With no name it is about every rule of the cache.
// Scopes, if any, narrow it.
func (p *Planner) Targets(ctx context.Context, ruleName, cache string, scopes ...keymap.Scope) ([]Target, error) {
	if ruleName == "" {
		return p.allTargets(ctx, cache)
	}
	rule := p.Config.Rule(ruleName)
	if rule == nil {
		return nil, Obstacle(fmt.Errorf("rule %q is no longer configured", ruleName))
	}
	known, err := p.columnsOf(ctx, rule.Source)
	if err != nil {
		return nil, err
	}
	if len(scopes) == 0 {
		scopes = []keymap.Scope{{}}
	}
	var targets []Target
	for _, scope := range scopes {
		shapes, failure := p.Config.Sources[rule.Source].Map.LooseShapes(ruleName, cache, known, scope)
		err = cmp.Or(err, failure)
		for _, shape := range shapes {
			targets = append(targets, Target{Rule: ruleName, Shape: shape})
		}
	}
	return targets, Obstacle(err)
}

// Closed returns the targets of all the rules of a cache that are not Loose.
func (p *Planner) Closed(ctx context.Context, cache string) []Target {
	all, _ := p.allTargets(ctx, cache) // what has no shape describes no key
	return slices.DeleteFunc(all, func(t Target) bool { return t.Loose != nil })
}

func (p *Planner) allTargets(ctx context.Context, cache string) (all []Target, failures error) {
	for _, rule := range p.Config.RulesFor(cache) {
		targets, err := p.Targets(ctx, rule.Name, cache)
		all = append(all, targets...)
		failures = errors.Join(failures, err)
	}
	return all, failures
}

func (p *Planner) columnsOf(ctx context.Context, source string) (*keymap.Columns, error) {
	if known := p.known[source]; known != nil {
		return known, nil
	}
	known, err := columns.Load(ctx, p.Checkpoints, source)
	if err != nil {
		return nil, err
	}
	if db := p.Databases[source]; db != nil {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		tables, _, _ := sources.Tables(ctx, db) // what is stored serves during an outage
		_ = columns.Learn(ctx, p.Config.Sources[source].Map, db, known, tables)
	}
	if p.known == nil {
		p.known = map[string]*keymap.Columns{}
	}
	p.known[source] = known
	return known, nil
}
