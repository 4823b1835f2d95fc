package repair

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/status"
)

// Describe says of each letter what an operator can do about it, if one is needed.
func (r *Repairer) Describe(ctx context.Context, stored state.Snapshot, open []*deadletter.Letter) []status.Letter {
	described := make([]status.Letter, len(open))
	planner := &Planner{Config: r.Config, Checkpoints: r.Checkpoints}
	stuck := map[string]string{}
	for cache := range r.Caches {
		maps.Copy(stuck, stored.Healing(cache).Stuck)
		maps.Copy(stuck, stored.Tried(cache))
	}
	for i, l := range open {
		var err error
		d := status.Letter{Summary: l.Summary, Cause: status.CauseOf(l.Summary), Verb: "retry"}
		d.Unattended = r.heals(l)
		lacksCache := l.Cache != "" && r.Caches[l.Cache] == nil
		lacksRule := l.Type == deadletter.Gap && l.Rule != "" && r.Config.Rule(l.Rule) == nil
		d.Foreign = lacksCache || lacksRule
		switch {
		case r.Caches[l.Cache] == nil:
			err = obstacle(noCache(l))
		case l.Type == deadletter.Record:
			_, err = contents(l)
		case l.Type != deadletter.Gap:
		case lacksRule:
			err = obstacle(fmt.Errorf("rule %q is no longer configured; if its keys are still read, put it back first", l.Rule))
		case r.heals(l):
			d.Obstacle = stuck[l.ID]
			d.Healing = stuck[l.ID] == ""
		default:
			// Planning a thousand scopes would be dear, and one tells as a rule.
			if l.Rule != "" {
				_, err = planner.Targets(ctx, l.Rule, l.Cache, l.Occurrences()[0].Scope)
			}
			d.Obstacle = stuck[r.attemptAt(l)]
		}
		if errors.Is(err, ErrObstacle) {
			d.Obstacle = err.Error()
		}
		if state.IsForGood(d.Obstacle) {
			d.Verb = "drop"
		}
		d.Command = "invalidator dead-letters " + d.Verb + " " + l.ID
		described[i] = d
	}
	return described
}

// attemptAt names the retry of a gap as it is now, under its rule as that is now.
func (r *Repairer) attemptAt(l *deadletter.Letter) string {
	name := fmt.Sprint(l.ID, " ", l.First.UnixMilli())
	if rule := r.Config.Rule(l.Rule); rule != nil {
		name += " " + rule.Digest
	}
	return name
}

// noteObstacles stores which gaps a retry cannot resolve, so that it is not offered again.
func (r *Repairer) noteObstacles(ctx context.Context, cache string, open []*deadletter.Letter, failures map[*deadletter.Letter]error) {
	obstacles := map[string]string{}
	for _, l := range open {
		if l.Type == deadletter.Gap && errors.Is(failures[l], ErrObstacle) {
			obstacles[r.attemptAt(l)] = r.Config.Redact(failures[l].Error())
		}
	}
	if len(obstacles) > 0 {
		_ = state.SaveTried(ctx, r.Checkpoints, cache, obstacles) // the command has said it too
	}
}
