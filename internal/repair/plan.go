package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/state/columns"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

// ErrObstacle marks what no purge or retry can resolve, however often it is tried.
var ErrObstacle = errors.New(state.ForGood)

// obstacle marks err, unless it is nil, as an ErrObstacle.
func obstacle(err error) error {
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

// Targets returns the shapes that a rule's keys in a scope have in a cache, of which some may be Loose.
// If some have none, it returns the others and an ErrObstacle.
func (p *Planner) Targets(ctx context.Context, ruleName, cache string, scope keymap.Scope) ([]scan.Target, error) {
	rule := p.Config.Rule(ruleName)
	if rule == nil {
		return nil, obstacle(fmt.Errorf("rule %q is no longer configured", ruleName))
	}
	known, err := p.columnsOf(ctx, rule.Source)
	if err != nil {
		return nil, err
	}
	shapes, err := p.Config.Sources[rule.Source].Map.LooseShapes(ruleName, cache, known, scope)
	targets := make([]scan.Target, len(shapes))
	for i, shape := range shapes {
		targets[i] = scan.Target{Rule: ruleName, Shape: shape}
	}
	return targets, obstacle(err)
}

// closed returns the targets of all the rules of a cache that are not Loose.
func (p *Planner) closed(ctx context.Context, cache string) (all []scan.Target) {
	for _, rule := range p.Config.RulesFor(cache) {
		targets, _ := p.Targets(ctx, rule.Name, cache, keymap.Scope{}) // what has no shape describes no key
		all = append(all, targets...)
	}
	return slices.DeleteFunc(all, isLoose)
}

func isLoose(t scan.Target) bool { return t.Loose != nil }

// columnsOf returns the types of a source's columns: those that are stored, with what its database tells now.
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
