package worker

import (
	"context"
	"time"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/repair"
	"github.com/invalidator/invalidator/internal/scan/inventory"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
)

const (
	// sampledKeys of a cache are looked at, once in sampleEvery.
	sampledKeys = 1000
	sampleEvery = time.Minute
	// firstSample waits until the types of the columns are likely to be stored.
	firstSample = 2 * time.Second
)

// sampleCoverage keeps finding out what share of a cache's keys the rules cover. It takes the first that a scan gives, which on Redis are as good as random.
func (w *Worker) sampleCoverage(ctx context.Context, cache *apply.Cache) error {
	if err := wait.For(ctx, firstSample); err != nil {
		return err
	}
	return wait.Every(ctx, sampleEvery, func() {
		planner := &repair.Planner{Config: w.Config, Checkpoints: w.Checkpoints}
		census := inventory.Census{Cache: cache.Name, Scanner: cache.Scanner, Planner: planner, Most: sampledKeys}
		covered, all, err := census.Count(ctx)
		if err == nil { // the probes report a cache that is away
			w.Board.Cache(cache.Name, func(c *status.Cache) { c.Coverage = status.Coverage{Sampled: all, Covered: covered} })
		}
	})
}
