package state

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/invalidator/invalidator/internal/config"
)

// This file holds all that reads or removes the formats of earlier releases, and that today's formats have no need of.

// Before there was an ID, both stores held a key that said only that they had not been emptied,
// and each source that had had a checkpoint had another.
const (
	WitnessKey = "witness"
	startedKey = "started."
)

// LostLettersBeforeID reports whether stores that have no ID yet show that the dead letters alone are gone.
func LostLettersBeforeID(ctx context.Context, checkpoints, letters Store) (bool, error) {
	kept, err := checkpoints.Get(ctx, WitnessKey)
	if err != nil || kept == nil {
		return false, err
	}
	other, err := letters.Get(ctx, WitnessKey)
	return other == nil, err
}

// RemoveWitnesses removes the keys whose place the ID has taken.
func RemoveWitnesses(ctx context.Context, store Store) error {
	stored, err := store.Load(ctx)
	removals := map[string][]byte{}
	for _, name := range Snapshot(stored).Names(startedKey) {
		removals[startedKey+name] = nil
	}
	if stored[WitnessKey] != nil {
		removals[WitnessKey] = nil
	}
	if err != nil || len(removals) == 0 {
		return err
	}
	return store.Write(ctx, removals)
}

// appliedV1 is version 1 of applied, which lists the servers that the worker found.
type appliedV1 struct {
	Addresses      []string          `json:"nodes"`
	RunIDs         []string          `json:"run_ids"`
	ReplicationIDs map[string]string `json:"replication_ids"`
}

// ListedNodes returns each sinks.Node.Name or sinks.Node.Process that version 1 lists under the first of a cache's names that has a record.
func (s Snapshot) ListedNodes(names ...string) (identities []string) {
	for _, name := range names {
		var a appliedV1
		if json.Unmarshal(s[NodesKey+name], &a) == nil {
			identities = slices.Concat(a.Addresses, a.RunIDs)
			for _, id := range a.RunIDs {
				if replication := a.ReplicationIDs[id]; replication != "" {
					identities = append(identities, id+" "+replication)
				}
			}
			break
		}
	}
	return identities
}

// upgraded returns s with today's digest for each of the rules that it holds by the first version of that.
func (s RuleSet) upgraded(rules []*config.Rule) RuleSet {
	now := slices.Clone(s)
	for _, r := range rules {
		if i, found := slices.BinarySearch(s, r.DigestV1); found {
			now[i] = r.Digest
		}
	}
	slices.Sort(now)
	return now
}

// withFurtherParts returns the whole of a shelved value whose keys have some prefix, or nil if a part is missing.
func (s Snapshot) withFurtherParts(first shelved, prefix string) []byte {
	value := first.Data
	for n := 1; n < first.Parts; n++ {
		var part shelved
		if json.Unmarshal(s[prefix+strconv.Itoa(n)], &part) != nil || part.Version != version {
			return nil
		}
		value = append(value, part.Data...)
	}
	return value
}
