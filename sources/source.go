// Package sources defines what every database yields: changes, the positions
// between them, and gaps where changes cannot be named. It knows nothing of
// keys or caches.
package sources

import (
	"context"
	"encoding/json"
	"time"
)

// A Source tails one database. Its methods may be called concurrently.
type Source interface {
	// Stream calls emit with each batch of the range, in order and one at a
	// time, and at least every few seconds while the server answers. It
	// reconnects by itself. It returns nil at the end of a bounded range, and
	// otherwise only when ctx ends, emit fails or a position is unreadable.
	Stream(ctx context.Context, r Range, emit func(Batch) error) error

	// Locate turns what an operator typed into a position.
	Locate(ctx context.Context, t Target) (Position, error)

	// Reached reports whether a is known to be at or after b.
	Reached(a, b Position) bool

	// AwaitReplicas blocks until the configured replicas have applied
	// everything up to p, however long that takes. It gives up on, and
	// returns, only those that have been unreachable for too long.
	AwaitReplicas(ctx context.Context, p Position) (away []string, err error)
}

// A Range is a stretch of a database's log.
type Range struct {
	From  Position // zero for the present
	Until Position // zero for no end
	// Shelf, if set, holds what is too large for positions, which then refer to it.
	// Without it, a stream that resumes knows less of the past, and raises more gaps.
	Shelf Shelf
}

// A Shelf keeps values that never change. An id stands in the State of each
// position that needs its value, and later ids sort after earlier ones.
type Shelf interface {
	// Get returns nil if there is no such value.
	Get(ctx context.Context, id string) ([]byte, error)
	Put(ctx context.Context, id string, value []byte) error
}

// A Target names a place in the log. The zero Target is the present.
type Target struct {
	Text string // a resume token, GTID set or file:offset
	Time time.Time
}

// A Position is a place from which a Source can resume.
type Position struct {
	// Text is the position as a Target takes it.
	Text string
	// State is the source's own versioned form, with the server's identity.
	State json.RawMessage
}

// IsZero reports whether p names no place.
func (p Position) IsZero() bool { return len(p.State) == 0 }

// A Batch is what a source had at hand. Its changes are readable on the
// primary, where the server can tell. Changes and their rows are reused once
// emit returns; the strings in them are not.
type Batch struct {
	Changes []Change
	Gaps    []Gap

	// Position is safe to resume from once this batch and all before it are
	// handled. It is zero if no transaction ended since the last batch.
	Position Position
	// Partial says that the last changes belong to a transaction that ends in
	// a later batch.
	Partial bool
	// Altered says that a watched table was created or redefined.
	Altered bool
	// Seen holds what the log has shown of the columns or fields of tables, when that is news.
	Seen []TableInfo
	// Schema is set if a watch is Joined.
	Schema Schema

	// Committed is when the oldest of the changes was committed.
	Committed time.Time
	// AsOf is the time up to which the log has been read, if known.
	AsOf time.Time
	// CaughtUp says that the server had nothing more at AsOf.
	CaughtUp bool
}
