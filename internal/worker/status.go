package worker

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
)

func (w *Worker) firstStatus(version string) status.Status {
	s := status.Status{
		Name:         w.Config.Name,
		Version:      version,
		Queue:        "embedded",
		Role:         string(w.role),
		Worker:       newID(),
		ConfigDigest: w.Config.Digest(),
	}
	if w.Config.Kafka != nil {
		s.Queue = "kafka"
	}
	for _, source := range w.captured() {
		s.Sources = append(s.Sources, status.Source{Name: source.Name, Type: source.Settings.Type, State: status.Starting})
	}
	for _, c := range w.applied() {
		unlisted := c.Kind().Unlisted
		s.Caches = append(s.Caches, status.Cache{Name: c.Name, Type: c.Type, Nodes: []status.Node{}, Unlisted: unlisted, Unprobed: !unlisted})
	}
	for _, r := range w.Config.Rules {
		s.Rules = append(s.Rules, status.NewRule(r.Name, r.Cache))
	}
	return s
}

// watchStores keeps up with what any worker or command stores.
func (w *Worker) watchStores(ctx context.Context) error {
	for {
		w.readStores(ctx)
		if err := w.watcher.Rest(ctx); err != nil {
			return err
		}
	}
}

// watchBacklog runs in every role, so that a cache's backlog shows also while nobody applies it.
func (w *Worker) watchBacklog(ctx context.Context, cache *apply.Cache) error {
	return wait.Every(ctx, 3*time.Second, func() {
		if b, err := w.Queue.Backlog(ctx, cache.Name); err == nil { // publishing and applying report outages
			w.Board.Backlog(cache.Name, b.Records, max(b.Stalled-cache.LongestDelay(), 0))
		}
	})
}

// letters are those that were open a moment ago. To describe thousands is dear, so that is done only if something has changed.
type letters struct {
	open      []*deadletter.Letter
	described []status.Letter
	// basis is the stored state on which their descriptions depend.
	basis [][]byte
}

// readStores shows the stored state and the open dead letters on the board.
func (w *Worker) readStores(ctx context.Context) {
	w.Board.Blocked(w.Queue.Blocked())
	now := &letters{}
	stored, err := w.watcher.Read(ctx)
	if err == nil {
		now.open, err = w.DeadLetters.List(ctx)
	}
	if err != nil {
		w.Board.Stored(nil, nil, err)
		return
	}
	for _, prefix := range []string{state.ColumnsKey, state.HealingKey, state.TriedKey} {
		for _, name := range stored.Names(prefix) {
			now.basis = append(now.basis, stored[prefix+name])
		}
	}
	last := w.letters.Load()
	same := func(a, b *deadletter.Letter) bool { return slices.Equal(a.Revisions, b.Revisions) }
	now.described = last.described
	if !slices.EqualFunc(now.open, last.open, same) || !slices.EqualFunc(now.basis, last.basis, bytes.Equal) {
		now.described = w.repairer.Describe(ctx, stored, now.open)
	}
	w.letters.Store(now)
	w.Board.Stored(stored, now.described, nil)
}

// monitor is the deadletter.Monitor of a worker.
type monitor struct {
	*status.Board
	watcher *state.Watcher
}

func (m monitor) Unstored(err error) {
	m.Board.Unstored(err)
	if err == nil {
		m.watcher.Hurry()
	}
}

// NotReady says why the worker is not ready, or nothing if it is. It is not before the
// others can know, so that none of them takes a rolling update for an outage.
func (w *Worker) NotReady() []string {
	s, _ := w.Board.Own()
	if reasons := s.NotReady(); len(reasons) > 0 || w.announced.Load() {
		return reasons
	}
	return []string{"the other workers have not been told yet"}
}

// Stuck returns an error if a restart might help. An outage of a server is no
// such case: every call to one ends by itself.
func (w *Worker) Stuck() error {
	for _, a := range w.appliers {
		if a.Stuck() {
			return errors.New("a call to cache " + a.Name + " does not return")
		}
	}
	w.Board.Own() // never returns if the worker has deadlocked on it
	return nil
}
