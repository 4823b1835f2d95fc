//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

const indirectP = `[{name: r, table: p, vars: {site: {cached: flush}, own: {cached: "{site}:own:{id}"}}, keys: [
	{members_of: "tag:{id}", member_prefix: "m:"}, {members_of: "{site}:ranked:{id}"}, {bump: "gen:{id}"}, "{site}:p:{id}",
	{key: "{own|md5|first:8}:q:{id}"}, {pattern: "{site}:feed:{id}:*"}, {key: "hash:{id}", field: "{site}", purge_match: "hash:*"}]}]`

// fillIndirect stores what indirectP names for a row, and returns the keys that must go.
func fillIndirect(t *testing.T, cache *lab.RedisCache, id int) []string {
	key := func(format string) string { return fmt.Sprintf(format, id) }
	cache.Store("x:flush", "{4*}%")
	cache.Store(key("x:{4*}%%:own:%d"), "abc")
	cache.Store(key("x:gen:%d"), "5")
	require.NoError(t, errors.Join(cache.Client.SAdd(t.Context(), key("x:tag:%d"), key("a%d"), key("b %d")).Err(),
		cache.Client.ZAdd(t.Context(), key("x:{4*}%%:ranked:%d"), redis.Z{Member: key("z%d"), Score: 1}).Err(), cache.Client.HSet(t.Context(), key("x:hash:%d"), "{4*}%", 1).Err()))
	stale := []string{key("m:a%d"), key("m:b %d"), key("z%d"), key("x:{4*}%%:p:%d"), key("x:90015098:q:%d"), key("x:{4*}%%:feed:%d:a")}
	cache.Fill(stale...)
	return append(stale, key("x:hash:%d"))
}

func TestKeysThatTheCacheNamesOnACluster(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedisCluster(t)
		w := startWorker(t, settings(db.Source(), cache.Settings().With(lab.Map{"prefix": "x:"}), indirectP).With(queue))
		position := w.settle().Sources[0].Position
		others := []string{"x:{41}%:feed:1:a", "x:old:p:1", "1", "a1"}
		cache.Fill(others...)
		bumps := func(want string) {
			t.Helper()
			kept(t, cache, append(others, "x:tag:1", "x:flush")...)
			require.Equal(t, want, cache.Value("x:gen:1"))
			require.Positive(t, cache.Client.TTL(t.Context(), "x:gen:1").Val())
			require.Empty(t, cache.Present("x:gen:2"))
		}
		stale := fillIndirect(t, cache, 1)
		insert(db, 1, 2)
		gone(t, cache, stale...)
		require.Empty(t, w.settle().DeadLetters)
		bumps("7") // once for each pass

		fillIndirect(t, cache, 1)
		require.Contains(t, w.run(0, "check"), "0 errors, 1 warning; 1 with keys in the cache", "its set has no TTL")
		require.Contains(t, w.run(0, "replay", "--from", position, "--dry-run"), "members of x:tag:1")
		kept(t, cache, stale...)
		w.run(0, "replay", "--from", position)
		require.Empty(t, cache.Present(stale...))
		bumps("7")

		fillIndirect(t, cache, 1)
		w.run(0, "purge", "--rule", "r")
		require.Empty(t, cache.Present(stale...))
		bumps("6")

		// What is no set, or no counter, is parked until it is one.
		cache.Fill("x:tag:3", "x:gen:3", "m:a3")
		insert(db, 3, 3)
		w.settle()
		refused := 0
		for _, l := range w.parked("refused") { // one for each node
			refused += l.Count
		}
		require.Equal(t, 2, refused)
		require.NoError(t, cache.Client.Del(t.Context(), "x:tag:3").Err())
		fillIndirect(t, cache, 3)
		w.run(0, "dead-letters", "retry")
		require.Empty(t, cache.Present("m:a3"))
		require.Equal(t, "7", cache.Value("x:gen:3"))
	})
}

func TestCountersAndGenerationsOutlastAnOutageOfMemcached(t *testing.T) {
	t.Parallel()
	db, nodes := mysqlWithP(t), lab.StartMemcached(t, 2)
	link := lab.NewLink(t, nodes.Nodes[1].Addr)
	first, second := nodes.Only(0), nodes.Only(1)
	w := startWorker(t, settings(db.Source(), lab.Map{"type": "memcached", "addresses": []string{nodes.Nodes[0].Addr, link.Addr}},
		`[{name: r, table: p, vars: {site: {cached: flush}}, keys: ["{site}:p:{id}", {bump: "gen:{id}"}]}]`))
	second.Store("flush", "42")
	second.Store("gen:1", "5")
	first.Fill("42:p:1")
	link.Cut()
	insert(db, 1, 1)
	w.parked("failed")
	link.Mend()
	gone(t, first, "42:p:1")
	w.parked()
	require.Regexp(t, `^([6-9]|\d\d)$`, second.Value("gen:1"))
	require.Empty(t, first.Present("gen:1"))
}

func TestAHugeSetHoldsUpNoOtherKey(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	for from := 0; from < 1_000_000; from += 10_000 {
		cache.Nodes[0].Do("eval", `for i = ARGV[1] + 1, ARGV[1] + 10000 do
			redis.call('sadd', 'tag:1', 'q:' .. i) if i % 10 == 0 then redis.call('set', 'q:' .. i, 1) end end return 1`, 0, from)
	}
	cache.Nodes[0].Do("sadd", "tag:2", "small")
	w := newWorkerOf(t, plainBinary(), settings(db.Source(), cache.Settings(), `[{name: r, table: p, keys: ["p:{id}", {members_of: "tag:{id}"}]}]`).With(lab.Map{"delete_again_after": []string{}}))
	w.Start()
	cache.Fill("small", "p:2")
	insert(db, 1, 1)
	cache.Nodes[0].AwaitReply("cmdstat_sscan", "info", "commandstats")
	insert(db, 2, 2)
	gone(t, cache, "small", "p:2")
	require.NotEqual(t, "3", cache.Nodes[0].Do("dbsize"), "the large set was waited for")
	require.Empty(t, w.settle().DeadLetters)
	require.Equal(t, "3", cache.Nodes[0].Do("dbsize"), "the sets and the marker")
	require.Less(t, w.PeakMemory(), int64(100<<20))
}
