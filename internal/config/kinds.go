package config

import (
	"io"
	"log/slog"

	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/memcache"
	"github.com/invalidator/invalidator/sinks/redis"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog"
	"github.com/invalidator/invalidator/sources/mongostream"
)

// The tables below are the one place that knows every back end. Other code asks
// a Kind what it can do, and never compares the name of a type.

// A Database is what every kind of source can do.
type Database interface {
	sources.Source
	sources.BulkReader
	sources.Inspector
	sources.Retainer
	io.Closer
}

// A SourceKind is one value of a source's type.
type SourceKind struct {
	// SQL says that rows lie in tables with declared columns, and that lookups
	// are written in SQL. Otherwise they are documents in collections.
	SQL bool
	// Relayed says that changes come through another tool, so there is no database to ask.
	Relayed bool
	// Open returns the source without connecting. OnError may be nil.
	Open func(s *Source, watches sources.Watches, logger *slog.Logger, onError func(error)) (Database, error)

	check func(d *decoder, path string, s *Source)
}

// A CacheKind is one value of a cache's type.
type CacheKind struct {
	// Hashes says that a key can have fields, or members.
	Hashes bool
	// Open returns the sink without connecting.
	Open func(c *Cache) (sinks.Sink, error)

	check func(d *decoder, path string, c *Cache)
}

var sourceKinds = map[string]SourceKind{
	MySQL:   {SQL: true, Open: openMySQL, check: (*decoder).checkMySQL},
	MongoDB: {Open: openMongoDB, check: (*decoder).checkMongoDB},
	Topics:  {SQL: true, Relayed: true, Open: openTopics, check: (*decoder).checkTopics},
}

var cacheKinds = map[string]CacheKind{
	Redis:     {Hashes: true, Open: openRedis, check: (*decoder).checkRedis},
	Memcached: {Open: openMemcached},
}

// Kind returns the zero SourceKind if the type is not known.
func (s *Source) Kind() SourceKind { return sourceKinds[s.Type] }

// Kind returns the zero CacheKind if the type is not known.
func (c *Cache) Kind() CacheKind { return cacheKinds[c.Type] }

func openMySQL(s *Source, watches sources.Watches, logger *slog.Logger, onError func(error)) (Database, error) {
	return binlog.New(binlog.Options{
		Address: s.Address, User: s.User, Password: s.Password, ReadPassword: s.secret, TLS: s.TLS.Config(), Location: s.Location, Watches: watches,
		SnapshotAge: s.CascadeSnapshot, Replicas: s.WaitForReplicas, ReplicaTimeout: s.ReplicaTimeout, Logger: logger, OnError: onError,
	})
}

func openMongoDB(s *Source, watches sources.Watches, logger *slog.Logger, onError func(error)) (Database, error) {
	return mongostream.New(mongostream.Options{
		URI: s.URI, ReadURI: s.secret, TLS: s.TLS.Config(), Location: s.Location, Watches: watches,
		ReplicaTimeout: s.ReplicaTimeout, Logger: logger, OnError: onError,
	})
}

func openRedis(c *Cache) (sinks.Sink, error) {
	return redis.New(redis.Options{
		Addresses: c.Addresses, Cluster: c.Mode == "cluster", MasterName: c.MasterName, SentinelPassword: c.SentinelPassword,
		ReadPassword: c.secret, ReadSentinelPassword: c.sentinelSecret,
		DB: c.DB, User: c.User, Password: c.Password, TLS: c.TLS.Config(), JavaKeys: c.Encoding == "java", JavaFields: c.FieldEncoding == "java", Notify: c.Notify,
	})
}

func openMemcached(c *Cache) (sinks.Sink, error) {
	return memcache.New(memcache.Options{Addresses: c.Addresses, Placement: c.Placement, TLS: c.TLS.Config()})
}
