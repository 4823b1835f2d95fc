// Package system turns a configuration into its sources, caches and queue. It
// is the one place that knows every back end. Nothing connects until it is used.
package system

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/kafka"
	"github.com/invalidator/invalidator/internal/letters"
	"github.com/invalidator/invalidator/internal/logging"
	"github.com/invalidator/invalidator/internal/purge"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/memcache"
	"github.com/invalidator/invalidator/sinks/redis"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog"
	"github.com/invalidator/invalidator/sources/mongostream"
)

// A System is all that one configuration names.
type System struct {
	Config *config.Config
	Logger *slog.Logger
	// Redact hides the configuration's secrets in a text.
	Redact func(string) string

	// Sources are those that have rules. Both lists are in order of name.
	Sources []*Source
	Caches  []*Cache
	Queue   queue.Queue
	Letters *letters.Box
}

// A Database is what either kind of source can do.
type Database interface {
	sources.Source
	sources.Reader
	io.Closer
}

// A Source is a database and its settings.
type Source struct {
	Name string
	*config.Source
	// DB is nil if the System was opened without databases.
	DB Database
	// OnError receives each failure after which a stream reconnects.
	OnError func(error)
}

// A Cache is a sink and its settings.
type Cache struct {
	Name string
	*config.Cache
	Sink    sinks.Sink
	Scanner *purge.Scanner
}

// Open returns the System of cfg, which logs to log.
func Open(cfg *config.Config, log io.Writer, databases bool) (*System, error) {
	s := &System{Config: cfg, Redact: logging.Redactor(cfg.Secrets())}
	s.Logger = logging.New(log, cfg.Log.Level, cfg.Log.Format, s.Redact)
	for _, warning := range cfg.Warnings {
		s.Logger.Warn(warning)
	}
	if err := errors.Join(s.openSources(databases), s.openCaches(), s.openQueue()); err != nil {
		return nil, errors.New(s.Redact(errors.Join(err, s.Close()).Error()))
	}
	return s, nil
}

func (s *System) openSources(databases bool) error {
	for _, name := range slices.Sorted(maps.Keys(s.Config.Sources)) {
		source, logger := &Source{Name: name, Source: s.Config.Sources[name]}, s.Logger.With("source", name)
		if source.Map == nil {
			continue
		}
		source.OnError = func(err error) { logger.Warn("waiting for the database", "error", err) }
		if databases {
			db, err := OpenDatabase(source.Source, source.Map.Watches(), logger, func(err error) { source.OnError(err) })
			if err != nil {
				return fmt.Errorf("source %q: %w", name, err)
			}
			source.DB = db
		}
		s.Sources = append(s.Sources, source)
	}
	return nil
}

// OpenDatabase opens one source for some watches.
func OpenDatabase(c *config.Source, watches sources.Watches, logger *slog.Logger, onError func(error)) (Database, error) {
	if c.Type == config.MongoDB {
		return mongostream.New(mongostream.Options{
			URI: c.URI, TLS: c.TLS.Config(), Location: c.Location, Watches: watches,
			ReplicaTimeout: c.ReplicaTimeout, Logger: logger, OnError: onError,
		})
	}
	return binlog.New(binlog.Options{
		Address: c.Address, User: c.User, Password: c.Password, TLS: c.TLS.Config(), Location: c.Location, Watches: watches,
		Replicas: c.WaitForReplicas, ReplicaTimeout: c.ReplicaTimeout, Logger: logger, OnError: onError,
	})
}

func (s *System) openCaches() error {
	for _, name := range slices.Sorted(maps.Keys(s.Config.Caches)) {
		c := s.Config.Caches[name]
		sink, err := openSink(c)
		if err != nil {
			return fmt.Errorf("cache %q: %w", name, err)
		}
		s.Caches = append(s.Caches, &Cache{Name: name, Cache: c, Sink: sink, Scanner: purge.NewScanner(sink, c.ScanRate)})
	}
	return nil
}

func openSink(c *config.Cache) (sinks.Sink, error) {
	if c.Type == config.Memcached {
		return memcache.New(memcache.Options{Addresses: c.Addresses, Placement: c.Placement, TLS: c.TLS.Config()})
	}
	return redis.New(redis.Options{
		Addresses: c.Addresses, Cluster: c.Mode == "cluster", MasterName: c.MasterName, SentinelPassword: c.SentinelPassword,
		DB: c.DB, User: c.User, Password: c.Password, TLS: c.TLS.Config(), JavaKeys: c.Encoding == "java", Notify: c.Notify,
	})
}

func (s *System) openQueue() error {
	caches := slices.Sorted(maps.Keys(s.Config.Caches))
	s.Queue = queue.NewEmbedded(s.Config.StateDir, caches)
	if k := s.Config.Kafka; k != nil {
		opts := kafka.Options{
			Name: s.Config.Name, Brokers: k.Brokers, Partitions: k.Partitions, Caches: caches,
			TLS: k.TLS.Config(), Grace: s.Config.ShutdownTimeout, Logger: s.Logger,
		}
		if k.SASL != nil {
			opts.Mechanism, opts.User, opts.Password = k.SASL.Mechanism, k.SASL.User, k.SASL.Password
		}
		q, err := kafka.New(opts)
		if err != nil {
			return err
		}
		s.Queue = q
	}
	s.Letters = letters.NewBox(s.Queue.Letters())
	return nil
}

// Source returns the source of that name, or nil.
func (s *System) Source(name string) *Source {
	if i := slices.IndexFunc(s.Sources, func(x *Source) bool { return x.Name == name }); i >= 0 {
		return s.Sources[i]
	}
	return nil
}

// Cache returns the cache of that name, or nil.
func (s *System) Cache(name string) *Cache {
	if i := slices.IndexFunc(s.Caches, func(x *Cache) bool { return x.Name == name }); i >= 0 {
		return s.Caches[i]
	}
	return nil
}

// Close releases every connection.
func (s *System) Close() error {
	err := s.Queue.Close()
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
