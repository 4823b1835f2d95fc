package lab

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// StartRedisCluster starts three primaries. Each goes on while another is away.
func StartRedisCluster(t T, flags ...string) *RedisCache {
	t.Helper()
	return StartRedisClusterOf(t, Redis, flags...)
}

// StartRedisClusterOf is StartRedisCluster for some server.
func StartRedisClusterOf(t T, program Program, flags ...string) *RedisCache {
	t.Helper()
	return (&RedisCache{t: t, program: program}).startCluster(flags)
}

// StartSecureRedisCluster is StartRedisCluster with nothing but TLS.
func StartSecureRedisCluster(t T, certs Certs) *RedisCache {
	t.Helper()
	return (&RedisCache{t: t, program: Redis, certs: &certs}).startCluster(nil)
}

func (c *RedisCache) startCluster(flags []string) *RedisCache {
	t := c.t
	t.Helper()
	for i := range 3 {
		n := c.startMember(flags)
		n.Do("cluster", "addslotsrange", i*16384/3, (i+1)*16384/3-1)
		n.Do("cluster", "set-config-epoch", i+1)
		c.meet(n)
	}
	c.AwaitWhole()
	addresses := []string{c.Nodes[0].Addr, c.Nodes[1].Addr}
	c.Client, c.settings = redis.NewClusterClient(&redis.ClusterOptions{Addrs: addresses, ReadTimeout: replyTimeout, TLSConfig: c.certs.client(t)}), Map{"mode": "cluster", "addresses": addresses}
	t.Cleanup(func() { _ = c.Client.Close() })
	return c
}

func (c *RedisCache) startMember(flags []string) *RedisNode {
	c.t.Helper()
	bus := Port(c.t)
	n := c.startNode(c.program, append([]string{"--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-require-full-coverage", "no"}, flags...)...)
	n.bus = bus
	return n
}

func (c *RedisCache) meet(n *RedisNode) {
	c.t.Helper()
	for _, other := range c.Nodes {
		other.Do("cluster", "meet", "127.0.0.1", n.Port, n.bus)
	}
	c.Nodes = append(c.Nodes, n)
}

// AddNode adds a primary without slots to a cluster.
func (c *RedisCache) AddNode(flags ...string) *RedisNode {
	c.t.Helper()
	n := c.startMember(flags)
	c.meet(n)
	c.AwaitWhole()
	return n
}

// AddReplica adds a replica of one of a cluster's primaries.
func (c *RedisCache) AddReplica(of *RedisNode, flags ...string) *RedisNode {
	c.t.Helper()
	n := c.AddNode(flags...)
	n.AwaitReply("OK", "cluster", "replicate", of.Do("cluster", "myid"))
	n.AwaitReply("master_link_status:up", "info", "replication")
	return n
}

// AwaitWhole waits until each node of a cluster knows the others, and finds every slot served.
func (c *RedisCache) AwaitWhole() {
	c.t.Helper()
	for _, n := range c.Nodes {
		for _, other := range c.Nodes {
			n.AwaitReply(other.Do("cluster", "myid"), "cluster", "nodes")
		}
		n.AwaitReply("cluster_slots_ok:16384", "cluster", "info")
		n.AwaitReply("cluster_state:ok", "cluster", "info")
	}
}

// MoveSlots reshards: it moves the slots from first up to, not including, end.
func (c *RedisCache) MoveSlots(from, to *RedisNode, first, end int) {
	c.t.Helper()
	fromID, toID := from.Do("cluster", "myid"), to.Do("cluster", "myid")
	for slot := first; slot < end; slot++ {
		to.AwaitReply("OK", "cluster", "setslot", slot, "importing", fromID)
		from.AwaitReply("OK", "cluster", "setslot", slot, "migrating", toID)
		keys, err := from.Client.ClusterGetKeysInSlot(context.Background(), slot, 1<<20).Result()
		Must(c.t, err)
		for _, key := range keys {
			from.Do("migrate", "127.0.0.1", to.Port, key, 0, 60_000, "replace")
		}
		to.AwaitReply("OK", "cluster", "setslot", slot, "node", toID)
		from.AwaitReply("OK", "cluster", "setslot", slot, "node", toID)
	}
}
