package sinks

import "context"

// A Follower is a Sink that can read what names other keys.
type Follower interface {
	// Follow takes one step along each lead, within a few seconds. Its error
	// and its failures are as those of Delete.
	Follow(ctx context.Context, leads []Lead) ([]Failure, error)
}

// A Lead is a string, a set, a sorted set or a hash that is being read.
type Lead struct {
	Key string
	// Page is about how many members to read in one step, or 0 for a string.
	Page int
	// Hash says that it is one. Texts then has each field, and its value after it.
	Hash bool

	// Texts are what the last step found: some members, or each node's copy of the string.
	Texts []string
	// Cursor is empty before the first step and after the last.
	Cursor string
}

// An Announcer is a Sink that can tell the caches inside processes of keys that it may never have held.
type Announcer interface {
	// Announce publishes globs whose keys have been deleted, if the sink has a channel for that.
	Announce(ctx context.Context, globs []string) error
}
