package cacheaside

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
)

const version = 1

// An entry is the stored form of a key: a lease, a value, or a value under a
// lease for its refresh.
type entry struct {
	Version int             `json:"v"`
	Value   json.RawMessage `json:"value,omitempty"`
	Absent  bool            `json:"absent,omitempty"`
	// TooBig tells readers to load for themselves, without taking turns.
	TooBig bool   `json:"too_big,omitempty"`
	Lease  string `json:"lease,omitempty"`
	// Refresh and Expires are in Unix milliseconds.
	Refresh int64 `json:"refresh,omitempty"`
	Expires int64 `json:"expires,omitempty"`

	// cached says that the store has it, so that a delete will be announced.
	cached bool
}

func (e entry) filled() bool { return e.Value != nil || e.Absent }

func (e entry) due() bool { return e.Refresh != 0 && time.Now().UnixMilli() >= e.Refresh }

func (e entry) encode() []byte {
	e.Version = version
	text, _ := json.Marshal(e) // its value has been through Marshal
	return text
}

// read returns nil for a miss. What it cannot decode is an empty entry, to be replaced.
func (c *Cache[V]) read(ctx context.Context, key string) (stored []byte, e entry, err error) {
	stored, err = c.store.get(ctx, key)
	if err != nil {
		c.opts.OnError(err)
	}
	if json.Unmarshal(stored, &e) != nil || e.Version != version {
		e = entry{}
	}
	e.cached = e.filled()
	return stored, e, err
}

// An outcome is an entry that was true at some time after began.
type outcome struct {
	entry entry
	began time.Time
	err   error
}

// fill waits until the key is filled, by this call or by the holder of its lease.
func (c *Cache[V]) fill(ctx context.Context, key string, load func(context.Context) (V, error)) outcome {
	giveUp := time.Now().Add(c.opts.LeaseTTL + time.Second)
	pauses := wait.Backoff{First: time.Millisecond, Longest: 50 * time.Millisecond}
	for tries := 0; ; tries++ {
		began := time.Now()
		stored, e, err := c.read(ctx, key)
		if e.filled() {
			return outcome{e, began, nil}
		}
		if err == nil && e.Lease == "" && !e.TooBig {
			lease := entry{Lease: rand.Text()}.encode()
			var held bool
			held, err = c.swap(ctx, key, stored, lease, c.opts.LeaseTTL)
			if held {
				e, err = c.loadUnder(ctx, key, lease, false, load)
				return outcome{e, began, err}
			}
		}
		if err != nil || e.TooBig || began.After(giveUp) {
			e, err = c.load(ctx, load)
			return outcome{e, began, err}
		}
		time.Sleep(pauses.After(tries))
	}
}

func (c *Cache[V]) swap(ctx context.Context, key string, old, next []byte, ttl time.Duration) (bool, error) {
	done, err := c.store.swap(ctx, key, old, next, ttl)
	if err != nil {
		c.opts.OnError(err)
	}
	return done, err
}

// load calls the application's loader, for as long as a lease lasts, and returns the entry to store.
func (c *Cache[V]) load(ctx context.Context, load func(context.Context) (V, error)) (e entry, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.opts.LeaseTTL)
	defer cancel()
	// On a goroutine of ours, a panic would pass the caller's recover and end the process.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("load panicked: %v", cause)
		}
	}()
	value, err := load(ctx)
	switch {
	case errors.Is(err, ErrNotFound):
		return entry{Absent: true}, nil
	case err == nil:
		e.Value, err = json.Marshal(value)
	}
	return e, err
}

// loadUnder loads, and stores the result if the key still holds the lease. If the
// load fails, it gives the lease up, unless keep is set.
func (c *Cache[V]) loadUnder(ctx context.Context, key string, lease []byte, keep bool, load func(context.Context) (V, error)) (entry, error) {
	e, err := c.load(ctx, load)
	ttl := c.lifetime(key, e.Absent)
	switch {
	case err != nil && keep:
	case err != nil:
		_, _ = c.swap(ctx, key, lease, nil, 0) // else it expires
	case len(e.Value) > c.opts.MaxBytes:
		c.opts.OnError(fmt.Errorf("a value of %d bytes is not cached; MaxBytes is %d", len(e.Value), c.opts.MaxBytes))
		_, _ = c.swap(ctx, key, lease, entry{TooBig: true}.encode(), min(ttl, time.Minute))
	default:
		e.Expires = time.Now().Add(ttl).UnixMilli()
		if c.opts.RefreshAhead > 0 {
			e.Refresh = e.Expires - int64(float64(ttl.Milliseconds())*c.opts.RefreshAhead)
		}
		e.cached, _ = c.swap(ctx, key, lease, e.encode(), ttl)
	}
	return e, err
}

// refresh reloads a value in the background. Readers get the old one meanwhile.
func (c *Cache[V]) refresh(ctx context.Context, key string, load func(context.Context) (V, error)) {
	if _, busy := c.refreshing.LoadOrStore(key, true); busy {
		return
	}
	ctx = context.WithoutCancel(ctx)
	c.background.Go(func() {
		defer c.refreshing.Delete(key)
		defer c.opts.Local.forget(key)
		stored, e, _ := c.read(ctx, key)
		left := time.Until(time.UnixMilli(e.Expires))
		if !e.due() || left <= 0 {
			return
		}
		// Should this fail, another reader tries when the lease would have ended.
		e.Lease = rand.Text()
		e.Refresh = time.Now().Add(c.opts.LeaseTTL).UnixMilli()
		if held, _ := c.swap(ctx, key, stored, e.encode(), left); held {
			if _, err := c.loadUnder(ctx, key, e.encode(), true, load); err != nil {
				c.opts.OnError(fmt.Errorf("refresh: %w", err))
			}
		}
	})
}
