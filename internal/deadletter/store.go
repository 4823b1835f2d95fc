package deadletter

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/invalidator/invalidator/internal/state"
)

// A Store reads and removes the dead letters of a state.Store. Its methods may be called concurrently.
type Store struct {
	raw state.Store
	// Rename, if set, gives the letters that List returns today's names of their caches and rules.
	Rename func(ctx context.Context, open []*Letter) error

	mu    sync.Mutex
	known map[string]Summary // by revision
}

// NewStore returns the Store whose revisions lie in raw.
func NewStore(raw state.Store) *Store { return &Store{raw: raw} }

// List returns the open letters, the oldest first.
func (st *Store) List(ctx context.Context) ([]*Letter, error) {
	values, err := st.raw.Load(ctx)
	if err != nil {
		return nil, err
	}
	delete(values, state.DeploymentKey)
	delete(values, state.WitnessKey)
	open := st.merge(values)
	if st.Rename != nil && len(open) > 0 {
		err = st.Rename(ctx, open)
	}
	return open, err
}

// merge puts the revisions of each letter together, and returns the letters, the oldest first. It decodes each revision only once.
func (st *Store) merge(values map[string][]byte) []*Letter {
	st.mu.Lock()
	defer st.mu.Unlock()
	known := map[string]Summary{}
	for key, value := range values {
		s, ok := st.known[key]
		if !ok {
			s = summarise(key, value)
		}
		known[key] = s
	}
	// The keys of revisions are random, so their times decide which scopes of a gap come first.
	olderFirst := func(a, b string) int { return cmp.Or(known[a].Last.Compare(known[b].Last), cmp.Compare(a, b)) }
	merged := map[string]*Letter{}
	for _, key := range slices.SortedFunc(maps.Keys(values), olderFirst) {
		s := known[key]
		if merged[s.ID] == nil {
			merged[s.ID] = &Letter{}
		}
		l := merged[s.ID]
		l.merge(s)
		l.Revisions = append(l.Revisions, key)
		l.values = append(l.values, values[key])
	}
	st.known = known
	return slices.SortedFunc(maps.Values(merged), compareAges)
}

// compareAges puts the older of two letters first.
func compareAges(x, y *Letter) int { return cmp.Or(x.First.Compare(y.First), cmp.Compare(x.ID, y.ID)) }

// Remove removes the letters as they were when they were listed.
func (st *Store) Remove(ctx context.Context, all ...*Letter) error {
	var revisions []string
	for _, l := range all {
		revisions = append(revisions, l.Revisions...)
	}
	return st.remove(ctx, revisions)
}

func (st *Store) remove(ctx context.Context, revisions []string) error {
	values := map[string][]byte{}
	for _, key := range revisions {
		values[key] = nil
	}
	if len(values) == 0 {
		return nil
	}
	return st.raw.Write(ctx, values)
}
