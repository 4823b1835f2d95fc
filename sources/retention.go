package sources

import (
	"context"
	"time"
)

// A Retainer is a Source that can tell how much of its log it still has.
type Retainer interface {
	// Retention measures the log behind p, up to which it had been read at the time asOf.
	Retention(ctx context.Context, p Position, asOf time.Time) (Retention, error)
}

// Retention is how far a position is from being lost.
type Retention struct {
	// Behind is the span of the log that is older than the position.
	Behind time.Duration
	// Trimmed says that the server has dropped some of its log.
	Trimmed bool
	// Lost, if set, is why a stream from the position would begin with a gap.
	Lost string
}
