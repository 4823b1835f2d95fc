package state

import (
	"context"
	"encoding/json"
	"time"
)

// Repair is how far the purges of one cache's open gaps have come.
type Repair struct {
	// Noticed says, by the ID of each occurrence of a gap, when its purges began to count. Healed are those that need no more.
	Noticed map[string]time.Time `json:"noticed,omitempty"`
	Healed  []string             `json:"healed,omitempty"`
	// Scopes are by a digest of their rule, their template, what is known of their rows, and their node.
	Scopes map[string]Purged `json:"scopes,omitempty"`
}

// Purged is the progress of one scope.
type Purged struct {
	// Began is when its latest pass did, and Whole when the latest did that left no key but those in doubt.
	Began time.Time `json:"began"`
	Whole time.Time `json:"whole,omitzero"`
	// InDoubt counts the keys that may be another program's, and so were left.
	InDoubt int `json:"in_doubt,omitempty"`
}

// HealedSet returns Healed as a set.
func (r Repair) HealedSet() map[string]bool {
	set := make(map[string]bool, len(r.Healed))
	for _, id := range r.Healed {
		set[id] = true
	}
	return set
}

type storedRepair struct {
	Version int `json:"v"`
	Repair
}

// LoadRepair returns that of a cache. What cannot be read counts as not done.
func LoadRepair(ctx context.Context, store Store, cache string) (Repair, error) {
	value, err := store.Get(ctx, RepairKey+cache)
	var stored storedRepair
	if json.Unmarshal(value, &stored) != nil || stored.Version != version {
		return Repair{}, err
	}
	return stored.Repair, err
}

// SaveRepair stores that of a cache.
func SaveRepair(ctx context.Context, store Store, cache string, r Repair) error {
	return write(ctx, store, RepairKey+cache, storedRepair{version, r})
}
