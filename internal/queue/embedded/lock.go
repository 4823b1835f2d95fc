package embedded

import (
	"context"
	"fmt"
	"os"

	"github.com/gofrs/flock"

	"github.com/invalidator/invalidator/internal/queue"
)

// A lock is a queue.Election with one candidate: whoever holds it leads every job.
type lock struct {
	dir  string
	file *flock.Flock
}

func (lock) Stand(ctx context.Context, _ string, c queue.Candidate) error {
	return c.Lead(ctx)
}

// Exclude takes the lock, and holds it until the Backend is closed.
func (l lock) Exclude(context.Context, string) error {
	if err := os.MkdirAll(l.dir, 0o750); err != nil {
		return fmt.Errorf("state_dir: %w", err)
	}
	ok, err := l.file.TryLock()
	if err == nil && !ok {
		err = fmt.Errorf("%w on %s; stop it first, or add a kafka section to run several", queue.ErrRunning, l.dir)
	}
	return err
}
