// Package state is what the worker stores about its sources and caches, and the Store
// in which that lies. It knows neither files nor Kafka.
package state

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
)

// version is that of every format in this package.
const version = 1

// A Store is a durable map that every worker and command can use at once. A value may
// have any size. The values that it returns must not be changed.
type Store interface {
	// Get returns nil if there is no such key.
	Get(ctx context.Context, key string) ([]byte, error)
	// Load returns all of it.
	Load(ctx context.Context) (map[string][]byte, error)
	// Write sets each key, or removes it if its value is nil. A failure may leave some of them written.
	Write(ctx context.Context, values map[string][]byte) error
}

// The keys of the store are one of these prefixes and a name.
const (
	SourceKey  = "source."
	ColumnsKey = "columns."
	NodesKey   = "cache."
	DirectKey  = "direct."
	HealingKey = "healing."
	TriedKey   = "tried."
	RepairKey  = "repair."
	ReachedKey = "reached."
	WorkerKey  = "replica."
	// AuditKey is followed by the name of a rule.
	AuditKey = "audit."
	// GroupKey says that a cache's consumer group was given offsets. If it has none
	// later, they were lost, and records may have been.
	GroupKey = "group."
)

// These are followed by a source's name, a dot and an id.
const (
	RulesKey    = "rules."
	BackfillKey = "behind."
	SchemaKey   = "shelf."
)

// A Snapshot is all that a Store held at one time.
type Snapshot map[string][]byte

// Names returns those that have a key with the prefix.
func (s Snapshot) Names(prefix string) (names []string) {
	for key := range s {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// KeysOf returns a source's keys under RulesKey, BackfillKey or SchemaKey.
func (s Snapshot) KeysOf(prefix, source string) (keys []string) {
	prefix += source + "."
	for _, id := range s.Names(prefix) {
		if !strings.Contains(id, ".") { // else it is of a source with a longer name
			keys = append(keys, prefix+id)
		}
	}
	return keys
}

func write(ctx context.Context, store Store, key string, v any) error {
	value, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return store.Write(ctx, map[string][]byte{key: value})
}
