package wait

import (
	"context"
	"sync"
)

// Shared lets overlapping callers share the runs of some work, of which there is one at a time. The zero value is ready to use.
type Shared struct {
	mu sync.Mutex
	// next has not begun, and last is the latest, begun or not.
	next, last *run
}

type run struct {
	callers int
	cancel  context.CancelFunc
	done    chan struct{}
	err     error
}

// Do returns the result of a run that begins after the call. Every caller must give the same work.
// A run is cancelled once all of its callers have left.
func (s *Shared) Do(ctx context.Context, work func(context.Context) error) error {
	r := s.join(ctx, work)
	defer s.leave(r)
	if err := Closed(ctx, r.done); err != nil {
		return err
	}
	return r.err
}

func (s *Shared) join(ctx context.Context, work func(context.Context) error) *run {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		running, cancel := context.WithCancel(context.WithoutCancel(ctx))
		s.next = &run{cancel: cancel, done: make(chan struct{})}
		go s.perform(running, s.next, s.last, work)
		s.last = s.next
	}
	s.next.callers++
	return s.next
}

func (s *Shared) perform(ctx context.Context, r, previous *run, work func(context.Context) error) {
	defer close(r.done)
	if previous != nil {
		<-previous.done
	}
	s.mu.Lock()
	s.admitNoMore(r)
	s.mu.Unlock()
	r.err = Turn(ctx)
	if r.err == nil {
		r.err = work(ctx)
	}
}

func (s *Shared) leave(r *run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.callers--
	if r.callers == 0 {
		s.admitNoMore(r)
		r.cancel()
	}
}

// admitNoMore needs the lock.
func (s *Shared) admitNoMore(r *run) {
	if s.next == r {
		s.next = nil
	}
}
