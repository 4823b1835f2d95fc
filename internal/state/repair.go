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
	// PurgedOnce are those that have had their first pass, and have not healed.
	PurgedOnce []string `json:"purged_once,omitempty"`
	// Keys counts, by the ID of a letter, those that its purges have deleted.
	Keys map[string]int `json:"keys,omitempty"`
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
	// Left counts the keys that an unfinished pass had listed, and was not known to have deleted.
	Left int `json:"left,omitempty"`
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
	return Snapshot{RepairKey + cache: value}.Repair(cache), err
}

// Repair is LoadRepair for a snapshot.
func (s Snapshot) Repair(cache string) Repair {
	var stored storedRepair
	if json.Unmarshal(s[RepairKey+cache], &stored) != nil || stored.Version != version {
		return Repair{}
	}
	return stored.Repair
}

// SaveRepair stores that of a cache.
func SaveRepair(ctx context.Context, store Store, cache string, r Repair) error {
	return write(ctx, store, RepairKey+cache, storedRepair{version, r})
}
