//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

const rulePages = `[{name: r, table: t.p, keys: [{pattern: "pages:{id}:p*"}]}]`

// once has each pattern deleted a single time, so that no repeat can hide a miss.
var once = lab.Map{"delete_again_after": []string{}}

func scans(cache *lab.RedisCache, nodes int) (n int) {
	each(cache.Nodes[:nodes], func(node *lab.RedisNode) { n += calls(node, "scan") })
	return n
}

func TestPatternsNeedNoScanAndMissNoKey(t *testing.T) {
	t.Parallel()
	type topology struct {
		start func(*testing.T, lab.Program) *lab.RedisCache
		// smuggle has a key arrive by no write that the worker is told of.
		smuggle func(c *lab.RedisCache, key string)
	}
	topologies := map[string]topology{
		"alone": {func(t *testing.T, p lab.Program) *lab.RedisCache { return lab.StartRedis(t, p) }, func(c *lab.RedisCache, _ string) {
			c.Nodes[0].Do("swapdb", 0, 1)
		}},
		"sentinel": {func(t *testing.T, p lab.Program) *lab.RedisCache { return lab.StartRedisSentinelOf(t, p) }, func(c *lab.RedisCache, key string) {
			c.Nodes[1].Do("config", "set", "replica-read-only", "no")
			c.Nodes[1].Do("set", key, "v")
			c.Nodes[2].AwaitReply("OK", "sentinel", "failover", "main")
			c.Nodes[2].AwaitReply(c.Nodes[1].Port, "sentinel", "get-master-addr-by-name", "main")
			c.Nodes[0].AwaitReply("role:slave", "info", "replication")
		}},
		"cluster": {func(t *testing.T, p lab.Program) *lab.RedisCache { return lab.StartRedisClusterOf(t, p) }, func(c *lab.RedisCache, key string) {
			slot := int(c.Client.ClusterKeySlot(context.Background(), key).Val())
			c.MoveSlots(c.Nodes[slot*3/16384], c.AddNode(), slot, slot+1)
			c.AwaitWhole()
			c.Fill(key)
		}},
	}
	for server, program := range map[string]lab.Program{"redis": lab.Redis, "valkey": lab.Valkey} {
		for name, top := range topologies {
			t.Run(server+" "+name, func(t *testing.T) {
				t.Parallel()
				db, cache := mysqlWithP(t), top.start(t, program)
				primaries := map[bool]int{true: 3, false: 1}[name == "cluster"]
				cache.Fill("pages:1:p1", "pages:10:p1", "pages:1:lock")
				if name == "alone" {
					cache.Nodes[0].Do("set", "pages:4:p1", "v")
					cache.Nodes[0].Do("move", "pages:4:p1", 1)
				}
				w := startWorker(t, settings(db.Source(), cache.Settings(), rulePages).With(once))
				require.Contains(t, w.run(0, "check"), "patterns are answered from memory")
				w.shows("caches.0.tracking", "true")
				w.shows("caches.0.coverage", "sampled") // which scans, and then not again for a minute
				before := scans(cache, primaries)
				cache.Fill("pages:1:p2", "pages:2:p1")
				insert(db, 1, 2)
				gone(t, cache, "pages:1:p1", "pages:1:p2", "pages:2:p1")
				kept(t, cache, "pages:10:p1", "pages:1:lock")
				require.Equal(t, before, scans(cache, primaries))

				each(cache.Nodes[:primaries], func(n *lab.RedisNode) { n.Do("client", "kill", "type", "pubsub") })
				cache.Fill("pages:3:p1")
				insert(db, 3, 3)
				gone(t, cache, "pages:3:p1")

				w.shows("caches.0.tracking", "true")
				top.smuggle(cache, "pages:4:p1")
				lab.Await(t, "the key", func() error {
					found, err := cache.Find("pages:4:p1")
					return cmp.Or(err, unless(len(found) == 1, "it is not there"))
				})
				insert(db, 4, 4)
				gone(t, cache, "pages:4:p1")
				w.shows("caches.0.tracking", "true")
			})
		}
	}
}

func TestPatternsAreScannedForWhereWritesAreNotToldOf(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	cache.Nodes[0].Do("acl", "setuser", "u", "on", ">secret", "~*", "&*", "+@all", "-client")
	for i, more := range []lab.Map{{"user": "u", "password": "secret"}, {"track_patterns": false}} {
		w := startWorker(t, settings(db.Source(), cache.Settings().With(more), rulePages).With(lab.Map{"name": fmt.Sprint("n", i)}))
		require.Contains(t, w.run(0, "check"), "each pattern needs a scan")
		key := fmt.Sprintf("pages:%d:p1", i)
		cache.Fill(key)
		insert(db, i, i)
		gone(t, cache, key)
		w.shows("caches.0.tracking", "")
		w.Stop()
	}
}

func TestKeysThatExpireLeaveTrackingFlatAndAStalledWorkerIsCutOff(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	w := newWorkerOf(t, plainBinary(), settings(db.Source(), cache.Settings(), rulePages).With(once))
	w.Start()
	w.shows("caches.0.tracking", "true")
	store := func(from, to int, padding string) {
		for ; from < to; from += 1000 {
			cache.Nodes[0].Do("eval", "for i = ARGV[1], ARGV[1] + 999 do redis.call('set', 'pages:' .. i .. ':p1' .. ARGV[2], '', 'px', 500) end return 1", 0, from, padding)
			time.Sleep(10 * time.Millisecond) // at most 100,000 a second
		}
	}
	store(0, 1_000_000, "")
	require.NotContains(t, w.Log(), "found by scans")
	require.Less(t, w.PeakMemory(), int64(128<<20))

	w.Signal(syscall.SIGSTOP)
	store(0, 60_000, strings.Repeat("x", 1000))
	cache.Nodes[0].AwaitReply("pubsub_channels:0", "info", "stats")
	cache.Fill("pages:1:p2")
	w.Signal(syscall.SIGCONT)
	insert(db, 1, 1)
	gone(t, cache, "pages:1:p2")
}

func TestCheckWarnsOfAPatternThatTakesMostOfTheCacheAndOfASetWithoutATTL(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	insert(db, 1, 1)
	cache.Fill(keysP(1, 3000)...)
	cache.Nodes[0].Do("sadd", "tag:1", "p:1")
	config := settings(db.Source(), cache.Settings(), `[{name: r, table: t.p, keys: [{pattern: "p:*"}, {members_of: "tag:{id}"}]}]`)
	out := newWorker(t, config).run(0, "check")
	require.Contains(t, out, "each change would delete 99% of cache cache")
	require.Contains(t, out, `the sets "tag:{id}" have no TTL`)
}

func TestAWatchedTableThatIsMissingStaysInTheVerdict(t *testing.T) {
	t.Parallel()
	db, mongo, cache := mysqlWithP(t), lab.StartMongo(t, 1), lab.StartRedis(t, lab.Redis)
	w := startWorker(t, lab.Map{
		"sources": lab.Map{"db": db.Source(), "docs": mongo.Source()}, "caches": lab.Map{"cache": cache.Settings()},
		"rules": parse(`[{name: a, source: db, table: t.typo, keys: "a:{id}"}, {name: b, source: db, table: "t.tipo_*", keys: "b:{id}"},
			{name: c, source: docs, collection: t.tpyo, keys: "c:{_id}"}]`),
	})
	for _, name := range []string{"t.typo", "t.tipo_*", "t.tpyo"} {
		w.shows("problems.#.what", name+" does not exist")
		lab.Await(t, "status to name "+name, func() error {
			out, _ := w.Command("status").CombinedOutput()
			return unless(strings.Contains(string(out), name+" does not exist"), "%s", out)
		})
	}
	db.Exec("CREATE TABLE typo LIKE p; CREATE TABLE tipo_1 LIKE p")
	mongo.Exec(`{"insert": "tpyo", "documents": [{"_id": 1}]}`)
	w.shows("problems.0", "")
}

func TestKeysThatTheUserMayNotReadAreNotTrustedToBeAnnounced(t *testing.T) {
	t.Parallel()
	db := mysqlWithP(t)
	cache := lab.StartRedis(t, lab.Redis, "--user", "worker", "on", ">secret", "%W~*", "~invalidator:*", "&*", "+@all")
	keeps(t, cache, bystander, "p:2:a")
	writer := cache.Settings().With(lab.Map{"user": "worker", "password": "secret"})
	w := startWorker(t, settings(db.Source(), writer, `[{name: r, table: t.p, keys: [{pattern: "p:{id}:*"}]}]`))
	w.logs(`msg="patterns are `)
	cache.Fill("p:1:a")
	insert(db, 1, 1)
	gone(t, cache, "p:1:a")
	require.NotContains(t, w.Log(), "answered from memory")
}
