package scan

import (
	"context"
	"errors"
	"maps"
	"slices"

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

// Delete makes a Scanner the sinks.Deleter of patterns. It scans once. A pattern fails for each node whose
// scan was not whole, so that it is tried again there alone and holds up no other.
func (s *Scanner) Delete(ctx context.Context, batch []sinks.Delete) (sinks.Result, error) {
	result := sinks.Result{Hits: map[string]int{}}
	if !s.tracking.Load().delete(ctx, s.sink, Patterns(batch), result.Hits) {
		for _, named := range []bool{false, true} {
			wanted := func(_ int, d sinks.Delete) bool { return (d.Node != "") == named }
			some, err := sinks.DeleteSome(ctx, DeleterFunc(s.scanFor), batch, wanted)
			if err != nil {
				return result, err
			}
			for rule, hits := range some.Hits {
				result.Hits[rule] += hits
			}
			result.Failures = append(result.Failures, some.Failures...)
		}
	}
	if err := s.Announce(ctx, Patterns(batch)); err != nil && len(result.Failures) == 0 {
		result.Failures = failEach(batch, err)
	}
	return result, ctx.Err()
}

// scanFor takes patterns that all name a node, or of which none does.
func (s *Scanner) scanFor(ctx context.Context, batch []sinks.Delete) (sinks.Result, error) {
	result := sinks.Result{Hits: map[string]int{}}
	heirs, nodes, err := s.nodesOf(ctx, batch)
	if err != nil || len(batch) == 0 {
		return result, err
	}
	if batch[0].Node != "" && len(nodes) == 0 { // the nodes are gone, and none stands for them
		return result, nil
	}
	err = s.share(ctx, nodes, Patterns(batch), result.Hits)
	failed, byNode := errors.AsType[sinks.NodeErrors](err)
	switch {
	case err == nil, errors.Is(err, ErrAway):
		return result, err
	case !byNode:
		result.Failures = failEach(batch, err)
		return result, nil
	}
	for _, node := range slices.Sorted(maps.Keys(failed)) {
		for i, d := range batch {
			if slices.Contains(heirs[d.Node], node) || !slices.Contains(nodes, node) {
				result.Failures = append(result.Failures, sinks.Failure{Index: i, Node: node, Err: failed[node]})
			}
		}
	}
	return result, nil
}

// nodesOf returns the nodes that stand for each one which some deletes name, and all of those together.
func (s *Scanner) nodesOf(ctx context.Context, batch []sinks.Delete) (heirs map[string][]string, all []string, err error) {
	heirs = map[string][]string{}
	for _, d := range batch {
		if _, known := heirs[d.Node]; known || d.Node == "" {
			continue
		}
		heirs[d.Node], err = s.sink.Nodes(ctx, d.Node)
		if err != nil {
			return nil, nil, err
		}
		all = append(all, heirs[d.Node]...)
	}
	slices.Sort(all)
	return heirs, slices.Compact(all), nil
}

func failEach(batch []sinks.Delete, err error) []sinks.Failure {
	failures := make([]sinks.Failure, len(batch))
	for i, d := range batch {
		failures[i] = sinks.Failure{Index: i, Node: d.Node, Err: err}
	}
	return failures
}
