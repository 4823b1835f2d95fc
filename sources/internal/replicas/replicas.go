// Package replicas waits for read replicas, telling one that lags from one
// that is gone.
package replicas

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
)

// A State is what one replica said when asked about a position.
type State struct {
	Name    string
	Applied bool
	// Err is set if it could not be asked, or does not replicate.
	Err error
}

// A Waiter remembers since when each replica has been away.
type Waiter struct {
	timeout time.Duration
	logger  *slog.Logger

	mu        sync.Mutex
	awaySince map[string]time.Time
}

// NewWaiter returns one that gives up on a replica which has been away for longer than timeout.
func NewWaiter(timeout time.Duration, logger *slog.Logger) *Waiter {
	return &Waiter{timeout: timeout, logger: logger, awaySince: map[string]time.Time{}}
}

// Await calls ask until every replica has applied or is given up on, and
// returns the names of the latter.
func (w *Waiter) Await(ctx context.Context, ask func() []State) (away []string, err error) {
	err = wait.Until(ctx, 20*time.Millisecond, func() (bool, error) {
		done := true
		away = nil
		for _, s := range ask() {
			if w.givenUp(s) {
				away = append(away, s.Name)
			} else if !s.Applied {
				done = false
			}
		}
		return done, ctx.Err()
	})
	return away, err
}

func (w *Waiter) givenUp(s State) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if s.Err == nil {
		delete(w.awaySince, s.Name)
		return false
	}
	w.logger.Warn("replica is away", "node", s.Name, "error", s.Err)
	since, known := w.awaySince[s.Name]
	if !known {
		since = time.Now()
		w.awaySince[s.Name] = since
	}
	return time.Since(since) > w.timeout
}
