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
	"github.com/invalidator/invalidator/sinks"
)

// A Cache is a sink and its settings.
type Cache struct {
	Name string
	*config.Cache
	Sink    sinks.Sink
	Scanner *scan.Scanner
	Logger  *slog.Logger
	// log is the queue of this process's Applier, if it has one.
	log queue.Queue
}

// NewCache returns the Cache of a sink.
func NewCache(name string, settings *config.Cache, sink sinks.Sink, logger *slog.Logger) *Cache {
	logger = logger.With("cache", name)
	return &Cache{Name: name, Cache: settings, Sink: sink, Scanner: scan.NewScanner(sink, settings.ScanRate, settings.PurgeRate, logger), Logger: logger}
}

// Logs reports whether DeleteOnce also puts its deletes in the queue, which repeats them, after a failover too.
func (c *Cache) Logs() bool { return c.log != nil }

// DeleteOnce makes one attempt at deletes of any kind, and returns the first failure.
func (c *Cache) DeleteOnce(ctx context.Context, deletes []sinks.Delete) (first error) {
	var parts [lanes][]sinks.Delete
	for _, d := range deletes {
		parts[laneOf(d.Op)] = append(parts[laneOf(d.Op)], d)
	}
	for l, size := range [lanes]int{keyLane: 4096, namedLane: 4096, patternLane: math.MaxInt} { // patterns share one scan
		for batch := range slices.Chunk(parts[l], size) {
			first = cmp.Or(first, attempt(ctx, c.deleter(lane(l)), batch))
		}
	}
	if first != nil || !c.Logs() || len(deletes) == 0 {
		return first
	}
	return wait.Callback(ctx, func(done func()) {
		_ = c.log.Publish(ctx, queue.Batch{Deletes: map[string][]sinks.Delete{c.Name: deletes}, Done: done}) // it fails only when ctx ends
	})
}

func attempt(ctx context.Context, d sinks.Deleter, batch []sinks.Delete) error {
	result, err := d.Delete(ctx, batch)
	if err == nil && len(result.Failures) > 0 {
		return result.Failures[0].Err
	}
	return err
}
