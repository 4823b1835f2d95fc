package worker

import (
	"context"
	"errors"
	"time"

	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
)

func (w *Worker) firstStatus(version string) status.Status {
	s := status.Status{Name: w.Config.Name, Version: version, Queue: "embedded", Role: string(w.role), Worker: newID(), ConfigDigest: w.Config.Digest()}
	if w.Config.Kafka != nil {
		s.Queue = "kafka"
	}
	for _, source := range w.captured() {
		s.Sources = append(s.Sources, status.Source{Name: source.Name, Type: source.Settings.Type, State: status.Starting})
	}
	for _, c := range w.applied() {
		s.Caches = append(s.Caches, status.Cache{Name: c.Name, Type: c.Type, Nodes: []status.Node{}})
	}
	for _, r := range w.Config.Rules {
		s.Rules = append(s.Rules, status.NewRule(r.Name, r.Cache))
	}
	return s
}

// watchStores keeps up with what any worker or command stores.
func (w *Worker) watchStores(ctx context.Context) error {
	return wait.Every(ctx, time.Second, func() { w.readStores(ctx) })
}

func (w *Worker) readStores(ctx context.Context) {
	w.Board.Blocked(w.Queue.Blocked())
	state, err := w.Checkpoints.Load(ctx)
	var open []*deadletter.Letter
	if err == nil {
		open, err = w.DeadLetters.List(ctx)
	}
	if err == nil {
		w.open.Store(&open)
	}
	w.Board.Stored(state, w.resolver.Describe(ctx, open), err)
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
