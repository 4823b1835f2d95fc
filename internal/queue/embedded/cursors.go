package embedded

import (
	"context"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/invalidator/invalidator/internal/queue"
)

const cursorsKey = "cursors"

// storedCursors is the file beside the segments. Commands read it while a worker runs.
type storedCursors struct {
	Version int `json:"v"`
	// End is where the entries end that have been acknowledged.
	End    int64                     `json:"end"`
	Caches map[string]queue.Progress `json:"caches"`
}

// cursors are the progress of each cache.
type cursors struct {
	files  *files
	caches []string

	mu sync.Mutex
	// now has no Caches until open is called.
	now      storedCursors
	formerly map[string][]string
}

// load takes a damaged file for none, after which each cache starts at the earliest entry.
func (c *cursors) load(ctx context.Context) (storedCursors, error) {
	value, err := c.files.Get(ctx, cursorsKey)
	var stored storedCursors
	if json.Unmarshal(value, &stored) != nil || stored.Version != version || stored.Caches == nil {
		stored = storedCursors{Version: version, Caches: map[string]queue.Progress{}}
	}
	return stored, err
}

// open takes up the saved progress in a log that ends at some offset.
func (c *cursors) open(ctx context.Context, start queue.Start, end int64) error {
	stored, err := c.load(ctx)
	if err != nil {
		return err
	}
	// A cache may have been ahead of the disk. What was not acknowledged, the sources give again.
	acknowledged := min(stored.End, end)
	lost := false
	now := storedCursors{Version: version, End: end, Caches: map[string]queue.Progress{}}
	for _, cache := range c.caches {
		unfinished := true
		for _, name := range append([]string{cache}, start.Formerly[cache]...) {
			if p, ok := stored.Caches[name]; ok {
				unfinished = p.Done < stored.End
				p.Done = min(p.Done, acknowledged)
				p.First = min(p.First, acknowledged)
				now.Caches[cache] = p
				break
			}
		}
		if unfinished && end < stored.End {
			lost = true
		}
	}
	if lost {
		if err := start.Lost(ctx, "the log in state_dir has lost records that were written to disk"); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = now
	c.formerly = start.Formerly
	if end != stored.End {
		_ = c.write(ctx) // a worker must start on a full disk, and nothing is acknowledged before this is written
	}
	return nil
}

// write needs the lock.
func (c *cursors) write(ctx context.Context) error {
	value, _ := json.Marshal(c.now) // cannot fail
	return c.files.Write(ctx, map[string][]byte{cursorsKey: value})
}

func (c *cursors) saveEnd(ctx context.Context, end int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now.End = end
	return c.write(ctx)
}

// save keeps p even if it cannot be written, so that a full disk can be given room.
func (c *cursors) save(ctx context.Context, cache string, p queue.Progress) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now.Caches[cache] = p
	return c.write(ctx)
}

func (c *cursors) all() map[string]queue.Progress {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.now.Caches)
}

// slowest returns the offset before which some caches are all done, and one that stands there.
func slowest(of map[string]queue.Progress) (done int64, cache string) {
	done = math.MaxInt64
	for _, name := range slices.Sorted(maps.Keys(of)) {
		if of[name].Done < done {
			done = of[name].Done
			cache = name
		}
	}
	return done, cache
}

// configured returns the progress of every cache, also of one that has saved none. It reports false before open.
func (c *cursors) configured() (map[string]queue.Progress, bool) {
	all := c.all()
	progress := map[string]queue.Progress{}
	for _, name := range c.caches {
		progress[name] = all[name]
	}
	return progress, all != nil
}
