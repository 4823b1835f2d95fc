package worker

import (
	"context"
	"errors"
	"time"

	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
)

func (w *Worker) firstStatus(version string) status.Status {
	s := status.Status{Name: w.Config.Name, Version: version, Queue: "embedded", Role: string(w.role), ConfigDigest: w.Config.Digest()}
	if w.Config.Kafka != nil {
		s.Queue = "kafka"
	}
	for _, source := range w.captured() {
		s.Sources = append(s.Sources, status.Source{Name: source.Name, Type: source.Type, State: status.Starting})
	}
	for _, c := range w.applied() {
		s.Caches = append(s.Caches, status.Cache{Name: c.Name, Type: c.Type, Nodes: []status.Node{}})
	}
	for _, r := range w.Config.Rules {
		s.Rules = append(s.Rules, status.NewRule(r.Name, r.Cache))
	}
	return s
}

// watchStores keeps up with what any replica or command stores.
func (w *Worker) watchStores(ctx context.Context) error {
	return wait.Every(ctx, time.Second, func() {
		open, err := w.DeadLetters.List(ctx)
		if err == nil {
			w.open.Store(&open)
		}
		w.Board.DeadLetters(w.resolver.Describe(ctx, open), err)
	})
}

// Stuck returns an error if a restart might help. An outage of a server is no
// such case: every call to one ends by itself.
func (w *Worker) Stuck() error {
	for _, a := range w.appliers {
		if a.Stuck() {
			return errors.New("a call to cache " + a.Name + " does not return")
		}
	}
	w.Board.Snapshot() // never returns if the worker has deadlocked on it
	return nil
}
