// Package system wires a configuration up to its sources, caches and queue, and
// does nothing else. Nothing connects until it is used.
package system

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/barrier"
	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/repair"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/state/inherit"
	"github.com/invalidator/invalidator/internal/status/logging"
	"github.com/invalidator/invalidator/sources"
)

// A System is all that one configuration names.
type System struct {
	Config *config.Config
	Logger *slog.Logger

	// Sources are those that have rules. Both lists are in order of name, except that a cache comes after the one that it follows.
	Sources []*capture.Source
	Caches  []*apply.Cache

	Backend queue.Backend
	// These are the Backend's.
	Queue       queue.Queue
	Checkpoints state.Store
	DeadLetters *deadletter.Store
}

// New returns a System on a backend, with no source or cache yet.
func New(cfg *config.Config, logger *slog.Logger, backend queue.Backend) *System {
	s := &System{
		Config:      cfg,
		Logger:      logger,
		Backend:     backend,
		Queue:       backend.Queue(),
		Checkpoints: backend.Checkpoints(),
		DeadLetters: deadletter.NewStore(backend.DeadLetters()),
	}
	s.DeadLetters.Rename = func(ctx context.Context, open []*deadletter.Letter) error {
		return inherit.Rename(ctx, s.Checkpoints, cfg, open)
	}
	return s
}

// Open returns the System of cfg, which logs to log.
func Open(cfg *config.Config, log io.Writer, databases bool) (*System, error) {
	logger := logging.New(log, cfg.Log.Level, cfg.Log.Format, cfg.Redact)
	for _, warning := range cfg.Warnings {
		logger.Warn(warning)
	}
	backend, err := openBackend(cfg, logger)
	if err != nil {
		return nil, err
	}
	s := New(cfg, logger, backend)
	if err := errors.Join(s.openSources(databases), s.openCaches()); err != nil {
		return nil, errors.New(cfg.Redact(errors.Join(err, s.Close()).Error()))
	}
	return s, nil
}

// openSources adds each source that has rules. Without databases, they get no DB.
func (s *System) openSources(databases bool) error {
	for _, name := range slices.Sorted(maps.Keys(s.Config.Sources)) {
		source := &capture.Source{Name: name, Settings: s.Config.Sources[name]}
		if source.Settings.Map == nil {
			continue
		}
		logger := s.Logger.With("source", name)
		source.OnError = func(err error) { logger.Warn("waiting for the database", "error", err) }
		if databases {
			db, err := OpenSource(source.Settings, source.Settings.Map.Watches(), logger, func(err error) { source.OnError(err) })
			if err != nil {
				return fmt.Errorf("source %q: %w", name, err)
			}
			source.DB = db
		}
		s.Sources = append(s.Sources, source)
	}
	return nil
}

func (s *System) openCaches() error {
	for _, name := range s.Config.CachesInOrder() {
		c := s.Config.Caches[name]
		sink, err := OpenSink(c)
		if err != nil {
			return fmt.Errorf("cache %q: %w", name, err)
		}
		s.Caches = append(s.Caches, apply.NewCache(name, c, sink, s.Logger))
	}
	return nil
}

// Repairer returns the repairer of the System's dead letters.
func (s *System) Repairer() *repair.Repairer {
	r := &repair.Repairer{
		Config:      s.Config,
		Logger:      s.Logger,
		DeadLetters: s.DeadLetters,
		Checkpoints: s.Checkpoints,
		Caches:      map[string]*apply.Cache{},
		Databases:   s.databases(),
	}
	for _, c := range s.Caches {
		r.Caches[c.Name] = c
	}
	return r
}

// Barrier returns one that has some parts finished.
func (s *System) Barrier(parts barrier.Finisher) *barrier.Barrier {
	return &barrier.Barrier{Config: s.Config, Queue: s.Queue, Checkpoints: s.Checkpoints, DeadLetters: s.DeadLetters, Parts: parts}
}

// StoredBarrier returns one that asks no worker.
func (s *System) StoredBarrier() *barrier.Barrier {
	return s.Barrier(barrier.Stored{Queue: s.Queue, Checkpoints: s.Checkpoints, Databases: s.databases()})
}

func (s *System) databases() map[string]sources.Source {
	all := map[string]sources.Source{}
	for _, source := range s.Sources {
		all[source.Name] = source.DB
	}
	return all
}

// Source returns the source of that name, or nil.
func (s *System) Source(name string) *capture.Source {
	if i := slices.IndexFunc(s.Sources, func(x *capture.Source) bool { return x.Name == name }); i >= 0 {
		return s.Sources[i]
	}
	return nil
}

// Cache returns the cache of that name, or nil.
func (s *System) Cache(name string) *apply.Cache {
	if i := slices.IndexFunc(s.Caches, func(x *apply.Cache) bool { return x.Name == name }); i >= 0 {
		return s.Caches[i]
	}
	return nil
}

// Close releases every connection.
func (s *System) Close() error {
	err := s.Backend.Close()
	for _, source := range s.Sources {
		if source.DB != nil {
			err = errors.Join(err, source.DB.Close())
		}
	}
	for _, c := range s.Caches {
		err = errors.Join(err, c.Sink.Close())
	}
	return err
}
