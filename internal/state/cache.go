package state

import (
	"context"
	"encoding/json"
	"slices"
	"time"
)

// applied says that a worker has applied deletes to a cache. Which servers it found there is in the cache's progress in the queue.
type applied struct {
	Version int `json:"v"`
}

// Applied reports whether SaveApplied has been called for a cache.
func (s Snapshot) Applied(cache string) bool {
	var a applied
	return json.Unmarshal(s[NodesKey+cache], &a) == nil && a.Version == 2
}

// SaveApplied stores that a worker has applied deletes to a cache.
func SaveApplied(ctx context.Context, store Store, cache string) error {
	return write(ctx, store, NodesKey+cache, applied{Version: 2})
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

// keptReached is how many settings of a cache are remembered, for rollbacks.
const keptReached = 10

// reached lists the digests of the settings under which a worker has reached a cache, the latest first.
type reached struct {
	Version  int      `json:"v"`
	Settings []string `json:"settings"`
}

// Reached returns that list.
func (s Snapshot) Reached(cache string) []string {
	var r reached
	if json.Unmarshal(s[ReachedKey+cache], &r) != nil || r.Version != version {
		return nil
	}
	return r.Settings
}

// SaveReached adds a digest to the list that a snapshot has, unless it is there.
func SaveReached(ctx context.Context, store Store, stored Snapshot, cache, settings string) error {
	known := stored.Reached(cache)
	if slices.Contains(known, settings) {
		return nil
	}
	kept := known[:min(len(known), keptReached-1)]
	return write(ctx, store, ReachedKey+cache, reached{version, append([]string{settings}, kept...)})
}
