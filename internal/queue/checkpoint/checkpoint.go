// Package checkpoint is what the worker stores about its sources and caches.
package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

const version = 1

// ErrUnreadable marks a checkpoint that waiting will not mend.
var ErrUnreadable = errors.New("it is damaged, or from a later version; set one with `invalidator checkpoint set`")

// A Checkpoint is where a source resumes.
type Checkpoint struct {
	Position sources.Position
	// AsOf is the time up to which the log had been read, if that is known.
	AsOf time.Time
}

type stored struct {
	Version  int             `json:"v"`
	Position string          `json:"position"`
	State    json.RawMessage `json:"state"`
	AsOf     time.Time       `json:"as_of,omitzero"`
}

// Load returns the zero Checkpoint if the source has none.
func Load(ctx context.Context, store queue.Store, source string) (Checkpoint, error) {
	values, err := store.Load(ctx)
	value, ok := values["source."+source]
	if err != nil || !ok {
		return Checkpoint{}, err
	}
	var s stored
	if json.Unmarshal(value, &s) != nil || s.Version != version || len(s.State) == 0 {
		return Checkpoint{}, fmt.Errorf("the checkpoint of source %q cannot be read: %w", source, ErrUnreadable)
	}
	return Checkpoint{sources.Position{Text: s.Position, State: s.State}, s.AsOf}, nil
}

// Save stores c.
func Save(ctx context.Context, store queue.Store, source string, c Checkpoint) error {
	return write(ctx, store, "source."+source, stored{version, c.Position.Text, c.Position.State, c.AsOf.UTC()})
}

// LoadColumns returns what is known of the columns of a source's rules. What
// cannot be read is learnt again.
func LoadColumns(ctx context.Context, store queue.Store, source string) (*keymap.Columns, error) {
	values, err := store.Load(ctx)
	known := &keymap.Columns{}
	_ = json.Unmarshal(values["columns."+source], known)
	return known, err
}

// SaveColumns stores known.
func SaveColumns(ctx context.Context, store queue.Store, source string, known *keymap.Columns) error {
	return write(ctx, store, "columns."+source, known)
}

// LoadMemo returns the last sinks.Health.Memo of a cache, or nil.
func LoadMemo(ctx context.Context, store queue.Store, cache string) ([]byte, error) {
	values, err := store.Load(ctx)
	return values["cache."+cache], err
}

// SaveMemo stores memo.
func SaveMemo(ctx context.Context, store queue.Store, cache string, memo []byte) error {
	return write(ctx, store, "cache."+cache, json.RawMessage(memo))
}

func write(ctx context.Context, store queue.Store, key string, v any) error {
	value, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return store.Write(ctx, map[string][]byte{key: value})
}
