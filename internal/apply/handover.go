package apply

import (
	"context"
	"errors"
	"sync"

	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
)

// A handover takes the large sets that one engine gives up to another. Their jobs keep their
// room in the first until then, which bounds what waits here.
type handover struct {
	bury func([]retry.Dead, func())
	wake chan struct{}

	mu      sync.Mutex
	waiting []retry.Job
}

// take is the first engine's Bury.
func (h *handover) take(given []retry.Dead, stored func()) {
	var large []sinks.Delete
	var dead []retry.Dead
	for _, d := range given {
		if errors.Is(d.Err, scan.ErrLarge) {
			large = append(large, d.Delete)
		} else {
			dead = append(dead, d)
		}
	}
	if len(dead) > 0 && len(large) > 0 {
		stored = afterAll(2, stored)
	}
	if len(dead) > 0 {
		h.bury(dead, stored)
	}
	if len(large) == 0 {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.waiting = append(h.waiting, retry.Job{Deletes: large, Done: stored})
	select {
	case h.wake <- struct{}{}:
	default:
	}
}

func (h *handover) run(ctx context.Context, submit submitFunc) error {
	for {
		select {
		case <-h.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
		h.mu.Lock()
		jobs := h.waiting
		h.waiting = nil
		h.mu.Unlock()
		for _, job := range jobs {
			if err := submit(ctx, job); err != nil {
				return err
			}
		}
	}
}
