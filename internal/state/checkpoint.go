package state

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/invalidator/invalidator/sources"
)

// ErrUnreadable marks a checkpoint that waiting will not mend.
var ErrUnreadable = errors.New("it is damaged, or from a later version; set one with `invalidator checkpoint set`")

// A Checkpoint is where a source resumes.
type Checkpoint struct {
	Position sources.Position
	// AsOf is the time up to which the log had been read, if that is known.
	AsOf time.Time
	// Rules names the RuleSet of the worker that saved it, if that is known.
	Rules string
	// Formerly is the name of the source from which it was taken over, if any.
	Formerly string
	// Trail is kept for a source that cannot go back in its log.
	Trail Trail
	// ReadAt is when this worker read the Position. It is not stored.
	ReadAt time.Time
}

type stored struct {
	Version  int             `json:"v"`
	Position string          `json:"position"`
	State    json.RawMessage `json:"state"`
	AsOf     time.Time       `json:"as_of,omitzero"`
	Rules    string          `json:"rules,omitempty"`
	Formerly string          `json:"formerly,omitempty"`
	Trail    Trail           `json:"trail,omitempty"`
}

func (c Checkpoint) stored() stored {
	return stored{version, c.Position.Text, c.Position.State, c.AsOf.UTC(), c.Rules, c.Formerly, c.Trail}
}

func (s stored) checkpoint() Checkpoint {
	return Checkpoint{
		Position: sources.Position{Text: s.Position, State: s.State},
		AsOf:     s.AsOf,
		Rules:    s.Rules,
		Formerly: s.Formerly,
		Trail:    s.Trail,
	}
}

// Checkpoint returns the zero Checkpoint if the source has none.
func (s Snapshot) Checkpoint(source string) (Checkpoint, error) {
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

// SaveCheckpoint stores c.
func SaveCheckpoint(ctx context.Context, store Store, source string, c Checkpoint) error {
	return write(ctx, store, SourceKey+source, c.stored())
}

// LoadCheckpoint is Snapshot.Checkpoint, as of now.
func LoadCheckpoint(ctx context.Context, store Store, source string) (Checkpoint, error) {
	value, err := store.Get(ctx, SourceKey+source)
	if err != nil || value == nil {
		return Checkpoint{}, err
	}
	return Snapshot{SourceKey + source: value}.Checkpoint(source)
}
