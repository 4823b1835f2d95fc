// Package redis deletes keys from Redis or Valkey: standalone, Cluster or
// Sentinel. It knows nothing of rows, queues or retries.
package redis

import (
	"crypto/tls"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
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
	opts Options
	name string
	// It has either cluster or single.
	cluster *goredis.ClusterClient
	single  atomic.Pointer[goredis.Client]
	// oneByOne says that the server refuses keys of several slots in one command.
	oneByOne atomic.Bool
	// silenced says that the user may not publish globs.
	silenced atomic.Bool

	mu     sync.Mutex
	known  []node            // a cluster's primaries, when they were last listed
	peers  map[string][]node // for each node that has been one, the last such list that had it
	down   map[string]error  // those to skip
	stalls map[string]stall

	probing sync.Mutex
	watches map[string]*watch
}

// New returns a Sink. It does not connect yet.
func New(opts Options) *Sink {
	s := &Sink{opts: opts, name: strings.Join(opts.Addresses, ","), peers: map[string][]node{}, down: map[string]error{}, stalls: map[string]stall{}}
	switch common := opts.universal(); {
	case opts.Cluster:
		s.oneByOne.Store(true)
		s.cluster = goredis.NewClusterClient(common.Cluster())
		s.cluster.OnNewNode(func(c *goredis.Client) {
			c.AddHook(slotsOnly{})
			c.AddHook(stallGuard{sink: s, node: c.Options().Addr})
		})
	case opts.MasterName != "":
		s.single.Store(goredis.NewFailoverClient(common.Failover()))
		s.name = opts.MasterName
	default:
		s.single.Store(goredis.NewClient(common.Simple()))
	}
	return s
}

func (o Options) universal() *goredis.UniversalOptions {
	common := &goredis.UniversalOptions{
		Addrs: o.Addresses, DB: o.DB, Username: o.User, TLSConfig: o.TLS, MasterName: o.MasterName,
		Protocol: 2, DisableIdentity: true,
		// Retries are counted by the caller; the library's would multiply them.
		MaxRetries: -1, DialerRetries: 1,
		DialTimeout: timeout, ReadTimeout: timeout, WriteTimeout: timeout, ContextTimeoutEnabled: true,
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

func (s *Sink) client() goredis.UniversalClient {
	if s.cluster != nil {
		return s.cluster
	}
	return s.single.Load()
}

// reconnect drops the connections to a server whose address may lead to another now. Sentinels and clusters say so themselves.
func (s *Sink) reconnect() {
	if s.cluster == nil && s.opts.MasterName == "" {
		_ = s.single.Swap(goredis.NewClient(s.opts.universal().Simple())).Close() // what is in flight fails, and is tried again
	}
}

// Close implements sinks.Sink.
func (s *Sink) Close() error {
	s.probing.Lock()
	defer s.probing.Unlock()
	for _, w := range s.watches {
		w.witness.close()
	}
	return s.client().Close()
}

func (s *Sink) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("redis at %s: %w", s.name, err)
}
