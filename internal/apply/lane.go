package apply

import (
	"context"

	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/sinks"
)

// A lane is a sort of work that has its own cursors on the log, so that it holds up no other.
type lane int

const (
	keyLane     lane = iota // keys and fields
	namedLane               // counters, and keys that the cache itself names
	patternLane             // what needs a scan
	lanes
)

func laneOf(op sinks.Op) lane {
	switch {
	case op <= sinks.OpField:
		return keyLane
	case op.Base() == sinks.OpPattern:
		return patternLane
	}
	return namedLane
}

// deleter returns what sees a lane's deletes through, however long that takes.
func (c *Cache) deleter(l lane) sinks.Deleter {
	switch l {
	case keyLane:
		return c.Sink
	case patternLane:
		return merging(scan.Follower{Sink: c.Sink, To: c.Scanner})
	default:
		return merging(scan.Follower{Sink: c.Sink, To: c.Sink})
	}
}

// inOrder has each batch of a pass wait for the cache that c follows, if there is one.
func (c *Cache) inOrder(to sinks.Deleter, first bool) sinks.Deleter {
	if c.Order == nil {
		return to
	}
	await := c.Order.BeforeRepeat
	if first {
		await = c.Order.BeforeFirst
	}
	return scan.DeleterFunc(func(ctx context.Context, batch []sinks.Delete) (sinks.Result, error) {
		if err := await(ctx); err != nil {
			return sinks.Result{}, err
		}
		return to.Delete(ctx, batch)
	})
}

// merging does the equal deletes of a batch once. The first of them bears any failure.
func merging(to sinks.Deleter) sinks.Deleter {
	return scan.DeleterFunc(func(ctx context.Context, batch []sinks.Delete) (sinks.Result, error) {
		seen := make(map[sinks.Delete]bool, len(batch))
		return sinks.DeleteSome(ctx, to, batch, func(_ int, d sinks.Delete) bool {
			repeated := seen[d]
			seen[d] = true
			return !repeated
		})
	})
}
