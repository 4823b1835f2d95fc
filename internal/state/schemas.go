package state

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// maxPartBytes keeps a part, in base64, within what Kafka takes.
const maxPartBytes = 512 << 10

// Schemas is the sources.SchemaStore of one source. A value lies in parts, under its id,
// a dash and the number of the part.
type Schemas struct {
	Store  Store
	Source string
	// ReadOnly is for a stream whose positions are not saved.
	ReadOnly bool
}

type part struct {
	Version int    `json:"v"`
	Parts   int    `json:"parts"`
	Data    []byte `json:"data"`
}

func (s Schemas) key(id string, n int) string {
	return fmt.Sprint(SchemaKey, s.Source, ".", id, "-", n)
}

// Get implements sources.SchemaStore.
func (s Schemas) Get(ctx context.Context, id string) (value []byte, err error) {
	state, err := s.Store.Load(ctx)
	if err != nil {
		return nil, err
	}
	for n, p := 0, (part{Parts: 1}); n < p.Parts; n++ {
		if json.Unmarshal(state[s.key(id, n)], &p) != nil || p.Version != version {
			return nil, nil
		}
		value = append(value, p.Data...)
	}
	return value, nil
}

// Put implements sources.SchemaStore.
func (s Schemas) Put(ctx context.Context, id string, value []byte) error {
	if s.ReadOnly {
		return nil
	}
	values := map[string][]byte{}
	parts := slices.Collect(slices.Chunk(value, maxPartBytes))
	for n, data := range parts {
		values[s.key(id, n)], _ = json.Marshal(part{version, len(parts), data}) // cannot fail
	}
	return s.Store.Write(ctx, values)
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
