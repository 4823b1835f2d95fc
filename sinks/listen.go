package sinks

import (
	"context"
	"errors"
)

// A Listener is a Sink whose servers may tell of the keys that are written.
type Listener interface {
	// Listen calls written, from several goroutines, with keys that may have been stored since it returned. It tells at least of all
	// that fit one of some globs. An ErrRefused says that there is no use in trying again soon.
	Listen(ctx context.Context, globs []string, written func(keys []string)) (Feed, error)
}

// ErrRefused marks a server that cannot or may not tell of writes.
var ErrRefused = errors.New("the server does not tell the worker of writes")

// A Feed is what Listen has started. After any error it may have missed keys. Its methods may be called concurrently.
type Feed interface {
	// Sync returns once it has told of all that was written before the call.
	Sync(ctx context.Context) error
	// Verify fails if keys may have come in another way than by a write, or to another server.
	Verify(ctx context.Context) error
	// Absent returns those of some keys that do not exist.
	Absent(ctx context.Context, keys []string) ([]string, error)
	Close()
}
