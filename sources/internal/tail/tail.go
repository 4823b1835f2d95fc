// Package tail has what the streams of all sources do alike: they read a range, reconnect, and gather changes.
package tail

import (
	"context"
	"errors"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

var (
	// ErrEnd says that a bounded range has been read.
	ErrEnd = errors.New("end of range")
	// ErrAgain ends a connection that has not failed, and asks for the next at once.
	ErrAgain = errors.New("reconnect")
)

// Reconnect calls connect until that returns ErrEnd or a wait.Final error, or ctx ends.
// Every failure goes to report, and is followed by a pause.
func Reconnect(ctx context.Context, report func(error), connect func() error) error {
	return wait.Retry(ctx, report, func() error {
		err := connect()
		for errors.Is(err, ErrAgain) {
			err = connect()
		}
		if errors.Is(err, ErrEnd) {
			return nil
		}
		return err
	})
}

// Final returns an emit whose failures end Reconnect, since no new connection would mend them.
func Final(emit func(sources.Batch) error) func(sources.Batch) error {
	return func(b sources.Batch) error { return wait.Final(emit(b)) }
}

// Bounds returns the two ends of a range as a source's own positions. An end that is not set is the zero P.
func Bounds[P any](r sources.Range, decode func(sources.Position) (P, error)) (from, until P, err error) {
	if !r.From.IsZero() {
		from, err = decode(r.From)
	}
	if err == nil && !r.Until.IsZero() {
		until, err = decode(r.Until)
	}
	return from, until, err
}
