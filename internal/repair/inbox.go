package repair

import (
	"sync"

	"github.com/invalidator/invalidator/internal/wait"
)

// An inbox holds the work that waits for one stage.
type inbox[T any] struct {
	wake    wait.Signal
	mu      sync.Mutex
	waiting []T
}

func newInbox[T any]() *inbox[T] { return &inbox[T]{wake: wait.NewSignal()} }

func (b *inbox[T]) put(work ...T) {
	if len(work) == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = append(b.waiting, work...)
	b.wake.Ring()
}

func (b *inbox[T]) take() []T {
	b.mu.Lock()
	defer b.mu.Unlock()
	work := b.waiting
	b.waiting = nil
	return work
}
