// Package sources defines what every database yields: changes, the positions
// between them, and gaps where changes cannot be named. It knows nothing of
// keys or caches.
//
// A back end implements Source, and those of the interfaces in capabilities.go that it can.
package sources

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strconv"
	"time"
)

// A Source tails one database. Its methods may be called concurrently.
type Source interface {
	// Stream calls emit with each batch of the range, in order and one at a
	// time, and at least every few seconds while the server answers. It
	// reconnects by itself. It returns nil at the end of a bounded range, and
	// otherwise only when ctx ends, emit fails or a position is unreadable.
	Stream(ctx context.Context, r Range, emit func(Batch) error) error
	// Now returns the end of the log.
	Now(ctx context.Context) (Position, error)
	// Reached reports whether a is known to be at or after b.
	Reached(a, b Position) bool
	// Check reports the settings and grants that stand in the way of streaming. It
	// looks at no single table. An error means that the server could not be asked.
	Check(ctx context.Context) ([]Problem, error)
	// Close releases the connections. Streams must have ended.
	Close() error
}

// Options are what every Source takes.
type Options struct {
	Watches Watches
	// Location is the zone in which instants are printed. The default is UTC.
	Location *time.Location
	Logger   *slog.Logger
	// OnError receives each failure after which Stream tries again. The default logs it.
	OnError func(error)
}

// WithDefaults fills in what is not set.
func (o Options) WithDefaults() Options {
	o.Location = cmp.Or(o.Location, time.UTC)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	if o.OnError == nil {
		o.OnError = func(err error) { o.Logger.Warn("reconnecting", "error", err) }
	}
	return o
}

// A Range is a stretch of a database's log.
type Range struct {
	From  Position // zero for the present
	Until Position // zero for no end

	// Schemas, if set, keeps the definitions of tables, which are too large for a position.
	// Without it, a stream that resumes knows less of the past, and raises more gaps.
	Schemas SchemaStore
	// Saved is set for the one stream whose positions are stored, and returns the last that is. A
	// server that keeps its log for a reader may be told to drop what lies before that, and no more.
	Saved func() Position
	// Remainder asks a Holder for only that part of the range which its server still has. That the rest is missing is then no gap.
	Remainder bool
}

// A SchemaStore keeps values that never change. An id stands in the State of each
// position that needs its value, and later ids sort after earlier ones.
type SchemaStore interface {
	// Get returns nil if there is no such value.
	Get(ctx context.Context, id string) ([]byte, error)
	Put(ctx context.Context, id string, value []byte) error
}

// NextSchemaID returns an id for a SchemaStore that sorts after some others, even if another worker's clock made those.
func NextSchemaID(ids ...string) string {
	n := time.Now().UnixNano()
	for _, id := range ids {
		last, _ := strconv.ParseInt(id, 16, 64) // 0 serves for any other
		n = max(n, last+1)
	}
	return fmt.Sprintf("%016x", n)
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
	// Seen holds what the log has shown of the columns or fields of tables, when that is news.
	Seen []TableInfo
	// Recheck says that Check may have something new to say.
	Recheck bool
	// Schema is set if a watch is InJoin.
	Schema Schema

	// Committed is when the oldest of the changes was committed.
	Committed time.Time
	// AsOf is the time up to which the log has been read, if known.
	AsOf time.Time
	// CaughtUp says that the server had nothing more at AsOf.
	CaughtUp bool
	// Behind is how far the server itself lags, if it is a replica of another.
	Behind time.Duration
}

// A Problem is something for an operator to mend.
type Problem struct {
	// Warning says that streaming works, though not as well as it could.
	Warning bool
	// Note marks a warning that is only advice, and which most setups need not take.
	Note bool
	// Absent says that no table fits a name or a glob of a rule.
	Absent bool
	// Rule names the one that it is about, if it is about one.
	Rule   string
	What   string
	Remedy string
}
