package letters

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/invalidator/invalidator/internal/queue"
)

// A Box reads the letters of a store. Its methods may be called concurrently.
type Box struct {
	store queue.Store

	mu    sync.Mutex
	known map[string]Summary // by revision
}

// NewBox returns the Box of a store.
func NewBox(store queue.Store) *Box { return &Box{store: store} }

// List returns the open letters, the oldest first.
func (b *Box) List(ctx context.Context) ([]*Letter, error) {
	values, err := b.store.Load(ctx)
	if err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	known := map[string]Summary{}
	merged := map[string]*Letter{}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		s, ok := b.known[key]
		if !ok {
			s = summarise(key, values[key])
		}
		known[key] = s
		if merged[s.ID] == nil {
			merged[s.ID] = &Letter{}
		}
		l := merged[s.ID]
		l.merge(s)
		l.Revisions = append(l.Revisions, key)
		l.values = append(l.values, values[key])
	}
	b.known = known
	return slices.SortedFunc(maps.Values(merged), func(x, y *Letter) int { return cmp.Or(x.First.Compare(y.First), cmp.Compare(x.ID, y.ID)) }), nil
}

// Remove removes the letters as they were when they were listed.
func (b *Box) Remove(ctx context.Context, all ...*Letter) error {
	values := map[string][]byte{}
	for _, l := range all {
		for _, key := range l.Revisions {
			values[key] = nil
		}
	}
	if len(values) == 0 {
		return nil
	}
	return b.store.Write(ctx, values)
}
