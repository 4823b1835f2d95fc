package testbed

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/invalidator/invalidator/sinks"
)

// A Cache is a sinks.Sink and a sinks.Follower of one node that holds strings. The zero value is empty and well.
type Cache struct {
	mu     sync.Mutex
	values map[string]string
	err    error
}

// Store sets some keys to a value.
func (c *Cache) Store(value string, keys ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.values == nil {
		c.values = map[string]string{}
	}
	for _, key := range keys {
		c.values[key] = value
	}
}

// Keys returns all of them, in order.
func (c *Cache) Keys() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.values))
}

// Fail makes every call fail with err from now on or, with nil, succeed again.
func (c *Cache) Fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.err = err
}

// Delete implements sinks.Sink.
func (c *Cache) Delete(_ context.Context, batch []sinks.Delete) (sinks.Result, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	result := sinks.Result{Hits: map[string]int{}}
	for _, d := range batch {
		if _, held := c.values[d.Key]; held && c.err == nil {
			delete(c.values, d.Key)
			result.Hits[d.Rule]++
		}
	}
	return result, c.err
}

// Nodes implements sinks.Sink.
func (*Cache) Nodes(context.Context, string) ([]string, error) { return []string{"node"}, nil }

// Scan implements sinks.Sink.
func (c *Cache) Scan(ctx context.Context, of sinks.Listing, page func([]sinks.Entry) error) error {
	items, err := c.Read(ctx, c.Keys())
	if err != nil {
		return err
	}
	var entries []sinks.Entry
	for _, item := range items {
		if strings.HasPrefix(item.Key, of.Prefix) {
			entries = append(entries, sinks.Entry{Key: item.Key, Node: "node"})
		}
	}
	return page(entries)
}

// Read implements sinks.Sink.
func (c *Cache) Read(_ context.Context, keys []string) (items []sinks.Item, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range keys {
		if value, held := c.values[key]; held {
			items = append(items, sinks.Item{Key: key, Value: []byte(value)})
		}
	}
	return items, c.err
}

// Follow implements sinks.Follower.
func (c *Cache) Follow(_ context.Context, leads []sinks.Lead) ([]sinks.Failure, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, l := range leads {
		leads[i].Texts = nil
		if value, held := c.values[l.Key]; held {
			leads[i].Texts = []string{value}
		}
	}
	return nil, c.err
}

// Probe implements sinks.Sink.
func (c *Cache) Probe(context.Context, []string) sinks.Health {
	c.mu.Lock()
	defer c.mu.Unlock()
	return sinks.Health{Nodes: []sinks.Node{{Name: "node", Err: c.err}}}
}

// Mark implements sinks.Sink.
func (*Cache) Mark(context.Context, map[string]string) []string { return nil }

// Close implements sinks.Sink.
func (*Cache) Close() error { return nil }
