// Package redis deletes keys from Redis or Valkey: standalone, Cluster or
// Sentinel. It knows nothing of rows, queues or retries.
package redis

import (
	"crypto/tls"
	"fmt"
	"strings"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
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

// A Sink is a sinks.Sink.
type Sink struct {
	opts    Options
	client  goredis.UniversalClient
	cluster *goredis.ClusterClient // nil unless it is one
	name    string

	mu     sync.Mutex
	known  []node           // a cluster's primaries, when they were last listed
	down   map[string]error // those to skip
	stalls map[string]stall

	primaries map[string]*primary // by run id; Probe's alone
}

// New returns a Sink. It does not connect yet.
func New(opts Options) *Sink {

	common := &goredis.UniversalOptions{
		Addrs: opts.Addresses, DB: opts.DB, Username: opts.User, TLSConfig: opts.TLS, MasterName: opts.MasterName,
		Protocol: 2, DisableIdentity: true,
		// Retries are counted by the caller; the library's would multiply them.
		MaxRetries: -1, DialerRetries: 1,
		DialTimeout: timeout, ReadTimeout: timeout, WriteTimeout: timeout, ContextTimeoutEnabled: true,
		// A name may come to lead elsewhere while the old server lives on.
		ConnMaxLifetime:          30 * time.Second,
		PoolSize:                 8,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
	opts.setLogins(common)
	s := &Sink{opts: opts, name: strings.Join(opts.Addresses, ","), down: map[string]error{}, stalls: map[string]stall{}}
	switch {
	case opts.Cluster:
		s.cluster = goredis.NewClusterClient(common.Cluster())
		s.cluster.OnNewNode(func(c *goredis.Client) {
			c.AddHook(slotsOnly{})
			c.AddHook(stallGuard{sink: s, node: c.Options().Addr})
		})
		s.client = s.cluster
	case opts.MasterName != "":
		s.client = goredis.NewFailoverClient(common.Failover())
		s.name = opts.MasterName
	default:
		s.client = goredis.NewClient(common.Simple())
	}
	return s
}

// Close implements sinks.Sink.
func (s *Sink) Close() error { return s.client.Close() }

func (s *Sink) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("redis at %s: %w", s.name, err)
}
