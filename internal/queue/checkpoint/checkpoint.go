// Package checkpoint is what the worker stores about its sources and caches.
package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

const version = 1

// ErrUnreadable marks a checkpoint that waiting will not mend.
var ErrUnreadable = errors.New("it is damaged, or from a later version; set one with `invalidator checkpoint set`")

// The keys of the store are one of these prefixes and a name.
const (
	SourceKey  = "source."
	ColumnsKey = "columns."
	MemoKey    = "cache."
	DirectKey  = "direct."
	ReplicaKey = "replica."
	// GroupKey says that a cache's consumer group was given offsets. If it has none
	// later, they were lost, and records may have been.
	GroupKey = "group."
)

// State is all that the store held at one time.
type State map[string][]byte

// Names returns those that have a key with the prefix.
func (s State) Names(prefix string) (names []string) {
	for key := range s {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// A Checkpoint is where a source resumes.
type Checkpoint struct {
	Position sources.Position
	// AsOf is the time up to which the log had been read, if that is known.
	AsOf time.Time
	// Rules names the RuleSet of the replica that saved it, if that is known.
	Rules string
	// Formerly is the name of the source from which it was taken over, if any.
	Formerly string
}

type stored struct {
	Version  int             `json:"v"`
	Position string          `json:"position"`
	State    json.RawMessage `json:"state"`
	AsOf     time.Time       `json:"as_of,omitzero"`
	Rules    string          `json:"rules,omitempty"`
	Formerly string          `json:"formerly,omitempty"`
}

func (c Checkpoint) stored() stored {
	return stored{version, c.Position.Text, c.Position.State, c.AsOf.UTC(), c.Rules, c.Formerly}
}

func (s stored) checkpoint() Checkpoint {
	return Checkpoint{sources.Position{Text: s.Position, State: s.State}, s.AsOf, s.Rules, s.Formerly}
}

// Checkpoint returns the zero Checkpoint if the source has none.
func (s State) Checkpoint(source string) (Checkpoint, error) {
	value, ok := s[SourceKey+source]
	if !ok {
		return Checkpoint{}, nil
	}
	var c stored
	if json.Unmarshal(value, &c) != nil || c.Version != version || len(c.State) == 0 {
		return Checkpoint{}, fmt.Errorf("the checkpoint of source %q cannot be read: %w", source, ErrUnreadable)
	}
	return c.checkpoint(), nil
}

// Load is State.Checkpoint, as of now.
func Load(ctx context.Context, store queue.Store, source string) (Checkpoint, error) {
	values, err := store.Load(ctx)
	if err != nil {
		return Checkpoint{}, err
	}
	return State(values).Checkpoint(source)
}

// Save stores c.
func Save(ctx context.Context, store queue.Store, source string, c Checkpoint) error {
	return write(ctx, store, SourceKey+source, c.stored())
}

// LoadColumns returns what is known of the columns of a source's rules. What
// cannot be read is learnt again.
func LoadColumns(ctx context.Context, store queue.Store, source string) (*keymap.Columns, error) {
	values, err := store.Load(ctx)
	known := &keymap.Columns{}
	_ = json.Unmarshal(values[ColumnsKey+source], known)
	return known, err
}

// SaveColumns stores known.
func SaveColumns(ctx context.Context, store queue.Store, source string, known *keymap.Columns) error {
	return write(ctx, store, ColumnsKey+source, known)
}

func write(ctx context.Context, store queue.Store, key string, v any) error {
	value, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return store.Write(ctx, map[string][]byte{key: value})
}
