package system

import (
	"log/slog"
	"maps"
	"slices"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/queue/embedded"
	"github.com/invalidator/invalidator/internal/queue/kafka"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/http"
	"github.com/invalidator/invalidator/sinks/memcache"
	"github.com/invalidator/invalidator/sinks/redis"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog"
	"github.com/invalidator/invalidator/sources/mongostream"
	"github.com/invalidator/invalidator/sources/postgres"
	"github.com/invalidator/invalidator/sources/topic"
)

// The tables below are the one place that opens every back end. None connects until it is used.

type sourceOpener func(*config.Source, sources.Options) (sources.Source, error)

var (
	sourceOpeners = map[string]sourceOpener{
		config.MySQL:    openMySQL,
		config.Postgres: openPostgres,
		config.MongoDB:  openMongoDB,
		config.Topics:   openTopics,
	}
	sinkOpeners = map[string]func(*config.Cache) (sinks.Sink, error){
		config.Redis:     openRedis,
		config.Memcached: openMemcached,
		config.Web:       openHTTP,
	}
)

// OpenSource returns the source of some settings. OnError, which may be nil, receives
// each failure after which a stream reconnects.
func OpenSource(s *config.Source, watches sources.Watches, logger *slog.Logger, onError func(error)) (sources.Source, error) {
	return sourceOpeners[s.Type](s, sources.Options{Watches: watches, Location: s.Location, Logger: logger, OnError: onError})
}

// OpenSink returns the sink of some settings.
func OpenSink(c *config.Cache) (sinks.Sink, error) { return sinkOpeners[c.Type](c) }

func openMySQL(s *config.Source, common sources.Options) (sources.Source, error) {
	return binlog.New(binlog.Options{
		Options:        common,
		Address:        s.Address,
		User:           s.User,
		Password:       s.Secret(),
		TLS:            s.TLS.Config(),
		SnapshotAge:    s.CascadeSnapshot,
		Replicas:       s.WaitForReplicas,
		ReplicaTimeout: s.ReplicaTimeout,
	})
}

func openPostgres(s *config.Source, common sources.Options) (sources.Source, error) {
	return postgres.New(postgres.Options{
		Options:        common,
		URI:            s.Secret(),
		TLS:            s.TLS.Config(),
		Publication:    s.Publication,
		Slot:           s.Slot,
		MaxHeld:        int64(s.MaxHeld),
		Replicas:       s.WaitForReplicas,
		ReplicaTimeout: s.ReplicaTimeout,
	})
}

func openMongoDB(s *config.Source, common sources.Options) (sources.Source, error) {
	return mongostream.New(mongostream.Options{
		Options:             common,
		URI:                 s.Secret(),
		TLS:                 s.TLS.Config(),
		WaitsForSecondaries: s.WaitForSecondaries,
		ReplicaTimeout:      s.ReplicaTimeout,
	})
}

func openTopics(s *config.Source, common sources.Options) (sources.Source, error) {
	return topic.New(topic.Options{Options: common, Cluster: cluster(s.Cluster()), Format: s.Format, Topics: s.Topics, Columns: s.Columns})
}

func openRedis(c *config.Cache) (sinks.Sink, error) { //nolint:unparam // as the table wants it
	password, ofSentinels := c.Secrets()
	return redis.New(redis.Options{
		Addresses:        c.Addresses,
		Cluster:          c.Mode == "cluster",
		MasterName:       c.MasterName,
		DB:               c.DB,
		User:             c.User,
		Password:         password,
		SentinelPassword: ofSentinels,
		TLS:              c.TLS.Config(),
		JavaKeys:         c.Encoding == "java",
		JavaFields:       c.FieldEncoding == "java",
		Notify:           c.Notify,
	}), nil
}

func openMemcached(c *config.Cache) (sinks.Sink, error) {
	return memcache.New(memcache.Options{Addresses: c.Addresses, Placement: c.Placement, TLS: c.TLS.Config()})
}

func openHTTP(c *config.Cache) (sinks.Sink, error) { //nolint:unparam // as the table wants it
	opts := http.Options{
		Addresses: c.Addresses,
		Method:    c.Method,
		Headers:   c.Headers,
		KeyHeader: c.KeyHeader,
		Rate:      c.Rate,
		TLS:       c.TLS.Config(),
	}
	if c.Purge != nil {
		opts.Purge = http.Request(*c.Purge)
	}
	return http.New(opts), nil
}

func openBackend(cfg *config.Config, logger *slog.Logger) (queue.Backend, error) {
	caches := slices.Sorted(maps.Keys(cfg.Caches))
	k := cfg.Kafka
	if k == nil {
		return embedded.New(cfg.StateDir, caches, int64(cfg.QueueLimit)), nil
	}
	return kafka.New(kafka.Options{
		Name:       cfg.Name,
		Cluster:    cluster(k),
		Partitions: k.Partitions,
		Caches:     caches,
		Logger:     logger,
	})
}

func cluster(k *config.Kafka) broker.Options {
	opts := broker.Options{Brokers: k.Brokers, TLS: k.TLS.Config()}
	if k.SASL != nil {
		opts.Mechanism = k.SASL.Mechanism
		opts.User = k.SASL.User
		opts.Password = k.SASL.Secret()
		opts.Extensions = k.SASL.Extensions
	}
	return opts
}
