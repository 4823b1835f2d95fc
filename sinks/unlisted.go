package sinks

import (
	"context"
	"errors"
)

// ErrUnlisted is what a cache answers that cannot tell what it holds.
var ErrUnlisted = errors.New("the cache cannot tell which keys it holds")

// Everything is the one pattern that an Unlisted cache takes. It is how such a cache is purged.
const Everything = "*"

// A Dialer is an Unlisted sink that can at least tell whether its nodes take connections.
type Dialer interface {
	// Dial fails unless all of them do. It sends nothing.
	Dial(ctx context.Context) error
}

// Unlisted completes a Sink that can only delete: its keys cannot be listed or read, and its nodes cannot be probed or marked.
type Unlisted struct{}

// Scan implements Sink.
func (Unlisted) Scan(context.Context, Listing, func([]Entry) error) error { return ErrUnlisted }

// Read implements Sink.
func (Unlisted) Read(context.Context, []string) ([]Item, error) { return nil, ErrUnlisted }

// Probe implements Sink.
func (Unlisted) Probe(context.Context, []string) Health { return Health{} }

// Mark implements Sink.
func (Unlisted) Mark(context.Context, map[string]string) []string { return nil }
