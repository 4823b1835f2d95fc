//go:build e2e

package e2e

import (
	"bufio"
	"context"
	"encoding/base64"
	"flag"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/memcache"
)

func TestMemcachedThroughTwemproxyNeverGetsAnUnfitKey(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartMemcached(t, 3).BehindTwemproxy()
	db.Exec("CREATE TABLE names (name VARCHAR(300))")
	w := startWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: p, keys: ["p:{id}"]}, {name: n, table: names, keys: ["{name}"]}]`))
	clears(t, db, cache, 1, 3000)
	cache.Fill("a", "fine")
	db.Exec("INSERT INTO names VALUES ('a 0'), (?), (REPEAT('x', 251)), (''), ('fine')", "x\r\nflush_all")
	gone(t, cache, "fine")
	refused := 0
	for _, letter := range w.settle().DeadLetters {
		require.EqualValues(t, "refused", letter.Type)
		refused += letter.Count
	}
	require.Equal(t, 4, refused)
	kept(t, cache, "a")
	require.Equal(t, 1.0, w.Metric("invalidator_cache_nodes", `state="up"`))
	require.Contains(t, w.run(1, "purge", "--rule", "r"), "a proxy cannot list keys")
}

func TestAPurgeOfMemcachedMissesNothing(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartMemcached(t, 1)
	w := newWorker(t, settings(db.Source(), cache.Settings(), ruleP))
	keys := keysP(1, 60_000)
	cache.Fill(append(keys, "p:x")...)
	require.Contains(t, w.run(0, "purge", "--rule", "r", "--dry-run"), "would delete 60000 keys")
	kept(t, cache, "p:1")
	w.run(0, "purge", "--rule", "r")
	require.Equal(t, []string{"p:x"}, cache.Present(append(keys, "p:x")...))
}

func TestMemcachedHitsAreExactForEachRule(t *testing.T) {
	t.Parallel()
	direct := lab.StartMemcached(t, 1)
	for _, cache := range []*lab.MemcachedCache{direct, direct.BehindTwemproxy()} {
		sink, err := memcache.New(memcache.Options{Addresses: cache.Settings()["addresses"].([]string)})
		require.NoError(t, err)
		defer sink.Close()
		sink.Probe(t.Context(), nil) // which finds out whether the node has the meta commands
		cache.Fill(keysP(1, 3000)...)
		var batch []sinks.Delete
		for i, key := range keysP(1, 5000) {
			batch = append(batch, sinks.Delete{Key: key, Rule: []string{"a", "b", "b"}[i%3]})
		}
		result, err := sink.Delete(t.Context(), batch)
		require.NoError(t, err)
		require.Equal(t, sinks.Result{Hits: map[string]int{"a": 1000, "b": 2000}}, result)
		require.Empty(t, cache.Present(keysP(1, 3000)...))
	}
}

func TestKeysThatDjangoFillsAreCleared(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartMemcached(t, 3)
	django := func(verb string) string {
		cmd := lab.Django.Python(t, "testdata/django_cache.py", verb, cache.Nodes[0].Addr, cache.Nodes[1].Addr, cache.Nodes[2].Addr)
		return strings.TrimSpace(lab.Output(t, cmd))
	}
	config := func(placement string) lab.Map {
		return settings(db.Source(), cache.Settings().With(lab.Map{"placement": placement, "prefix": "shop:1:"}),
			`[{name: r, table: p, vars: {vary: "{id}:"}, keys: ["product:{id}", "template.cache.card.{vary|md5}"]}]`)
	}
	insert(db, 1, 100)
	django("fill")
	require.Equal(t, "200", django("count"))

	w := newWorker(t, config("gomemcache"))
	require.Contains(t, w.run(1, "check"), "lie on another node than placement gomemcache predicts")
	w.Configure(config("pymemcache"))
	require.Contains(t, w.run(0, "check"), "100 of 100")
	w.Start()
	db.Exec("UPDATE p SET n = 1 WHERE id <= 90")
	w.settle()
	require.Equal(t, "20", django("count"))
}

var outage = flag.Duration("outage", 10*time.Second, "how long one Memcached node stays dead")

// It logs, for each tenth of the outage, how fast the other nodes are served.
func TestOneDeadNodeOfThreeHoldsUpNeitherTheOthersNorMemory(t *testing.T) {
	t.Parallel()
	db, all := mysqlWithP(t), lab.StartMemcached(t, 3)
	w := newWorkerOf(t, plainBinary(), settings(db.Source(), all.Settings(), ruleP).With(defaults))
	w.Start()
	well, next := all.Only(0, 1), 1
	unchanged := heat(t, well, keysP(-20, -1)...)
	for tenth := range 11 {
		var waits []time.Duration
		for end := time.Now().Add(*outage / 10); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
			well.Fill(keysP(next+199, next+199)...)
			started := time.Now()
			insert(db, next, next+199)
			gone(t, well, keysP(next+199, next+199)...)
			waits, next = append(waits, time.Since(started)), next+200
		}
		slices.Sort(waits)
		t.Logf("after %d tenths: %d rows, median write to delete %v, peak memory %d MiB", tenth, next-1, waits[len(waits)/2].Round(10*time.Microsecond), w.PeakMemory()>>20)
		all.Nodes[2].Kill()
	}
	w.reaches(1, "invalidator_dead_letters")
	require.Zero(t, w.Metric("invalidator_cache_waiting_seconds"))
	unchanged.cost(0, 0, keysP(-20, -1)...)
	require.Less(t, w.PeakMemory(), int64(128<<20))
}

func TestANodeThatLeavesDNSReturnsWithItsMarker(t *testing.T) {
	t.Parallel()
	cache := lab.StartMemcached(t, 1)
	node := cache.Nodes[0]
	// A second pod: another address, the same port.
	other := lab.NewProcess(t)
	other.Addr, other.Cmd = "127.0.0.2:"+node.Port, lab.Memcached.Command(t, "memcached", slices.Concat([]string{"-l", "127.0.0.2"}, node.Cmd.Args[3:])...)
	other.Start()
	var members atomic.Pointer[[]string]
	sink, err := memcache.New(memcache.Options{
		Addresses:  []string{"dns+pods:" + node.Port},
		LookupHost: func(context.Context, string) ([]string, error) { return *members.Load(), nil },
	})
	require.NoError(t, err)
	defer sink.Close()
	round := func(marker string, hosts ...string) (found []string) {
		members.Store(&hosts)
		for _, n := range sink.Probe(t.Context(), []string{"m"}).Nodes {
			found = append(found, n.Markers["m"])
		}
		sink.Mark(t.Context(), map[string]string{"m": marker})
		return found
	}
	require.Equal(t, []string{"", ""}, round("1", "127.0.0.1", "127.0.0.2"))
	require.Equal(t, []string{"1"}, round("2", "127.0.0.2"))
	require.Equal(t, []string{"1", "2"}, round("3", "127.0.0.1", "127.0.0.2"))
}

func TestAKeyThatAClientStoredInBase64IsDeletedInTheSameWay(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartMemcached(t, 1)
	db.Exec("CREATE TABLE names (name VARCHAR(30))")
	w := startWorker(t, settings(db.Source(), cache.Settings(), `[{name: n, table: names, keys: ["n:{name}"]}]`))
	conn, err := net.Dial("tcp", cache.Nodes[0].Addr)
	require.NoError(t, err)
	defer conn.Close()
	replies := bufio.NewReader(conn)
	ask := func(format, key string) string {
		_, err := fmt.Fprintf(conn, format, base64.StdEncoding.EncodeToString([]byte(key)))
		require.NoError(t, err)
		reply, err := replies.ReadString('\n')
		require.NoError(t, err)
		return reply[:2]
	}
	for _, key := range []string{"n:ann lee", "n:bo lee"} {
		require.Equal(t, "HD", ask("ms %s 1 b\r\nx\r\n", key))
	}
	db.Exec("INSERT INTO names VALUES ('ann lee')")
	lab.Await(t, "the key to go", func() error { return unless(ask("mg %s b\r\n", "n:ann lee") == "EN", "it is there") })
	require.Empty(t, w.settle().DeadLetters)
	require.Equal(t, "HD", ask("mg %s b\r\n", "n:bo lee"))
}
