// Package cacheaside reads through Redis or Memcached in a way that cannot store
// an outdated value.
//
// A reader that misses puts a random, expiring lease in the key itself, loads, and
// stores its result only if the lease is still there. A plain delete of the key
// therefore voids every fill that began before it. That holds if
//
//   - every reader that fills the key uses this package, and
//   - the function that loads reads from the primary, in no snapshot older than its call.
//
// Values are stored as JSON, under the field "value".
package cacheaside

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// ErrNotFound is what a load returns, wrapped or not, when there is no such row.
// It is cached for Options.NotFoundTTL.
var ErrNotFound = errors.New("not found")

// Options configure a Cache. The zero value is usable.
type Options struct {
	// TTL is how long a value is kept. The default is 10 minutes.
	TTL time.Duration
	// HotTTL replaces it for a key that this process reads at least 100 times a
	// minute, and ColdTTL for one that it has not read before within a minute.
	HotTTL, ColdTTL time.Duration
	// NotFoundTTL is how long ErrNotFound is kept. The default is one minute.
	NotFoundTTL time.Duration
	// Jitter is the share by which each TTL is shortened at most, so that keys filled
	// together do not expire together. The default is 0.1; a negative value is none.
	Jitter float64
	// RefreshAhead is the last share of a TTL in which a read reloads the value in
	// the background, such as 0.2. The default is never.
	RefreshAhead float64

	// LeaseTTL bounds each load, and so how long others wait for a reader that has
	// died. The default is 10 seconds.
	LeaseTTL time.Duration
	// MaxBytes is the size above which a value is not cached. The default is 512 KiB.
	MaxBytes int

	// Filter, if set, answers ErrNotFound for keys that cannot exist.
	Filter *Filter
	// Local, if set, also keeps values in this process.
	Local *Local

	// OnError is told when the cache fails; Get then loads. The default logs at debug level.
	OnError func(error)
}

// A Cache holds values of one type. Its methods may be called concurrently.
type Cache[V any] struct {
	store   Store
	opts    Options
	flights singleflight.Group
	heat    *heat

	refreshing sync.Map // by key
	background sync.WaitGroup
}

// insist panics at a caller's mistake, which would otherwise show at some later Get.
func insist(ok bool, mistake string) {
	if !ok {
		panic("cacheaside: " + mistake)
	}
}

// New returns a Cache on a store. Like the other constructors of this package, it
// panics if what it is to work on is nil. It also does if a TTL is negative.
func New[V any](store Store, opts Options) *Cache[V] {
	insist(store != nil, "the store is nil")
	insist(min(opts.TTL, opts.HotTTL, opts.ColdTTL, opts.NotFoundTTL, opts.LeaseTTL) >= 0, "a TTL is negative")
	opts.TTL = cmp.Or(opts.TTL, 10*time.Minute)
	opts.NotFoundTTL = cmp.Or(opts.NotFoundTTL, time.Minute)
	opts.Jitter = min(max(cmp.Or(opts.Jitter, 0.1), 0), 1)
	opts.LeaseTTL = cmp.Or(opts.LeaseTTL, 10*time.Second)
	opts.MaxBytes = cmp.Or(opts.MaxBytes, 512<<10)
	if opts.OnError == nil {
		opts.OnError = func(err error) { slog.Debug("the cache failed", "error", err) }
	}
	c := &Cache[V]{store: store, opts: opts}
	if opts.HotTTL > 0 || opts.ColdTTL > 0 {
		c.heat = newHeat()
	}
	return c
}

// Close waits for the refreshes under way. No Get may follow.
func (c *Cache[V]) Close() { c.background.Wait() }

// Get returns the value of a key, from the cache or else from load. One call to
// load serves all who miss the key together, in any process. Its context has the
// values of ctx, but ends after LeaseTTL instead.
func (c *Cache[V]) Get(ctx context.Context, key string, load func(context.Context) (V, error)) (value V, err error) {
	if load == nil {
		return value, errors.New("cacheaside: load is nil")
	}
	c.heat.touch(key)
	e, ok := c.opts.Local.get(key)
	if !ok {
		keep := c.opts.Local.expect(key)
		e, err = c.shared(ctx, key, load)
		if err != nil {
			return value, err
		}
		keep(e)
	}
	if e.due() {
		c.refresh(ctx, key, load)
	}
	if e.Absent {
		return value, ErrNotFound
	}
	if err := json.Unmarshal(e.Value, &value); err != nil { // the type has changed
		c.opts.OnError(fmt.Errorf("decode a cached value: %w", err))
		return load(ctx)
	}
	return value, nil
}

// shared reads a key, and fills it if need be. Callers in this process wait
// together, and then each reads for itself: one that joined late must not be
// given what was loaded before a delete that it has seen.
func (c *Cache[V]) shared(ctx context.Context, key string, load func(context.Context) (V, error)) (entry, error) {
	for asked := time.Now(); ; {
		_, e, err := c.read(ctx, key)
		if err == nil && e.filled() {
			return e, nil
		}
		if err == nil && !c.mayExist(ctx, key) {
			return entry{Absent: true}, nil
		}
		flight := c.flights.DoChan(key, func() (any, error) { return c.fill(context.WithoutCancel(ctx), key, load), nil })
		select {
		case <-ctx.Done():
			return entry{}, ctx.Err()
		case result := <-flight:
			if o := result.Val.(outcome); o.err != nil || !o.began.Before(asked) {
				return o.entry, o.err
			}
		}
	}
}

func (c *Cache[V]) mayExist(ctx context.Context, key string) bool {
	if c.opts.Filter == nil {
		return true
	}
	may, err := c.opts.Filter.mayHold(ctx, key)
	if err != nil {
		c.opts.OnError(err)
	}
	return may
}

// lifetime returns the TTL for a key that is being filled.
func (c *Cache[V]) lifetime(key string, absent bool) time.Duration {
	ttl := c.opts.TTL
	switch reads := c.heat.reads(key); {
	case absent:
		ttl = c.opts.NotFoundTTL
	case reads >= hotReads:
		ttl = cmp.Or(c.opts.HotTTL, ttl)
	case reads <= 1:
		ttl = cmp.Or(c.opts.ColdTTL, ttl)
	}
	return max(time.Duration(float64(ttl)*(1-c.opts.Jitter*rand.Float64())), time.Millisecond)
}
