// Package backfill sees to it that a rule counts from the moment at which a worker that has it is ready.
//
// Whenever the leader lacks a rule, a state.Backfill says from where on. A standby stores that
// for its own rules, and a new leader for those that its forerunner had. The next leader that
// has the rule reads that stretch again, beside the live stream.
package backfill

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/state"
)

// A backfill record expires after 24 hours. Every worker that still has the rule refreshes it hourly.
const (
	expiresAfter = 24 * time.Hour
	refreshAfter = time.Hour
)

// A Ledger keeps the records of one worker's rules for one source.
type Ledger struct {
	source string
	rules  []*config.Rule
	set    state.RuleSet
	store  state.Store
	// seen is the checkpoint as of the last look at the store. Only Behind and Work may overlap with other calls.
	seen state.Checkpoint
}

// NewLedger returns the Ledger of some rules.
func NewLedger(source string, rules []*config.Rule, store state.Store) *Ledger {
	return &Ledger{source: source, rules: rules, set: state.NewRuleSet(rules), store: store}
}

// ID names the rules in a checkpoint.
func (l *Ledger) ID() string { return l.set.ID() }

// Counts reports whether the rules are known to be applied, now or later, from some checkpoint on.
func (l *Ledger) Counts() bool { return !l.seen.Position.IsZero() }

// Saw notes a checkpoint that was saved with these rules.
func (l *Ledger) Saw(saved state.Checkpoint) { l.seen = saved }

// Behind names the rules that wait for a backfill.
func (l *Ledger) Behind(stored state.Snapshot) []string { return stored.RulesBehind(l.source, l.rules) }

// Claim stores, for a standby, which of its rules the leader that saved a checkpoint lacks.
func (l *Ledger) Claim(ctx context.Context, stored state.Snapshot, saved state.Checkpoint) error {
	return l.claim(ctx, stored, saved, false)
}

// claim stores a backfill for those of the worker's rules that the saved checkpoint lacks, and keeps its earlier ones from expiring.
// A new leader that resumes at that very place needs none.
func (l *Ledger) claim(ctx context.Context, stored state.Snapshot, saved state.Checkpoint, leading bool) error {
	missed := l.set.Without(stored.RuleSet(l.source, saved.Rules, l.rules))
	for _, b := range stored.Backfills(l.source, l.rules) {
		missed = missed.Without(b.Rules)
		if b.Rules.Meets(l.set) && time.Since(b.Wanted) > refreshAfter {
			b.Wanted = time.Now()
			if err := b.Save(ctx, l.store); err != nil {
				return err
			}
		}
	}
	// The leader may have changed at any time since the last look.
	from := l.seen
	if from.Position.IsZero() {
		from = saved
	}
	resumesThere := leading && bytes.Equal(from.Position.State, saved.Position.State)
	if len(missed) > 0 && !resumesThere {
		if err := state.NewBackfill(l.source, missed, from).Save(ctx, l.store); err != nil {
			return err
		}
	}
	l.seen = saved
	return nil
}

// Declare stores the rules of a new leader, and a backfill for those that it drops. The checkpoint
// names them before anything is read, so that the next leader knows of them however soon this one dies.
func (l *Ledger) Declare(ctx context.Context, stored state.Snapshot, saved state.Checkpoint) error {
	if err := l.claim(ctx, stored, saved, true); err != nil {
		return err
	}
	before := stored.RuleSet(l.source, saved.Rules, l.rules)
	if saved.Rules == l.ID() && slices.Equal(before, l.set) {
		return nil
	}
	if dropped := before.Without(l.set); len(dropped) > 0 {
		if err := state.NewBackfill(l.source, dropped, saved).Save(ctx, l.store); err != nil {
			return err
		}
	}
	if err := state.SaveRuleSet(ctx, l.store, stored, l.source, l.set, saved.Rules); err != nil || saved.Position.IsZero() {
		return err
	}
	saved.Rules = l.ID()
	return state.SaveCheckpoint(ctx, l.store, l.source, saved)
}

// Work has a leader do the backfills of its rules, and removes those that have expired.
// Reread applies the named rules to the log from a checkpoint up to now.
func (l *Ledger) Work(ctx context.Context, stored state.Snapshot, reread func(ctx context.Context, from state.Checkpoint, rules []string) error) error {
	for _, b := range stored.Backfills(l.source, l.rules) {
		switch rules := b.Rules.Names(l.rules); {
		case len(rules) > 0:
			if err := reread(ctx, b.From, rules); err != nil {
				return err
			}
			b.Rules = b.Rules.Without(l.set)
		case time.Since(b.Wanted) > expiresAfter:
			b.Rules = nil
		default:
			continue
		}
		if err := b.Save(ctx, l.store); err != nil {
			return err
		}
	}
	return nil
}
