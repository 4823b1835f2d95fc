// Package embedded is the queue.Backend of a single worker: a queue in memory,
// stores in a directory, and a lock on that directory in place of elections.
package embedded

import (
	"context"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/sources"
)

// A Backend is a queue.Backend.
type Backend struct {
	dir   string
	queue Queue
	lock  lock
}

// New returns a Backend for the caches, with its state in dir.
func New(dir string, caches []string) *Backend {
	return &Backend{dir: dir, queue: NewQueue(caches), lock: lock{dir, flock.New(filepath.Join(dir, "lock"))}}
}

// Queue implements queue.Backend.
func (b *Backend) Queue() queue.Queue { return b.queue }

// Checkpoints implements queue.Backend.
func (b *Backend) Checkpoints() queue.Store { return files(filepath.Join(b.dir, "checkpoints")) }

// DeadLetters implements queue.Backend.
func (b *Backend) DeadLetters() queue.Store { return files(filepath.Join(b.dir, "dead-letters")) }

// Election implements queue.Backend.
func (b *Backend) Election() queue.Election { return b.lock }

// Open implements queue.Backend.
func (b *Backend) Open(ctx context.Context) (bool, error) { return false, b.lock.Exclude(ctx, "") }

// Check implements queue.Backend.
func (b *Backend) Check(ctx context.Context) ([]sources.Problem, error) {
	_, err := b.Checkpoints().Load(ctx)
	return nil, err
}

// Close implements queue.Backend.
func (b *Backend) Close() error { return b.lock.file.Close() }
