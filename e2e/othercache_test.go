//go:build e2e

package e2e

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

// purgeSlowly starts a purge of rule r, and returns a way to wait for its end.
func purgeSlowly(t *testing.T, cache *lab.RedisCache, keys []string) (finish func()) {
	cache.Fill(keys...)
	nowhere := lab.Map{"type": "mysql", "address": lab.Loopback(lab.Port(t)), "user": "u"}
	w := newWorker(t, settings(nowhere, cache.Settings().With(lab.Map{"scan_rate": 2000}), `[{name: r, table: t.p, keys: [{key: "p:{id}", purge_match: "p:*"}]}]`))
	w.Cmd.Args = append(w.Cmd.Args[:1], "purge", "--rule", "r")
	w.Launch()
	return func() { require.Zero(t, w.Wait().ExitCode(), w.Log()) }
}

// emptied waits until a node holds at most so many keys.
func emptied(t *testing.T, most int64, node *lab.RedisNode) {
	lab.Await(t, "the purge to get under way", func() error {
		size, err := node.Client.DBSize(t.Context()).Result()
		return cmp.Or(err, unless(size <= most, "it has not"))
	})
}

func TestAPurgeGoesOnUntilAScanMeetsNoFailover(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(cache *lab.RedisCache){
		"planned": func(cache *lab.RedisCache) { cache.Nodes[2].AwaitReply("OK", "sentinel", "failover", "main") },
		"crash":   func(cache *lab.RedisCache) { cache.Nodes[0].Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cache, keys := lab.StartRedisSentinel(t), keysP(1, 30_000)
			finish := purgeSlowly(t, cache, keys)
			emptied(t, 27_000, cache.Nodes[0])
			fail(cache)
			cache.Nodes[1].AwaitReply("role:master", "info", "replication")
			finish()
			require.Equal(t, "0", cache.Nodes[1].Do("dbsize"))
		})
	}
}

func TestAPurgeGoesOnUntilAScanMeetsNoReshard(t *testing.T) {
	t.Parallel()
	cache, keys := lab.StartRedisCluster(t), keysP(1, 30_000)
	finish := purgeSlowly(t, cache, keys)
	// The nodes are scanned in the order of their addresses. Keys move from the last to the first, once that is done.
	nodes := slices.SortedFunc(slices.Values(cache.Nodes), func(a, b *lab.RedisNode) int { return strings.Compare(a.Addr, b.Addr) })
	nodes[1].AwaitReply("cmdstat_scan", "info", "commandstats")
	first := slices.Index(cache.Nodes, nodes[2])*16384/3 + 1
	cache.MoveSlots(nodes[2], nodes[0], first, first+50)
	finish()
	require.Empty(t, cache.Present(keys...))
}

// cutReplication keeps the replica of a sentinel's primary as it is.
func cutReplication(cache *lab.RedisCache) {
	cache.Nodes[0].Do("acl", "setuser", "default", "-psync", "-sync")
	cache.Nodes[0].Do("client", "kill", "type", "replica")
}

func TestAFailoverThatUndoesTheDeletesOfACommandIsAGap(t *testing.T) {
	t.Parallel()
	for command, status := range map[string]int{"purge --rule r": 0, "replay --from 1h": 0, "audit --repair": 1} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			db, cache := mysqlWithP(t), lab.StartRedisSentinel(t)
			primary, replica := cache.Nodes[0], cache.Nodes[1]
			insert(db, 1, 1)
			w := startWorker(t, settings(db.Source(), cache.Settings(), auditedP))
			clears(t, db, cache, 2, 2)
			w.settle()
			cacheRow(t, cache, 1, 99)
			replica.AwaitReply("1", "exists", "p:1")
			cutReplication(cache)
			w.run(status, strings.Fields(command)...)
			require.Empty(t, cache.Present("p:1"))

			primary.Kill()
			w.parked("history")
			require.Equal(t, "1", replica.Do("exists", "p:1"))
			w.run(0, "dead-letters", "retry")
			require.Equal(t, "0", replica.Do("exists", "p:1"))
		})
	}
}

func TestARedisThatTookItsKeysFromAStaleServerIsAGap(t *testing.T) {
	t.Parallel()
	db, cache, stale := mysqlWithP(t), lab.StartRedis(t, lab.Redis), lab.StartRedis(t, lab.Redis)
	server := cache.Nodes[0]
	stale.Fill("p:9")
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP))
	clears(t, db, cache, 1, 1)
	w.settle()
	// A first replica gives it another replication id too, and undoes nothing.
	cache.Fill("session:1")
	replica := lab.StartRedis(t, lab.Redis, "--replicaof", "127.0.0.1", server.Port).Nodes[0]
	replica.AwaitReply("master_link_status:up", "info", "replication")
	clears(t, db, cache, 2, 2)
	require.Empty(t, w.settle().DeadLetters)

	for _, stopped := range []bool{false, true} {
		if stopped {
			require.Zero(t, w.Stop())
		}
		server.Do("replicaof", "127.0.0.1", stale.Nodes[0].Port)
		server.AwaitReply("master_link_status:up", "info", "replication")
		server.Do("replicaof", "no", "one")
		if stopped {
			w.Start()
		}
		w.parked("history")
		kept(t, cache, "p:9")
		w.run(0, "dead-letters", "retry")
		require.Empty(t, cache.Present("p:9"))
	}
}

func TestCheckWarnsOfWhatItCannotSeeOfACache(t *testing.T) {
	t.Parallel()
	db, nodes, redis := mysqlWithP(t), lab.StartMemcached(t, 2), lab.StartRedis(t, lab.Redis)
	check := func(cache lab.Map) string { return newWorker(t, settings(db.Source(), cache, ruleP)).run(0, "check") }
	proxied := newWorker(t, settings(db.Source(), nodes.BehindTwemproxy().Settings(), ruleP)).run(1, "check")
	require.Contains(t, proxied, "auto_eject_hosts")
	require.Contains(t, proxied, "cannot list")
	require.Contains(t, check(nodes.Settings()), "0 warnings")
	redis.Nodes[0].Do("acl", "setuser", "worker", "on", ">secret", "~*", "+@all", "-info", "-set")
	require.Contains(t, check(redis.Settings().With(lab.Map{"user": "worker", "password": "secret"})), "+info")
}

func TestANewClusterNodeWithAnAppendOnlyFileIsNoGap(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedisCluster(t)
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP))
	clears(t, db, cache, 1, 1)
	w.settle()
	cache.Fill("{b}:session") // in slot 3300
	added := cache.AddNode("--appendonly", "yes")
	cache.MoveSlots(cache.Nodes[0], added, 3300, 3301)
	w.becomes(4, "invalidator_cache_nodes", `state="up"`)
	clears(t, db, cache, 2, 50)
	require.Empty(t, w.settle().DeadLetters)

	marked(w, added)
	added.Stop()
	added.Start()
	cache.AwaitWhole()
	marked(w, added)
	require.Empty(t, w.settle().DeadLetters)
}
