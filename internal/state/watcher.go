package state

import (
	"context"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
)

// A Watcher reads a Store for all who poll it, so that their number adds no reads. Its methods may be called concurrently.
type Watcher struct {
	store Store
	hurry wait.Signal

	mu sync.Mutex
	// next has not begun.
	next *reading
}

type reading struct {
	done   chan struct{}
	stored Snapshot
	err    error
}

func newReading() *reading { return &reading{done: make(chan struct{})} }

// NewWatcher returns a Watcher. Its owner calls Read and Rest in turn.
func NewWatcher(store Store) *Watcher {
	return &Watcher{store: store, hurry: wait.NewSignal(), next: newReading()}
}

// Read loads the store, and shares the result with those who wait in Next.
func (w *Watcher) Read(ctx context.Context) (Snapshot, error) {
	w.mu.Lock()
	r := w.next
	w.next = newReading()
	w.mu.Unlock()
	r.stored, r.err = w.store.Load(ctx)
	close(r.done)
	return r.stored, r.err
}

// Rest waits until the next Read is due.
func (w *Watcher) Rest(ctx context.Context) error {
	const interval = 750 * time.Millisecond
	return w.hurry.Wait(ctx, time.Now().Add(interval))
}

// Hurry makes the next Read due at once.
func (w *Watcher) Hurry() { w.hurry.Ring() }

// Next returns the result of a Read that begins after the call, and so has all that was written before. It must not be changed.
func (w *Watcher) Next(ctx context.Context) (Snapshot, error) { return w.upcoming().await(ctx) }

// Soon is Next and Hurry.
func (w *Watcher) Soon(ctx context.Context) (Snapshot, error) {
	r := w.upcoming()
	w.Hurry()
	return r.await(ctx)
}

func (w *Watcher) upcoming() *reading {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.next
}

func (r *reading) await(ctx context.Context) (Snapshot, error) {
	if err := wait.Closed(ctx, r.done); err != nil {
		return nil, err
	}
	return r.stored, r.err
}
