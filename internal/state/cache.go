package state

import (
	"context"
	"encoding/json"
	"time"
)

// Identities returns the last sinks.Health.Identities under the first of a cache's names that
// has one, or nil.
func (s Snapshot) Identities(names ...string) []byte {
	for _, name := range names {
		if identities := s[NodesKey+name]; identities != nil {
			return identities
		}
	}
	return nil
}

// SaveIdentities stores identities.
func SaveIdentities(ctx context.Context, store Store, cache string, identities []byte) error {
	return write(ctx, store, NodesKey+cache, json.RawMessage(identities))
}

type direct struct {
	Version int       `json:"v"`
	Until   time.Time `json:"until"`
}

// DirectUntil returns the time up to which deletes may have reached a cache by
// another way than the queue. What cannot be read counts as now.
func (s Snapshot) DirectUntil(cache string) time.Time {
	var d direct
	if value := s[DirectKey+cache]; value != nil && (json.Unmarshal(value, &d) != nil || d.Version != version) {
		return time.Now()
	}
	return d.Until
}

// SaveDirectUntil stores that time.
func SaveDirectUntil(ctx context.Context, store Store, cache string, until time.Time) error {
	return write(ctx, store, DirectKey+cache, direct{version, until.UTC()})
}
