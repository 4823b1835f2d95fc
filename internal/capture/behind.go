package capture

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/queue/checkpoint"
	"github.com/invalidator/invalidator/internal/queue/inherit"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

// A rule counts from the moment at which a replica that has it is ready. Whenever
// the leader lacks a rule, a checkpoint.Behind says from where on; a standby stores
// it for its own rules, and a new leader for those that its forerunner had. The next
// leader that has the rule reads that stretch again, beside the live stream.

const (
	// A Behind is given up if no replica has wanted it for unwanted, and so each that
	// does says so again after wantAgain.
	unwanted  = 24 * time.Hour
	wantAgain = time.Hour
)

// claim stores which of this replica's rules the one that saved a checkpoint lacks.
func (r *replica) claim(ctx context.Context, state checkpoint.State, saved checkpoint.Checkpoint) error {
	missed := r.ruleSet.Without(state.RuleSet(r.Name, saved.Rules))
	for _, b := range state.Behind(r.Name) {
		missed = missed.Without(b.Rules)
		if b.Rules.Meets(r.ruleSet) && time.Since(b.Wanted) > wantAgain {
			b.Wanted = time.Now()
			if err := b.Save(ctx, r.Checkpoints); err != nil {
				return err
			}
		}
	}
	// The leader may have changed at any time since the last look.
	from := r.seen
	if from.Position.IsZero() {
		from = saved
	}
	resumesThere := r.leading.Load() && bytes.Equal(from.Position.State, saved.Position.State)
	if len(missed) > 0 && !resumesThere {
		if err := checkpoint.NewBehind(r.Name, missed, from).Save(ctx, r.Checkpoints); err != nil {
			return err
		}
	}
	r.seen = saved
	return nil
}

// declare stores the rules of a new leader, and what that change leaves behind.
func (r *replica) declare(ctx context.Context, state checkpoint.State, saved checkpoint.Checkpoint) error {
	if err := r.claim(ctx, state, saved); err != nil {
		return err
	}
	before := state.RuleSet(r.Name, saved.Rules)
	if slices.Equal(before, r.ruleSet) {
		return nil
	}
	if dropped := before.Without(r.ruleSet); len(dropped) > 0 {
		if err := checkpoint.NewBehind(r.Name, dropped, saved).Save(ctx, r.Checkpoints); err != nil {
			return err
		}
	}
	return checkpoint.SaveRuleSet(ctx, r.Checkpoints, state, r.Name, r.ruleSet, saved.Rules)
}

func (r *replica) keepCatchingUp(ctx context.Context) {
	_ = wait.Every(ctx, time.Second, func() { // only ctx ends it
		if err := r.catchUp(ctx); err != nil && ctx.Err() == nil {
			r.Logger.Warn("cannot go back for rules that are behind", "error", err)
		}
	})
}

func (r *replica) catchUp(ctx context.Context) error {
	values, err := r.Checkpoints.Load(ctx)
	if err != nil {
		return err
	}
	state := checkpoint.State(values)
	r.Board.Source(r.Name, func(s *status.Source) { s.RulesBehind = state.RulesBehind(r.Name, r.rules) })
	for _, b := range state.Behind(r.Name) {
		switch {
		case b.Rules.Meets(r.ruleSet):
			if err := r.goBack(ctx, b); err != nil {
				return err
			}
			b.Rules = b.Rules.Without(r.ruleSet)
		case time.Since(b.Wanted) > unwanted:
			b.Rules = nil
		default:
			continue
		}
		if err := b.Save(ctx, r.Checkpoints); err != nil {
			return err
		}
	}
	if err := checkpoint.ClearShelf(ctx, r.Checkpoints, state, r.Name); err != nil {
		return err
	}
	return inherit.Retire(ctx, r.Checkpoints, state, r.Config, r.Name, r.DB)
}

// goBack applies the rules that are behind to the log up to now.
func (r *replica) goBack(ctx context.Context, b checkpoint.Behind) error {
	now, err := r.DB.Locate(ctx, sources.Target{})
	if err != nil {
		return err
	}
	r.Logger.Info("going back for rules that the last leader lacked", "position", b.From.Position.Text)
	f := r.newFlow(b.From)
	f.shelf = checkpoint.Shelf{Store: r.Checkpoints, Source: r.Name, ReadOnly: true}
	f.mapper.Skip = func(rule string) bool { return !b.Rules.Has(r.Config.Rule(rule).Digest) }
	err = f.run(ctx, ctx, now, f.handle)
	if err == nil || ctx.Err() != nil {
		return err
	}
	gaps := lostHistory(f.mapper, "the rule cannot go back to where it was added: "+err.Error())
	return wait.Callback(ctx, func(stored func()) { r.DeadLetters.Raise(gaps, b.From.Position.Text, stored) })
}
