package lab

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// replyTimeout outlasts a busy machine. The library takes it for writes too.
	replyTimeout = 30 * time.Second
	// keysPerPipeline keeps each exchange short, however many keys a test has.
	keysPerPipeline = 5000
)

// A Cache is what tests need of Redis and of Memcached alike.
type Cache interface {
	// Fill stores the keys.
	Fill(keys ...string)
	// Store stores one value, and Value returns one, or nothing.
	Store(key, value string)
	Value(key string) string
	// Present returns those of the keys that are stored.
	Present(keys ...string) []string
	// Find is Present for a wait, which must outlast a dropped connection.
	Find(keys ...string) ([]string, error)
	// Settings returns the cache as the configuration has it.
	Settings() Map
}

// A RedisCache is one server, a cluster, or a primary and a replica under a sentinel.
type RedisCache struct {
	Nodes  []*RedisNode
	Client redis.UniversalClient

	t T
	// program is that of the nodes of a cluster, or under a sentinel.
	program  Program
	certs    *Certs // if set, its servers speak only TLS
	settings Map
}

// A RedisNode is one server.
type RedisNode struct {
	*Process
	Client *redis.Client

	bus string // the port on which a cluster gossips
}

// listen returns the flags by which a server takes its port.
func (c *RedisCache) listen(port string) []string {
	if c.certs == nil {
		return []string{"--bind", "127.0.0.1", "--port", port}
	}
	return []string{
		"--bind", "127.0.0.1", "--port", "0", "--tls-port", port, "--tls-cluster", "yes", "--tls-replication", "yes",
		"--tls-cert-file", c.certs.Cert, "--tls-key-file", c.certs.Key, "--tls-ca-cert-file", c.certs.CA,
	}
}

func (c *RedisCache) startNode(program Program, flags ...string) *RedisNode {
	t := c.t
	t.Helper()
	n := &RedisNode{Process: NewProcess(t)}
	n.Cmd = program.Command(t, program.command, slices.Concat(c.listen(n.Port), []string{"--save", "", "--repl-diskless-sync-delay", "0"}, flags)...)
	n.Client = redis.NewClient(&redis.Options{Addr: n.Addr, MaxRetries: -1, DialerRetries: 1, ReadTimeout: replyTimeout, TLSConfig: c.certs.client(t)})
	t.Cleanup(func() { _ = n.Client.Close() })
	listens := n.Ready
	n.Ready = func() error {
		if err := listens(); err != nil {
			return err
		}
		return n.Client.Ping(context.Background()).Err()
	}
	n.Start()
	return n
}

// Do runs a command, and returns its reply as text.
func (n *RedisNode) Do(args ...any) string {
	n.t.Helper()
	reply, err := n.Client.Do(context.Background(), args...).Result()
	Must(n.t, err)
	return fmt.Sprint(reply)
}

// AwaitReply repeats a command until its reply holds want.
func (n *RedisNode) AwaitReply(want string, args ...any) {
	n.t.Helper()
	Await(n.t, want, func() error {
		reply, err := n.Client.Do(context.Background(), args...).Result()
		if err == nil && !strings.Contains(fmt.Sprint(reply), want) {
			err = fmt.Errorf("%v gives %v", args, reply)
		}
		return err
	})
}

// StartRedis starts one server of Redis or Valkey.
func StartRedis(t T, program Program, flags ...string) *RedisCache {
	t.Helper()
	n := (&RedisCache{t: t}).startNode(program, flags...)
	return &RedisCache{t: t, Nodes: []*RedisNode{n}, Client: n.Client, settings: Map{"addresses": []string{n.Addr}}}
}

// StartRedisSentinel starts a primary, its replica, and a sentinel.
func StartRedisSentinel(t T) *RedisCache {
	t.Helper()
	return StartRedisSentinelOf(t, Redis)
}

// StartRedisSentinelOf is StartRedisSentinel for some server.
func StartRedisSentinelOf(t T, program Program) *RedisCache {
	t.Helper()
	return (&RedisCache{t: t, program: program}).startSentinel()
}

// StartSecureRedisSentinel is StartRedisSentinel with nothing but TLS.
func StartSecureRedisSentinel(t T, certs Certs) *RedisCache {
	t.Helper()
	return (&RedisCache{t: t, program: Redis, certs: &certs}).startSentinel()
}

func (c *RedisCache) startSentinel() *RedisCache {
	t := c.t
	t.Helper()
	primary := c.startNode(c.program)
	replica := c.startNode(c.program, "--replicaof", "127.0.0.1", primary.Port)
	replica.AwaitReply("master_link_status:up", "info", "replication")
	sentinel := &RedisNode{Process: NewProcess(t)}
	sentinel.Cmd = Redis.Command(t, "redis-server", sentinel.Write("sentinel.conf", fmt.Sprintf(
		"sentinel monitor main 127.0.0.1 %s 1\nsentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 3000\n",
		primary.Port)), "--sentinel")
	sentinel.Cmd.Args = append(sentinel.Cmd.Args, c.listen(sentinel.Port)...)
	sentinel.Start()
	sentinel.Client = redis.NewClient(&redis.Options{Addr: sentinel.Addr, TLSConfig: c.certs.client(t)})
	sentinel.AwaitReply("master-link-status:ok", "sentinel", "replicas", "main")
	c.Nodes = []*RedisNode{primary, replica, sentinel}
	c.Client = redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}, ReadTimeout: replyTimeout, TLSConfig: c.certs.client(t)})
	c.settings = Map{"mode": "sentinel", "master_name": "main", "addresses": []string{sentinel.Addr}}
	t.Cleanup(func() { _, _ = c.Client.Close(), sentinel.Client.Close() })
	return c
}

// Fill implements Cache.
func (c *RedisCache) Fill(keys ...string) {
	c.t.Helper()
	for part := range slices.Chunk(keys, keysPerPipeline) {
		pipe := c.Client.Pipeline()
		for _, key := range part {
			pipe.Set(context.Background(), key, "cached", 0)
		}
		_, err := pipe.Exec(context.Background())
		Must(c.t, err)
	}
}

// Store implements Cache.
func (c *RedisCache) Store(key, value string) {
	c.t.Helper()
	Must(c.t, c.Client.Set(context.Background(), key, value, time.Hour).Err())
}

// Value implements Cache.
func (c *RedisCache) Value(key string) string { return c.Client.Get(context.Background(), key).Val() }

// Present implements Cache.
func (c *RedisCache) Present(keys ...string) []string {
	c.t.Helper()
	present, err := c.Find(keys...)
	Must(c.t, err)
	return present
}

// Find implements Cache.
func (c *RedisCache) Find(keys ...string) (present []string, err error) {
	for part := range slices.Chunk(keys, keysPerPipeline) {
		pipe := c.Client.Pipeline()
		for _, key := range part {
			pipe.Exists(context.Background(), key)
		}
		replies, err := pipe.Exec(context.Background())
		if err != nil {
			return nil, err
		}
		for i, reply := range replies {
			if reply.(*redis.IntCmd).Val() > 0 {
				present = append(present, part[i])
			}
		}
	}
	return present, nil
}

// Settings implements Cache.
func (c *RedisCache) Settings() Map {
	settings := c.settings.With(Map{"type": "redis"})
	if c.certs != nil {
		settings["tls"] = c.certs.Settings()
	}
	return settings
}
