// Package embedded is the queue.Backend of a single worker: a log and two
// stores in a directory, and a lock on that directory in place of elections.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/gofrs/flock"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/sources"
)

// A Backend is a queue.Backend.
type Backend struct {
	dir                      string
	log                      *Log
	lock                     lock
	checkpoints, deadLetters *files
}

// New returns a Backend for the caches, with its state in dir and a log of about so many bytes at most.
func New(dir string, caches []string, limit int64) *Backend {
	return &Backend{
		dir:         dir,
		log:         NewLog(filepath.Join(dir, "log"), caches, limit),
		lock:        lock{dir, flock.New(filepath.Join(dir, "lock"))},
		checkpoints: newFiles(filepath.Join(dir, "checkpoints")),
		deadLetters: newFiles(filepath.Join(dir, "dead-letters")),
	}
}

// Queue implements queue.Backend.
func (b *Backend) Queue() queue.Queue { return b.log }

// Log is the same, as what it is.
func (b *Backend) Log() *Log { return b.log }

// Checkpoints implements queue.Backend.
func (b *Backend) Checkpoints() state.Store { return b.checkpoints }

// DeadLetters implements queue.Backend.
func (b *Backend) DeadLetters() state.Store { return b.deadLetters }

// BesideLog implements queue.Backend.
func (b *Backend) BesideLog() state.Store { return b.log.cursors.files }

// Election implements queue.Backend.
func (b *Backend) Election() queue.Election { return b.lock }

// Open implements queue.Backend.
func (b *Backend) Open(ctx context.Context, start queue.Start) error {
	if err := b.lock.Exclude(ctx, ""); err != nil {
		return err
	}
	return b.log.Open(ctx, start)
}

// Check implements queue.Backend.
func (b *Backend) Check(ctx context.Context) ([]sources.Problem, error) {
	_, err := b.Checkpoints().Load(ctx)
	if err != nil {
		return nil, err
	}
	return b.checkWritable(), nil
}

// checkWritable asks of the stores' directories or, where there is none yet, of
// the nearest above.
func (b *Backend) checkWritable() []sources.Problem {
	const writable = 2 // W_OK
	for _, store := range []*files{b.checkpoints, b.deadLetters, b.log.cursors.files} {
		dir := store.dir
		err := syscall.Access(dir, writable)
		for errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir) {
			dir = filepath.Dir(dir)
			err = syscall.Access(dir, writable)
		}
		if err != nil {
			return []sources.Problem{{
				What:   fmt.Sprintf("%s cannot be written: %v", dir, err),
				Remedy: "give the worker's user a state_dir that it may write",
			}}
		}
	}
	return nil
}

// Close implements queue.Backend.
func (b *Backend) Close() error {
	b.log.Close()
	return b.lock.file.Close()
}
