package sqlquery

import (
	"sync"
	"time"

	"github.com/invalidator/invalidator/sources"
)

// holdsFor is how long a table's description is believed. A change of
// it that matters is a gap, whose purge ends later than that.
const holdsFor = 2 * time.Second

// Recent holds what the catalogue has lately said of some tables. The zero value is ready to use.
type Recent[T any] struct {
	mu     sync.Mutex
	since  time.Time
	tables map[sources.Table]T
}

// Get returns the description of t, and calls read if it has none.
func (r *Recent[T]) Get(t sources.Table, read func() (T, error)) (T, error) {
	r.mu.Lock()
	if time.Since(r.since) > holdsFor {
		r.tables = map[sources.Table]T{}
		r.since = time.Now()
	}
	held := r.tables
	description, known := held[t]
	r.mu.Unlock()
	if known {
		return description, nil
	}
	description, err := read()
	if err == nil {
		r.mu.Lock()
		held[t] = description
		r.mu.Unlock()
	}
	return description, err
}
