package checkpoint

import (
	"context"
	"encoding/json"
	"time"

	"github.com/invalidator/invalidator/internal/queue"
)

// Memo returns the last sinks.Health.Memo under the first of a cache's names that
// has one, or nil.
func (s State) Memo(names ...string) []byte {
	for _, name := range names {
		if memo := s[MemoKey+name]; memo != nil {
			return memo
		}
	}
	return nil
}

// SaveMemo stores memo.
func SaveMemo(ctx context.Context, store queue.Store, cache string, memo []byte) error {
	return write(ctx, store, MemoKey+cache, json.RawMessage(memo))
}

type direct struct {
	Version int       `json:"v"`
	Until   time.Time `json:"until"`
}

// DirectUntil returns the time up to which deletes may have reached a cache by
// another way than the queue. What cannot be read counts as now.
func (s State) DirectUntil(cache string) time.Time {
	var d direct
	if value := s[DirectKey+cache]; value != nil && (json.Unmarshal(value, &d) != nil || d.Version != version) {
		return time.Now()
	}
	return d.Until
}

// SaveDirectUntil stores that time.
func SaveDirectUntil(ctx context.Context, store queue.Store, cache string, until time.Time) error {
	return write(ctx, store, DirectKey+cache, direct{version, until.UTC()})
}
