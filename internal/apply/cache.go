package apply

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"slices"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
)

// A Cache is a sink and its settings.
type Cache struct {
	Name string
	*config.Cache
	Sink    sinks.Sink
	Scanner *scan.Scanner
	Logger  *slog.Logger
	// Order is set in a worker, for a cache that follows another.
	Order Order
	// These are set by this process's Applier, if it has one: its queue, and who counts the hits of templates.
	log  queue.Queue
	hits *hitFinder
}

// An Order holds deletes back until those of another cache are made. Only its context makes a method fail.
type Order interface {
	BeforeFirst(ctx context.Context) error
	BeforeRepeat(ctx context.Context) error
	BeforeLastPurge(ctx context.Context, unhurried bool) error
}

// NewCache returns the Cache of a sink.
func NewCache(name string, settings *config.Cache, sink sinks.Sink, logger *slog.Logger) *Cache {
	logger = logger.With("cache", name)
	if len(settings.ExcludeKeys) > 0 {
		sink = sinks.Excluding(sink, settings.Excludes)
	}
	return &Cache{Name: name, Cache: settings, Sink: sink, Scanner: scan.NewScanner(sink, settings.ScanRate, logger), Logger: logger}
}

// Attempt makes deletes of any kind, and returns those that failed. It tries them again for as long as they
// grow fewer, so that many get through a node that always fails some. An error means that the whole cache is away.
func (c *Cache) Attempt(ctx context.Context, deletes []sinks.Delete) ([]retry.Dead, error) {
	var refused []retry.Dead
	for {
		failed, err := c.tryEach(ctx, deletes)
		if err != nil || len(failed) == 0 || len(failed) >= len(deletes) {
			return append(refused, failed...), err
		}
		deletes = nil
		for _, d := range failed {
			if d.Permanent {
				refused = append(refused, d)
			} else {
				deletes = append(deletes, d.Delete)
			}
		}
	}
}

func (c *Cache) keysPerBatch() int {
	if _, paced := sinks.As[sinks.Paced](c.Sink); paced {
		return maxPatternsPerScan
	}
	return 4096
}

// tryEach sends each delete once, through its own lane, and returns those that failed.
func (c *Cache) tryEach(ctx context.Context, deletes []sinks.Delete) (failed []retry.Dead, err error) {
	var parts [lanes][]sinks.Delete
	for _, d := range deletes {
		parts[laneOf(d.Op)] = append(parts[laneOf(d.Op)], d)
	}
	for l, size := range [lanes]int{keyLane: c.keysPerBatch(), namedLane: 4096, patternLane: math.MaxInt} { // patterns share one scan
		for batch := range slices.Chunk(parts[l], size) {
			result, away := c.deleter(lane(l)).Delete(ctx, batch)
			err = cmp.Or(err, away)
			for _, f := range result.Failures {
				d := batch[f.Index]
				d.Node = f.Node
				failed = append(failed, retry.Dead{Delete: d, Err: f.Err, Permanent: f.Permanent})
			}
		}
	}
	return failed, err
}

// DeleteOnce is Attempt, and returns the first failure. In a worker it then puts the deletes in the queue, which repeats them, after a failover too.
func (c *Cache) DeleteOnce(ctx context.Context, deletes []sinks.Delete) error {
	failed, err := c.Attempt(ctx, deletes)
	if err == nil && len(failed) > 0 {
		err = failed[0].Err
	}
	if err != nil {
		return err
	}
	if c.log == nil || len(deletes) == 0 {
		return nil
	}
	return wait.Callback(ctx, func(done func()) {
		_ = c.log.Publish(ctx, queue.Batch{Deletes: map[string][]sinks.Delete{c.Name: deletes}, Done: done}) // it fails only when ctx ends
	})
}
