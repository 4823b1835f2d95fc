package embedded

import (
	"context"
	"fmt"
	"os"

	"github.com/gofrs/flock"
)

// A lock is a queue.Election with one candidate: whoever holds it leads every job.
type lock struct {
	dir  string
	file *flock.Flock
}

func (lock) Lead(ctx context.Context, _ string, lead func(context.Context) error, _ func()) error {
	return lead(ctx)
}

// Exclude takes the lock, and holds it until the Backend is closed.
func (l lock) Exclude(context.Context, string) error {
	if err := os.MkdirAll(l.dir, 0o750); err != nil {
		return fmt.Errorf("state_dir: %w", err)
	}
	ok, err := l.file.TryLock()
	if err == nil && !ok {
		err = fmt.Errorf("a worker is running on %s; stop it first, or add a kafka section to run several", l.dir)
	}
	return err
}
