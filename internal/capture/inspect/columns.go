package inspect

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/invalidator/invalidator/internal/state/columns"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

// describeTimeout bounds the wait for a lookup's table, which may be locked.
const describeTimeout = 5 * time.Second

// columnTypes stores what the columns in keys can hold, for purges.
type columnTypes struct {
	opts Options
	wake wait.Signal
	// observed is the stream's alone.
	observed time.Time

	mu sync.Mutex
	// news has not been stored yet.
	news []*keymap.Columns

	storing *semaphore.Weighted // a mutex whose wait can be cancelled
	known   *keymap.Columns
	stored  []byte
}

func newColumnTypes(opts Options) *columnTypes {
	return &columnTypes{opts: opts, wake: wait.NewSignal(), storing: semaphore.NewWeighted(1)}
}

// add takes what the log has shown. It does not wait.
func (c *columnTypes) add(seen []sources.TableInfo) {
	if len(seen) == 0 {
		return
	}
	news := &keymap.Columns{}
	c.opts.Rules.Learn(news, seen)
	c.queue(news)
	c.wake.Ring()
}

// observe looks at a change or two each second, for the fields that have no declared type. It does not wait.
func (c *columnTypes) observe(changes []sources.Change) {
	if _, untyped := c.opts.DB.(sources.PathFinder); !untyped || len(changes) == 0 || time.Since(c.observed) < time.Second {
		return
	}
	c.observed = time.Now()
	news := &keymap.Columns{}
	for _, change := range []sources.Change{changes[0], changes[len(changes)-1]} {
		c.opts.Rules.Observe(news, change.Table, change.Before, change.After)
	}
	c.queue(news)
	c.wake.Ring()
}

func (c *columnTypes) queue(news *keymap.Columns) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.news = append(c.news, news)
}

// learn stores the types of some tables, and of their lookups.
func (c *columnTypes) learn(ctx context.Context, tables []sources.TableInfo) error {
	limited, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	news := &keymap.Columns{}
	err := columns.Learn(limited, c.opts.Rules, c.opts.DB, news, tables)
	c.queue(news)
	return cmp.Or(c.store(ctx), err)
}

func (c *columnTypes) run(ctx context.Context) {
	for c.wake.Wait(ctx, time.Time{}) == nil {
		c.flush(ctx)
	}
}

// flush returns once all that was added is stored, or could not be.
func (c *columnTypes) flush(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	_ = c.store(ctx) // the inspection that follows tries again, and reports
}

// store adds the news to the known types, and saves them if that changes anything.
func (c *columnTypes) store(ctx context.Context) error {
	if err := c.storing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.storing.Release(1)
	if c.known == nil {
		known, err := columns.Load(ctx, c.opts.Store, c.opts.Source)
		if err != nil {
			return err
		}
		c.known = known
	}
	c.mu.Lock()
	news := c.news
	c.news = nil
	c.mu.Unlock()
	if len(news) == 0 && c.stored != nil {
		return nil
	}
	for _, more := range news {
		c.known.Add(more)
	}
	value, err := json.Marshal(c.known)
	if err != nil || bytes.Equal(value, c.stored) {
		return err
	}
	c.stored = nil
	if err := columns.Save(ctx, c.opts.Store, c.opts.Source, c.known); err != nil {
		return err
	}
	c.stored = value
	return nil
}
