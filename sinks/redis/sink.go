// Package redis deletes keys from Redis or Valkey: standalone, Cluster or
// Sentinel. It knows nothing of rows, queues or retries.
package redis

import (
	"context"
	"crypto/tls"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/invalidator/invalidator/sinks"
)

// timeout bounds each exchange with a node, and so how long the first batch
// after a node freezes can hold up the others.
const timeout = 2 * time.Second

// Options configure a Sink.
type Options struct {
	// Addresses are the server, some nodes of the cluster, or the sentinels.
	Addresses []string
	Cluster   bool
	// MasterName selects Sentinel.
	MasterName string

	DB   int
	User string
	// These, if set, give the passwords of each new connection.
	Password, SentinelPassword func() (string, error)
	TLS                        *tls.Config

	// JavaKeys stores each key as a serialised java.lang.String.
	JavaKeys bool
	// JavaFields does so with the fields of hashes.
	JavaFields bool
	// Notify is a channel on which each deleted key is published.
	Notify string
}

// A Sink is a sinks.Sink. Its own methods are those that take keys.
type Sink struct {
	*servers
	encoding
	prober *prober
	// oneByOne says that the server refuses keys of several slots in one command.
	oneByOne atomic.Bool
	// silenced says that the user may not publish globs.
	silenced atomic.Bool
}

// New returns a Sink. It does not connect yet.
func New(opts Options) *Sink {
	s := &Sink{servers: newServers(opts), encoding: encoding{javaKeys: opts.JavaKeys, javaFields: opts.JavaFields}}
	s.prober = &prober{servers: s.servers}
	s.oneByOne.Store(opts.Cluster)
	return s
}

func (o Options) universal() *goredis.UniversalOptions {
	common := &goredis.UniversalOptions{
		Addrs:      o.Addresses,
		DB:         o.DB,
		Username:   o.User,
		TLSConfig:  o.TLS,
		MasterName: o.MasterName,

		Protocol:        2,
		DisableIdentity: true,

		// Retries are counted by the caller; the library's would multiply them.
		MaxRetries:    -1,
		DialerRetries: 1,

		DialTimeout:           timeout,
		ReadTimeout:           timeout,
		WriteTimeout:          timeout,
		ContextTimeoutEnabled: true,

		// Where a probe cannot tell two servers apart, this is how deletes come to follow a name that has moved.
		ConnMaxLifetime:          30 * time.Second,
		PoolSize:                 8,
		MaintNotificationsConfig: noMaintenance(),
	}
	o.setLogins(common)
	return common
}

func noMaintenance() *maintnotifications.Config {
	return &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
}

// Close implements sinks.Sink.
func (s *Sink) Close() error {
	s.prober.close()
	return s.client().Close()
}

// Probe implements sinks.Sink.
func (s *Sink) Probe(ctx context.Context, markers []string) sinks.Health {
	health := s.prober.probeAll(ctx, markers)
	if s.silenced.Load() {
		channel := s.opts.Notify + ".patterns"
		health.Doubts = append(health.Doubts, sinks.Doubt{
			What:   "patterns and purges cannot be published on " + channel,
			Remedy: "allow the user &" + channel,
		})
	}
	return health
}

// Mark implements sinks.Sink.
func (s *Sink) Mark(ctx context.Context, markers map[string]string) (took []string) {
	return s.prober.mark(ctx, markers)
}

// Share implements sinks.Sharder. If a node has ever handed keys to another, or does not tell, any key may have been its own.
func (s *Sink) Share(ctx context.Context, named string) (func(key string) bool, error) {
	heirs, err := s.heirsOf(ctx, named)
	if err != nil {
		return nil, err
	}
	for _, n := range heirs {
		calls, err := askCalls(ctx, n.client)
		if err != nil || len(calls) == 0 || calls["migrate"] != "" {
			return func(string) bool { return true }, s.named(err)
		}
	}
	return func(key string) bool {
		owner := s.nodeOf(ctx, s.encode(key))
		return owner == s.name || indexOf(heirs, owner) >= 0
	}, nil
}
