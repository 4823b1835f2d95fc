package check

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/state/inherit"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/sources"
)

// Unclaimed returns a warning for all stored work that no name of the configuration claims.
func Unclaimed(ctx context.Context, sys *system.System) ([]sources.Problem, error) {
	state, err := sys.Checkpoints.Load(ctx)
	if err != nil {
		return nil, err
	}
	found := slices.Concat(inherit.NewStateDir(sys.Config).Unclaimed(ctx), inherit.Unclaimed(state, sys.Config))
	workers := status.Running(status.Reports(state), time.Now())
	open, err := sys.DeadLetters.List(ctx)
	for _, l := range open {
		awaitsRollout := slices.ContainsFunc(workers, func(r status.Report) bool { return !r.Stopping && r.MayKnow(l.Summary) })
		if inherit.Orphaned(l, sys.Config) && !awaitsRollout {
			found = append(found, sources.Problem{
				Warning: true,
				What:    fmt.Sprintf("dead letter %s is open, but its rule %q or its cache %q is no longer configured", l.ID, l.Rule, l.Cache),
				Remedy:  "purge whatever took their place, then run `invalidator dead-letters drop " + l.ID + "`",
			})
		}
	}
	return found, err
}
