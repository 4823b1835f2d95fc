//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
)

// The tests in this file run with default settings, and count what a purge costs the application.

// hotKeys are stored again as soon as a reader misses them.
type hotKeys struct {
	t     *testing.T
	cache lab.Cache
	keys  []string

	mu     sync.Mutex
	misses map[string]int
}

func heat(t *testing.T, cache lab.Cache, keys ...string) *hotKeys {
	h := &hotKeys{t: t, cache: cache, keys: keys, misses: map[string]int{}}
	cache.Fill(keys...)
	ctx, stop := context.WithCancel(t.Context())
	var reader sync.WaitGroup
	reader.Go(func() { _ = wait.Every(ctx, 100*time.Millisecond, func() { h.read() }) })
	t.Cleanup(func() { stop(); reader.Wait() })
	return h
}

// read returns how often each key has been missed so far.
func (h *hotKeys) read() map[string]int {
	h.mu.Lock()
	defer h.mu.Unlock()
	if present, err := h.cache.Find(h.keys...); err == nil {
		for _, key := range h.keys {
			if !slices.Contains(present, key) {
				h.misses[key]++
				h.cache.Fill(key)
			}
		}
	}
	return maps.Clone(h.misses)
}

// cost requires that each of some keys has been missed so often.
func (h *hotKeys) cost(least, most int, keys ...string) {
	h.t.Helper()
	misses := h.read()
	for _, key := range keys {
		require.Contains(h.t, h.keys, key)
		require.True(h.t, least <= misses[key] && misses[key] <= most, "%s was missed %d times, not %d to %d", key, misses[key], least, most)
	}
}

func (h *hotKeys) await(misses int, key string) {
	h.t.Helper()
	lab.Await(h.t, fmt.Sprint(misses, " misses of ", key), func() error { return unless(h.read()[key] >= misses, "there are fewer") })
}

// passesSince is the most that a scope may have had.
func passesSince(began time.Time) int { return int(time.Since(began)/(10*time.Second)) + 1 }

func tenKeys(prefix string) []string {
	keys := make([]string, 10)
	for i := range keys {
		keys[i] = fmt.Sprint(prefix, i+1)
	}
	return keys
}

func TestANodeThatMissesMoreThanTheCapGetsItsDeletesAndCostsNoOtherKey(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		const rows = 130_000
		db, all := mysqlWithP(t), lab.StartMemcached(t, 3)
		well, sick, link := all.Only(0, 1), all.Only(2), lab.NewLink(t, all.Nodes[2].Addr)
		cache := lab.Map{"type": "memcached", "addresses": []string{all.Nodes[0].Addr, all.Nodes[1].Addr, link.Addr}}
		w := newWorkerOf(t, plainBinary(), settings(db.Source(), cache, ruleP).With(queue).With(defaults))
		w.Start()
		unchanged := keysP(-20, -1)
		onWell, onSick := heat(t, well, unchanged...), heat(t, sick, unchanged...)
		missed := slices.Concat(keysP(1, 100), keysP(rows-100, rows))
		sick.Fill(missed...)

		link.Stall()
		clears(t, db, well, 1, 100)
		require.Equal(t, link.Addr, w.parked("failed")[0].Node)
		link.Cut()
		insert(db, 101, rows-1)
		clears(t, db, well, rows, rows)
		w.settle()
		w.Kill()
		w.Start()
		open := w.parked("failed")
		require.True(t, slices.ContainsFunc(open, func(l status.Letter) bool { return l.Rule == "" && l.Node == link.Addr }), "%+v", open)
		link.Mend()
		w.parked()
		require.Empty(t, sick.Present(missed...))
		onWell.cost(0, 0, unchanged...)
		onSick.cost(0, 0, unchanged...)
		require.Zero(t, w.Metric("invalidator_gaps_total"))
	})
}

func TestKeysThatMemcachedCannotHoldCostNoOtherKeyHoweverManyCome(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartMemcached(t, 1)
		w := newWorkerOf(t, plainBinary(), settings(db.Source(), cache.Settings(), `[{name: r, table: p, keys: ["p:{id}", "{id}`+strings.Repeat("x", 250)+`"]}]`).With(queue).With(defaults))
		w.Start()
		hot := heat(t, cache, "p:0")
		insert(db, 1, 101_000)
		clears(t, db, cache, 101_001, 101_010)
		open := w.settle().DeadLetters
		require.Len(t, open, 1)
		require.EqualValues(t, "refused", open[0].Type)
		require.GreaterOrEqual(t, open[0].Count, 101_010)
		require.Zero(t, w.Metric("invalidator_gaps_total"))
		hot.cost(0, 0, "p:0")
	})
}

func TestAGapThatRecursCostsOnlyItsOwnScopeAndOnlyOnceInTenSeconds(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t, "--binlog-row-image=MINIMAL"), lab.StartRedis(t, lab.Redis)
		db.Exec(`CREATE TABLE o (id INT PRIMARY KEY, owner VARCHAR(9), n INT); INSERT INTO o VALUES (1, 'ann', 0), (2, 'bo', 0);
			CREATE TABLE shop_a LIKE p; CREATE TABLE shop_b LIKE p`)
		w := startWorker(t, settings(db.Source(), cache.Settings(), `[
			{name: orders, table: o, keys: ["order:{id}", "owner:{owner}"]},
			{name: shops, table: "shop_*", keys: ["shop:{$1}:{id}"]}]`).With(queue).With(defaults))
		hot := heat(t, cache, "order:2", "owner:bo", "shop:a:1", "shop:b:1")
		reads := func() (n int) {
			require.NoError(t, db.DB.QueryRow(`SELECT COALESCE(SUM(count_star), 0) FROM performance_schema.events_statements_summary_by_digest
				WHERE digest_text LIKE 'SELECT %owner% FROM %o%' AND digest_text NOT LIKE '%performance_schema%'`).Scan(&n))
			return n
		}
		before, began := reads(), time.Now()
		db.Exec("TRUNCATE shop_b")
		lab.Await(t, "a third pass", func() error {
			db.Exec("UPDATE o SET n = n + 1 WHERE id = 1; TRUNCATE shop_a")
			time.Sleep(time.Second)
			return unless(hot.read()["shop:a:1"] >= 3, "there are fewer")
		})
		hot.cost(0, 0, "order:2")
		hot.cost(1, 2, "shop:b:1")
		hot.cost(2, passesSince(began), "owner:bo", "shop:a:1")
		t.Logf("%d queries of the table in %v", reads()-before, time.Since(began))
		require.LessOrEqual(t, reads()-before, 2*passesSince(began), "a reading takes a query for its one page, and may take one to find its end")
		w.shows(`problems.#(kind=="recurring")#.what`, "binlog_row_image")
	})
}

func TestARestartRepeatsNoPurgeAndEachScopeWaitsOnlyForItsOwnObstacle(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis, "--user", "worker", "on", ">secret", "~*", "&*", "+@all", "-hscan")
		server := cache.Nodes[0]
		db.Exec("ALTER TABLE p ADD name VARCHAR(9), ADD price DECIMAL(3, 2); INSERT INTO p VALUES (1, 0, 'ann', 1)")
		w := startWorker(t, settings(db.Source(), cache.Settings().With(lab.Map{"user": "worker", "password": "secret"}), `[
			{name: plain, table: p, keys: ["p:{id}"]},
			{name: doubtful, table: p, keys: ["user:{name}", "card:{id}"]},
			{name: hashes, table: p, keys: [{key: "h:{n}", field: "{id}"}]},
			{name: sets, table: p, keys: [{members_of: "set:{id}"}]}]`).With(queue).With(defaults))
		server.Do("hset", "h:0", "1", "cached")
		server.Do("sadd", "set:1", "member")
		purged := []string{"p:1", "user:ann", "card:1", "member"}
		hot := heat(t, cache, append([]string{"user:lock", "set:2"}, purged...)...) // set:2 has the wrong type
		db.Exec("ALTER TABLE p MODIFY price DECIMAL(3, 1)")
		obstacles := func() {
			hot.await(2, "card:1")
			byRule := map[string]string{}
			for _, l := range w.parked("alter") {
				byRule[l.Rule] = l.Obstacle
			}
			require.Len(t, byRule, 3)
			require.Contains(t, byRule["doubtful"], "1 keys")
			require.Contains(t, byRule["hashes"], "hscan")
			require.Contains(t, byRule["sets"], "WRONGTYPE")
		}
		obstacles()
		hot.cost(2, 2, purged...)

		// Once the worker has scanned again and again, the passes that were whole would have been repeated.
		require.Zero(t, w.Stop())
		scans := calls(server, "scan")
		w.Start()
		lab.Await(t, "recounts", func() error { return unless(calls(server, "scan") >= scans+4, "there are fewer") })
		obstacles()
		hot.cost(2, 2, "p:1", "user:ann", "card:1")
		hot.cost(0, 0, "user:lock", "set:2")

		server.Do("acl", "setuser", "worker", "+hscan")
		server.AwaitReply("0", "exists", "h:0")
	})
}

func TestTenKeysDoNotWaitForAPurgeOfThreeHundredThousand(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		db.Exec("CREATE TABLE q LIKE p")
		w := newWorkerOf(t, plainBinary(), settings(db.Source(), cache.Settings(), `[
			{name: large, table: p, keys: ["p:{id}"]}, {name: beside, table: p, keys: ["beside:{id}"]}, {name: behind, table: q, keys: ["behind:{id}"]}]`).With(queue).With(defaults))
		w.Start()
		cache.Nodes[0].Do("eval", "for i = 1, 300000 do redis.call('set', 'p:' .. i, 1) end return 1", 0)
		cache.Fill(slices.Concat(tenKeys("beside:"), tenKeys("behind:"))...)
		db.Exec("TRUNCATE p")
		gone(t, cache, tenKeys("beside:")...)
		db.Exec("TRUNCATE q")
		gone(t, cache, tenKeys("behind:")...)
		require.NotEmpty(t, cache.Present(keysP(1, 1000)...), "the large purge has not ended")
	})
}

func TestSlotsThatMoveHoldUpNoPatternAndCostTheOtherNodesNothing(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedisCluster(t)
		from, to, idle, added := cache.Nodes[0], cache.Nodes[1], cache.Nodes[2], cache.AddNode()
		db.Exec("CREATE TABLE q LIKE p")
		w := newWorkerOf(t, plainBinary(), settings(db.Source(), cache.Settings(), `[
			{name: r, table: p, keys: ["p:{id}", "{{b}}:{id}"]}, {name: pages, table: q, keys: [{pattern: "pages:{id}:*"}]}]`).With(queue).With(defaults))
		w.Start()

		// The slot of {b} is left half moved, to a server that has no other.
		cache.Fill("{b}:1", "{b}:2")
		slot := beginMove(from, added, "{b}")
		from.Do("migrate", "127.0.0.1", added.Port, "{b}:1", 0, 5000)
		cache.Fill(keysP(1, 100)...)
		onIdle := idle.Client.Keys(t.Context(), "p:*").Val()
		hot := heat(t, cache, onIdle...)

		// Meanwhile keys keep moving between two primaries, more often than any scan.
		stop := keepMoving(t, cache, from, to)
		db.Exec("TRUNCATE p")
		gone(t, cache, slices.DeleteFunc(keysP(1, 100), func(key string) bool { return slices.Contains(onIdle, key) })...)
		added.AwaitReply("[]", "cluster", "getkeysinslot", slot, 10)
		for id := 1; id <= 10 || hot.read()[onIdle[0]] < 2; id++ {
			pages := tenKeys(fmt.Sprint("pages:", id, ":"))
			cache.Fill(pages...)
			db.Exec(fmt.Sprint("INSERT INTO q VALUES (", id, ", 0)"))
			gone(t, cache, pages...)
			time.Sleep(500 * time.Millisecond)
		}
		stop()
		w.parked()
		hot.cost(2, 2, onIdle...)
	})
}

// beginMove starts to move the slot of a key, and returns it.
func beginMove(from, to *lab.RedisNode, key string) (slot string) {
	slot = from.Do("cluster", "keyslot", key)
	to.Do("cluster", "setslot", slot, "importing", from.Do("cluster", "myid"))
	from.Do("cluster", "setslot", slot, "migrating", to.Do("cluster", "myid"))
	return slot
}

// keepMoving has one primary hand keys of a slot to another, until its result is called.
func keepMoving(t *testing.T, cache *lab.RedisCache, from, to *lab.RedisNode) (stop func()) {
	const key = "{moving1}"
	cache.Fill(key)
	beginMove(from, to, key)
	ctx, cancel := context.WithCancel(t.Context())
	var mover sync.WaitGroup
	mover.Go(func() {
		_ = wait.Every(ctx, time.Millisecond, func() { from.Do("migrate", "127.0.0.1", to.Port, key, 0, 60_000, "copy", "replace") })
	})
	stop = func() { cancel(); mover.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestACacheWhoseBacklogFillsTheLogIsPurgedAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	const rows = 50_000
	db, well, sick := mysqlWithP(t), lab.StartRedis(t, lab.Redis), lab.StartRedis(t, lab.Redis)
	link := lab.NewLink(t, sick.Nodes[0].Addr)
	w := newWorkerOf(t, plainBinary(), lab.Map{
		"queue_limit": "8MiB", "sources": lab.Map{"db": db.Source()},
		"caches": lab.Map{"well": well.Settings(), "sick": lab.Map{"type": "redis", "addresses": link.Addr}},
		"rules":  parse(`[{name: r, table: p, cache: well, keys: ["p:{id}"]}, {name: s, table: p, cache: sick, keys: ["` + long + long + `{id}"]}]`),
	}.With(defaults))
	w.Start()
	hot, missed := heat(t, well, "p:0"), []string{long + long + "1", fmt.Sprint(long, long, rows/2), fmt.Sprint(long, long, rows)}
	sick.Fill(append(missed, "session:1")...)
	link.Cut()
	insert(db, 1, rows)
	clears(t, db, well, rows+1, rows+1)
	w.shows("dead_letters.0.kind", "history")
	open, err := w.stored()
	require.NoError(t, err)
	for _, l := range open.DeadLetters {
		require.Equal(t, "sick", l.Cache)
	}
	link.Mend()
	gone(t, sick, missed...)
	w.parked()
	kept(t, sick, "session:1")
	hot.cost(0, 0, "p:0")
}

func TestAGapIsPurgedAndAWorkerStartsThoughNothingCanBeStored(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(queue).With(defaults))
		w.shows("replicas.0.sources.0.state", "streaming")
		require.Zero(t, w.Stop())
		roomy := w.Cmd
		if queue["kafka"] != nil {
			spoil(t, w, queue, "checkpoints")
			spoil(t, w, queue, "dead-letters")
		} else { // no file may grow, as on a full disk; so the worker logs through a pipe
			w.Cmd = exec.Command("bash", "-c", `exec > >(cat) 2>&1; ulimit -f 0; exec "$0" run`, roomy.Path)
			w.Cmd.Env = roomy.Env
		}
		cache.Fill("p:1", "p:2", "session:1")
		insert(db, 1, 1)
		w.Launch()
		gone(t, cache, "p:1")
		kept(t, cache, "p:2")
		db.Exec("TRUNCATE p")
		gone(t, cache, "p:2")
		w.shows("problems", "Positions cannot move")
		kept(t, cache, "session:1")
		w.Kill()
		w.Cmd = roomy
	})
}

func TestANewColumnCostsEachKeyOneMissSpreadOverTime(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(queue).With(defaults))
		keys := keysP(1, 400)
		hot := heat(t, cache, append(keys, "session:1")...)
		began := time.Now()
		db.Exec("ALTER TABLE p ADD colour INT")
		w.shows("dead_letters.0.kind", "columns")
		lab.Await(t, "every key to be missed", func() error {
			missed := len(hot.read())
			require.LessOrEqual(t, float64(missed), max(time.Since(began).Seconds()-10, 0)*100+20, "100 keys a second, from the last repeat on")
			return unless(missed == len(keys), "%d are", missed)
		})
		w.parked()
		hot.cost(1, 1, keys...)
		hot.cost(0, 0, "session:1")
	})
}

func TestKeysGoThoughTheStateIsLostAndTheMarkersAreEvicted(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(queue).With(defaults))
		require.Empty(t, w.settle().DeadLetters, "the cache was empty")
		require.Zero(t, w.Stop())
		require.NoError(t, os.RemoveAll(w.Path("invalidator-state")))
		if queue["kafka"] != nil {
			deleteTopic(t, topicOf(queue, "checkpoints"))
			deleteTopic(t, topicOf(queue, "dead-letters"))
		}
		cache.Nodes[0].Do("flushall")
		hot := heat(t, cache, "p:1", "session:1")
		insert(db, 1, 1)
		w.Start()
		w.shows("healed.0.kind", "start")
		hot.cost(1, 1, "p:1")
		hot.cost(0, 0, "session:1")
	})
}

func TestALogThatIsRemovedWithDeletesPendingIsAGap(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		link := lab.NewLink(t, cache.Nodes[0].Addr)
		w := startWorker(t, settings(db.Source(), lab.Map{"type": "redis", "addresses": link.Addr}, ruleP).With(queue).With(defaults))
		cache.Fill("p:1", "session:1")
		link.Cut()
		insert(db, 1, 1)
		w.reaches(1, "invalidator_queue_lag_records")
		require.Zero(t, w.Stop())
		require.NoError(t, os.RemoveAll(w.Path("invalidator-state/log")))
		if queue["kafka"] != nil {
			deleteTopic(t, topicOf(queue, "invalidations"))
		}
		link.Mend()
		w.Start()
		gone(t, cache, "p:1")
		w.reaches(1, "invalidator_gaps_total", `kind="history"`)
		kept(t, cache, "session:1")
	})
}

func TestOldKeysThatSwapdbBringsInAreAGapAndASwapOfOtherDatabasesIsNone(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		server := cache.Nodes[0]
		w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(queue).With(defaults))
		marked(w, server)
		cache.Fill("p:1", "session:1")
		server.Do("swapdb", 2, 3)
		marked(w, server)
		require.Zero(t, w.Metric("invalidator_gaps_total"))
		server.Do("move", "p:1", 1)
		server.Do("move", "session:1", 1)
		server.Do("swapdb", 0, 1)
		gone(t, cache, "p:1")
		w.reaches(1, "invalidator_gaps_total", `kind="history"`)
		kept(t, cache, "session:1")
	})
}

func TestExcludedKeysStayWhateverNamesThem(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		db.Exec("CREATE TABLE settings (name VARCHAR(9) PRIMARY KEY); INSERT INTO settings VALUES ('theme')")
		excluding := cache.Settings().With(lab.Map{"prefix": "app:", "exclude_keys": []string{"session:*", "settings:lock", "p:2"}})
		w := startWorker(t, settings(db.Source(), excluding, `[
			{name: r, table: p, keys: ["p:{id}", {pattern: "*:{id}"}, {members_of: "set:{id}:keys"}]},
			{name: s, table: settings, keys: [{key: "settings:{name}", purge_match: "settings:*"}]}]`).With(queue).With(defaults))
		excluded := []string{"app:session:1", "session:member", "app:settings:lock", "app:p:2"}
		cache.Fill(append([]string{"app:page:1", "member", "app:settings:theme", "app:settings:draft", "app:settings:jobs", "named"}, excluded...)...)
		require.Contains(t, w.run(0, "check"), `no row spells 2 of the keys under the purge_match "settings:*"`)
		require.Regexp(t, `app:session:<n> +\(excluded\)`, w.run(0, "keys"))

		cache.Nodes[0].Do("sadd", "app:set:2:keys", "member", "session:member")
		db.Exec("INSERT INTO p (id) VALUES (2); INSERT INTO p (id) VALUES (1); TRUNCATE settings")
		if queue["kafka"] != nil {
			produce(t, topicOf(queue, "invalidations"), 0, `{"v": 1, "deletes": [{"rule": "r", "op": "key", "keys": ["app:session:1", "named"]}]}`)
			gone(t, cache, "named")
		}
		gone(t, cache, "app:page:1", "app:settings:theme", "app:settings:draft", "member")
		kept(t, cache, excluded...)
	})
}
