package state

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strings"
)

// Schemas is the sources.SchemaStore of one source.
type Schemas struct {
	Store  Store
	Source string
	// ReadOnly is for a stream whose positions are not saved.
	ReadOnly bool
}

// A shelved value lies under its id, a dash and a 0. Parts is 1, unless an earlier release has cut it into several.
type shelved struct {
	Version int    `json:"v"`
	Parts   int    `json:"parts"`
	Data    []byte `json:"data"`
}

func (s Schemas) keyPrefix(id string) string { return SchemaKey + s.Source + "." + id + "-" }

// Get implements sources.SchemaStore.
func (s Schemas) Get(ctx context.Context, id string) ([]byte, error) {
	stored, err := s.Store.Load(ctx)
	if err != nil {
		return nil, err
	}
	var first shelved
	if json.Unmarshal(stored[s.keyPrefix(id)+"0"], &first) != nil || first.Version != version {
		return nil, nil
	}
	return Snapshot(stored).withFurtherParts(first, s.keyPrefix(id)), nil
}

// Put implements sources.SchemaStore.
func (s Schemas) Put(ctx context.Context, id string, value []byte) error {
	if s.ReadOnly {
		return nil
	}
	return write(ctx, s.Store, s.keyPrefix(id)+"0", shelved{Version: version, Parts: 1, Data: value})
}

// ClearSchemas removes the values that are older than the checkpoint's, unless a rule
// that is behind needs them. Newer ones belong to positions that are yet to be saved.
func ClearSchemas(ctx context.Context, store Store, state Snapshot, source string) error {
	saved, _ := state.Checkpoint(source) // one that cannot be read needs everything
	behind := state.Backfills(source, nil)
	removals := map[string][]byte{}
	for _, key := range state.KeysOf(SchemaKey, source) {
		id := []byte(key[strings.LastIndex(key, ".")+1 : strings.LastIndex(key, "-")])
		if bytes.Contains(saved.Position.State, id) {
			if len(removals) == 0 {
				return nil
			}
			return store.Write(ctx, removals)
		}
		if !slices.ContainsFunc(behind, func(b Backfill) bool { return bytes.Contains(b.From.Position.State, id) }) {
			removals[key] = nil
		}
	}
	return nil
}
