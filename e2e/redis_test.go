//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

func TestAClusterIsServedWhileASlotMovesAndANodeIsAway(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedisCluster(t)
	w := startWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: p, keys: ["p:{id}", "{{b}}:{id}"]}]`))
	clears(t, db, cache, 1, 300)
	w.settle()

	// Half of the slot of {b} has moved, so its node answers ASK for those keys.
	from, to := cache.Nodes[0], cache.Nodes[1]
	slot := from.Do("cluster", "keyslot", "b")
	cache.Fill("{b}:301", "{b}:302", "{b}:303")
	to.Do("cluster", "setslot", slot, "importing", from.Do("cluster", "myid"))
	from.Do("cluster", "setslot", slot, "migrating", to.Do("cluster", "myid"))
	from.Do("migrate", "127.0.0.1", to.Port, "", 0, 5000, "keys", "{b}:301", "{b}:303")
	insert(db, 301, 302)
	gone(t, cache, "{b}:301", "{b}:302")
	for _, n := range []*lab.RedisNode{to, from, cache.Nodes[2]} {
		n.Do("cluster", "setslot", slot, "node", to.Do("cluster", "myid"))
	}
	insert(db, 303, 303)
	gone(t, cache, "{b}:303")
	require.Empty(t, w.settle().DeadLetters)

	sick, all := cache.Nodes[2], keysP(400, 599)
	cache.Fill(all...)
	theirs := sick.Client.Keys(t.Context(), "p:*").Val()
	othersAreServed := func(from, to int) {
		buried := w.Metric("invalidator_dead_lettered_total")
		insert(db, from, to)
		well := slices.DeleteFunc(keysP(from, to), func(key string) bool { return slices.Contains(theirs, key) })
		gone(t, cache, well...)
		w.reaches(buried+float64(100-len(well)), "invalidator_dead_lettered_total")
		for _, l := range w.parked("failed") {
			require.Equal(t, sick.Addr, l.Node)
		}
	}
	sick.Signal(syscall.SIGSTOP)
	othersAreServed(400, 499)
	// Once the cluster calls the node failed, it describes itself differently.
	for _, n := range cache.Nodes[:2] {
		n.Do("config", "set", "cluster-node-timeout", 3000)
	}
	for _, n := range cache.Nodes[:2] {
		n.AwaitReply("cluster_slots_fail:5462", "cluster", "info")
	}
	require.Zero(t, w.Stop())
	w.Start()
	othersAreServed(500, 599)
	sick.Signal(syscall.SIGCONT)
	cache.AwaitWhole()
	gone(t, cache, all...)
	w.parked()

	cache.Fill(append(keysP(1, 300), "session:1")...)
	require.Contains(t, w.run(0, "purge", "--rule", "r"), "deleted 300 keys")
	require.Equal(t, []string{"session:1"}, cache.Present(append(keysP(1, 300), "session:1")...))
}

func TestValkeyWithAnACLUserADatabaseJavaKeysFieldsAndNotify(t *testing.T) {
	t.Parallel()
	db, server := mysqlWithP(t), lab.StartRedis(t, lab.Valkey).Nodes[0]
	server.Do("acl", "setuser", "worker", "on", ">other", "~*app:*", "&gone", "+unlink", "+hdel", "+select", "+scan", "+info", "+publish")
	client := redis.NewClient(&redis.Options{Addr: server.Addr, DB: 3})
	defer client.Close()
	cache := lab.Map{
		"type": "redis", "addresses": server.Addr, "db": 3, "user": "worker", "password": "secret", "prefix": "app:", "encoding": "java", "notify": "gone",
	}
	w := newWorker(t, settings(db.Source(), cache, `[{name: r, table: p, keys: ["é😀:{id}"]}, {name: h, table: p, keys: [{key: "hash", field: "{id}"}]}]`))
	w.Launch() // it is not ready while its login is refused
	w.shows("replicas.0.sources.0.state", "streaming")
	// As ObjectOutputStream writes them.
	key := func(id int) string {
		return fmt.Sprint("\xac\xed\x00\x05t\x00\x0eapp:\xc3\xa9\xed\xa0\xbd\xed\xb8\x80:", id)
	}
	const hash = "\xac\xed\x00\x05t\x00\x08app:hash"
	require.NoError(t, client.MSet(t.Context(), key(1), "x", key(2), "x", "app:é😀:2", "x").Err())
	require.NoError(t, client.HSet(t.Context(), hash, "1", "x", "2", "x").Err())
	subscription := client.Subscribe(t.Context(), "gone")
	defer subscription.Close()
	_, err := subscription.Receive(t.Context())
	require.NoError(t, err)

	// A refused login is an outage, not a failure of the keys.
	insert(db, 1, 1)
	w.logs("waiting for the cache")
	server.Do("acl", "setuser", "worker", ">secret")
	require.Equal(t, "app:é😀:1", (<-subscription.Channel()).Payload)
	require.Empty(t, w.settle().DeadLetters)
	require.Equal(t, []string{"2"}, client.HKeys(t.Context(), hash).Val())
	require.ElementsMatch(t, []string{key(2), "app:é😀:2", hash}, client.Keys(t.Context(), "*").Val())
	w.run(0, "purge", "--rule", "r")
	require.ElementsMatch(t, []string{"app:é😀:2", hash}, client.Keys(t.Context(), "*").Val())
}

func TestAKeyThatRedisRefusesWaitsForAnOperator(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		cache.Nodes[0].Do("acl", "setuser", "worker", "on", ">secret", "~p:1*", "+@all")
		w := startWorker(t, settings(db.Source(), cache.Settings().With(lab.Map{"user": "worker", "password": "secret"}), ruleP).With(queue))
		cache.Fill(keysP(9, 11)...)
		insert(db, 9, 11)
		gone(t, cache, "p:10", "p:11")
		refused := w.parked("refused")[0]
		require.Contains(t, w.run(0, "dead-letters", "list", refused.ID), "p:9")
		require.NotContains(t, w.Log(), "p:9")
		w.run(1, "dead-letters", "retry")
		cache.Nodes[0].Do("acl", "setuser", "worker", "~*")
		w.run(0, "dead-letters", "retry", refused.ID)
		require.Empty(t, cache.Present("p:9"))
		w.parked()
	})
}

func TestACounterThatAFullRedisRefusesWaitsAlone(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		w := startWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: p, keys: ["p:{id}", {bump: generation}, {members_of: "set:{id}"}]}]`).With(queue))
		cache.Store("generation", "1")
		cache.Fill("p:1", "p:2", "member")
		cache.Nodes[0].Do("sadd", "set:2", "member")
		cache.Nodes[0].Do("config", "set", "maxmemory", "1")
		insert(db, 1, 1)
		w.parked("failed")
		insert(db, 2, 2)
		gone(t, cache, "p:1", "p:2", "member")
		require.Equal(t, "1", cache.Value("generation"))
		cache.Nodes[0].Do("config", "set", "maxmemory", "0")
		w.parked()
		require.NotEqual(t, "1", cache.Value("generation"))
	})
}

// calls counts those of a command.
func calls(n *lab.RedisNode, command string) (count int) {
	_, rest, _ := strings.Cut(n.Do("info", "commandstats"), "cmdstat_"+command+":calls=")
	_, _ = fmt.Sscanf(rest, "%d", &count) // it has no line before its first
	return count
}

func TestEqualSetsThatWaitShareAPass(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		const writes, pages = 200, 50
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		server := cache.Nodes[0]
		insert(db, 1, 2)
		server.Do("eval", "for i = 1, 100000 do redis.call('sadd', 'set:1', 'm:' .. i) end return redis.call('sadd', 'set:2', 'small')", 0)
		w := startWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: p, keys: [{members_of: "set:{id}"}]}]`).With(queue))
		cache.Fill("m:1", "m:100000", "small")
		server.Do("client", "pause", 60_000, "write")
		for range writes {
			db.Exec("UPDATE p SET n = n + 1 WHERE id = 1")
			time.Sleep(5 * time.Millisecond) // so that each is a batch
		}
		db.Exec("UPDATE p SET n = 1 WHERE id = 2")
		w.reaches(writes+1, "invalidator_changes_total")
		server.Do("client", "unpause")
		gone(t, cache, "m:1", "m:100000", "small")
		w.settle()
		require.Less(t, calls(server, "sscan"), writes*pages/10)
	})
}

// A cluster of one node stands for both: a proxy whose INFO says cluster_enabled:1, and a service that answers CROSSSLOT.
func TestOneAddressWithShardsBehindItIsServedAsOneServer(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis, "--cluster-enabled", "yes", "--cluster-port", lab.Port(t))
	cache.Nodes[0].Do("cluster", "addslotsrange", 0, 16383)
	cache.Nodes[0].AwaitReply("cluster_state:ok", "cluster", "info")
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP))
	clears(t, db, cache, 1, 100)
	require.Empty(t, w.settle().DeadLetters)
	cache.Fill("p:1")
	w.run(0, "check")

	w.Configure(settings(db.Source(), lab.Map{"type": "redis", "addresses": lab.StartRedisCluster(t).Nodes[0].Addr}, ruleP))
	require.Contains(t, w.run(1, "check"), "set mode: cluster")
}
