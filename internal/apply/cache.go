package apply

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"slices"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/sinks"
)

// A Cache is a sink and its settings.
type Cache struct {
	Name string
	*config.Cache
	Sink    sinks.Sink
	Scanner *scan.Scanner
	Logger  *slog.Logger
	// recent is that of this process's Applier, if it has one.
	recent *recent
}

// NewCache returns the Cache of a sink.
func NewCache(name string, settings *config.Cache, sink sinks.Sink, logger *slog.Logger) *Cache {
	logger = logger.With("cache", name)
	return &Cache{Name: name, Cache: settings, Sink: sink, Scanner: scan.NewScanner(sink, settings.ScanRate, settings.PurgeRate, logger), Logger: logger}
}

// Repeats reports whether this process would repeat the keys of DeleteOnce after a failover.
func (c *Cache) Repeats() bool { return c.recent != nil }

// DeleteOnce makes one attempt at deletes of any kind, and returns the first failure.
func (c *Cache) DeleteOnce(ctx context.Context, deletes []sinks.Delete) error {
	var first error
	for l, part := range split(deletes) {
		size := 4096
		if lane(l) == patternLane { // which share one scan
			size = math.MaxInt
		}
		for batch := range slices.Chunk(part, size) {
			first = cmp.Or(first, attempt(ctx, c.deleter(lane(l)), batch))
		}
	}
	if c.Repeats() {
		c.recent.add(deletes)
	}
	return first
}

func attempt(ctx context.Context, d sinks.Deleter, batch []sinks.Delete) error {
	result, err := d.Delete(ctx, batch)
	if err == nil && len(result.Failures) > 0 {
		return result.Failures[0].Err
	}
	return err
}
