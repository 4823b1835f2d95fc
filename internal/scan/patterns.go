package scan

import (
	"context"
	"errors"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
)

// Patterns returns the target of each of some deletes, whose keys are globs.
func Patterns(batch []sinks.Delete) []Target {
	targets := make([]Target, len(batch))
	for i, d := range batch {
		targets[i] = Target{Rule: d.Rule, Pattern: d.Key, Shape: keymap.Shape{Prefix: glob.Prefix(d.Key)}}
	}
	return targets
}

// Delete makes a Scanner the sinks.Deleter of patterns.
func (s *Scanner) Delete(ctx context.Context, batch []sinks.Delete) (sinks.Result, error) {
	targets, removed := Patterns(batch), map[string]int{}
	var err error
	if !s.tracking.Load().delete(ctx, s.sink, targets, removed) {
		err = s.untilWhole(ctx, func() error { return s.share(ctx, targets, removed) })
	}
	if err == nil {
		err = s.Announce(ctx, targets)
	}
	result := sinks.Result{Hits: removed}
	if err == nil || errors.Is(err, ErrAway) {
		return result, err
	}
	for i := range batch {
		result.Failures = append(result.Failures, sinks.Failure{Index: i, Err: err})
	}
	return result, nil
}
