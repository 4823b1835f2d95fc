//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

// statements counts those of some kinds that a server has run, prepared or not.
func statements(t *testing.T, db *lab.MySQL, kinds ...string) (sum int) {
	for _, kind := range kinds {
		var name string
		var n int
		require.NoError(t, db.DB.QueryRow("SHOW GLOBAL STATUS LIKE ?", "Com_"+kind).Scan(&name, &n))
		sum += n
	}
	return sum
}

func TestALockedTableHoldsUpOnlyTheRulesThatReadIt(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	db.Exec("CREATE TABLE q (id INT PRIMARY KEY, p INT, KEY (p))")
	db.Exec("INSERT INTO q VALUES (7, 1)")
	w := startWorker(t, settings(db.Source(), cache.Settings(), `[
		{name: r, table: t.p, keys: ["p:{id}"]},
		{name: l, table: t.p, lookup: {sql: "SELECT id AS q_id FROM t.q WHERE p = {id}", timeout: 1h}, keys: ["q:{q_id}"]}]`))
	unlock := db.Lock("q")
	cache.Fill("q:7")
	for id := 1; id <= 20; id++ {
		clears(t, db, cache, id, id)
	}
	kept(t, cache, "q:7")
	unlock()
	gone(t, cache, "q:7")
	require.Empty(t, w.settle().DeadLetters)
}

func TestOneQueryServesManyRows(t *testing.T) {
	t.Parallel()
	const rows = 16_000
	for name, rule := range map[string]string{
		"depends_on": `[{name: r, table: t.q, keys: ["q:{id}"], depends_on: [{table: p, match: {id: p}}]}]`,
		"lookup":     `[{name: r, table: t.p, lookup: {sql: "SELECT id AS q_id FROM t.q WHERE p = {id}"}, keys: ["q:{q_id}"]}]`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
			insert(db, 1, rows)
			db.Exec("CREATE TABLE q (id INT PRIMARY KEY, p INT, KEY (p)) SELECT id, id AS p FROM p")
			w := startWorker(t, settings(db.Source(), cache.Settings(), rule))
			keys := keysP(1, rows)
			for i := range keys {
				keys[i] = "q" + keys[i][1:]
			}
			cache.Fill(keys...)
			before := statements(t, db, "select")
			db.Exec("UPDATE p SET n = 1")
			gone(t, cache, keys...)
			queries := statements(t, db, "select") - before
			t.Logf("%d queries for %d rows", queries, rows)
			require.Positive(t, queries)
			require.Less(t, queries, rows/20)
			require.Empty(t, w.settle().DeadLetters)
		})
	}
}

func TestDDLReadsOnlyItsOwnTableAgain(t *testing.T) {
	t.Parallel()
	const tables = 300
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
	for i := range tables {
		db.Exec(fmt.Sprintf("CREATE TABLE p%d LIKE p", i))
	}
	w := startWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: "t.p*", keys: ["p:{id}"]}]`))
	clears(t, db, cache, 1, 1)
	w.settle()
	work := func() int { return statements(t, db, "select", "show_create_table") }
	before := work()
	require.Greater(t, before, tables, "each was read at the start")
	for i := range 5 {
		db.Exec(fmt.Sprintf("ALTER TABLE p%d ADD c INT", i))
		db.Exec(fmt.Sprintf("CREATE TABLE pnew%d LIKE p", i))
		clears(t, db, cache, 2+i, 2+i)
	}
	require.Less(t, work()-before, 2*tables, "queries for ten statements")
	w.settle()
	w.parked("columns")
}

func TestACheckpointDoesNotGrowWithTheCollections(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartMongo(t, 1), redisThatKeeps(t, bystander, unchanged)
	w := startWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, collection: "t.u*", keys: ["p:{_id}"]}]`))
	create := func(from, to int) int {
		cache.Fill(keysP(from, to)...)
		for id := from; id <= to; id++ {
			db.Exec(fmt.Sprintf(`{"insert": "u%d", "documents": [{"_id": %[1]d}]}`, id))
		}
		gone(t, cache, keysP(from, to)...)
		require.Empty(t, w.settle().DeadLetters)
		require.Zero(t, w.Stop())
		defer w.Start()
		return w.CheckpointBytes("db")
	}
	few := create(100, 129)
	require.Less(t, create(130, 249), few*3/2)
	require.Empty(t, w.settle().DeadLetters)
}

func TestPatternsThatWaitForAScanHoldUpNoKey(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
		db.Exec("CREATE TABLE feeds LIKE p")
		cache.Fill(keysP(-50_000, -1)...)
		// A scan takes hours, and the patterns 40 MiB.
		rules := `[{name: r, table: t.p, keys: ["p:{id}"]}, {name: f, table: t.feeds, keys: [{pattern: "p:*:` + strings.Repeat("x", 2000) + `{id}"}]}]`
		w := startWorker(t, settings(db.Source(), cache.Settings().With(lab.Map{"scan_rate": 1}), rules).With(queue))
		clears(t, db, cache, 1, 20_000)
		db.Exec("INSERT INTO feeds SELECT * FROM p")
		for id := 20_001; id <= 20_010; id++ {
			clears(t, db, cache, id, id)
		}
		w.parked()
	})
}

func TestAFrozenBrokerAtTheHeadOfTheListHoldsUpNothing(t *testing.T) {
	t.Parallel()
	db, cache, queue := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged), onKafka(t)
	frozen := lab.NewLink(t, broker().Addr)
	frozen.Stall()
	queue["kafka"] = lab.Map{"brokers": []string{frozen.Addr, broker().Addr}}
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(queue))
	clears(t, db, cache, 1, 10)
	require.NotContains(t, w.Log(), "timeout")
}

func TestAClusterNodeThatTakesNoWritesIsPassedOverUntilItDoes(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedisCluster(t)
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP))
	paused, keys := cache.Nodes[2], keysP(1, 100)
	cache.Fill(keys...)
	own := paused.Client.Keys(t.Context(), "p:*").Val()
	paused.Do("client", "pause", 3_600_000, "write")
	insert(db, 1, 100)
	gone(t, cache, slices.DeleteFunc(keys, func(key string) bool { return slices.Contains(own, key) })...)
	w.shows("caches.0.nodes", "takes no deletes")
	w.parked("failed") // its retries did not wait for it
	kept(t, cache, own...)
	paused.Do("client", "unpause")
	gone(t, cache, own...)
	w.parked()
}

func TestMongoDBResumesBehindALongRunOfUnwatchedWrites(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartMongo(t, 1, "--setParameter", "enableTestCommands=1"), redisThatKeeps(t, bystander, unchanged)
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleU))
	w.settle()
	require.Zero(t, w.Stop())
	cache.Fill("p:1")
	db.Exec(`{"insert": "u", "documents": [{"_id": 1}]}`)
	// The server takes as long over each opening as it would over millions of writes.
	db.Admin(`{"configureFailPoint": "failCommand", "mode": "alwaysOn",
		"data": {"failCommands": ["aggregate"], "blockConnection": true, "blockTimeMS": 11000}}`)
	w.Launch()
	gone(t, cache, "p:1")
	w.parked()
}

func TestATransactionalProducerInOurTopicRaisesNoGap(t *testing.T) {
	t.Parallel()
	db, cache, queue := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged), onKafka(t)
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(queue))
	record := func(key string) string {
		return `{"v": 1, "deletes": [{"rule": "r", "op": "key", "keys": ["` + key + `"]}]}`
	}
	cache.Fill("a", "c")
	lab.Output(t, lab.Kafka.Java(t, "testdata/Transactional.java", broker().Addr, topicOf(queue, "invalidations"),
		"commit", record("a"), "abort", record("b"), "commit", record("c")))
	gone(t, cache, "a", "c")
	require.Empty(t, w.settle().DeadLetters)
}

func TestHugeRowsAndTransactionsTakeBoundedMemory(t *testing.T) {
	t.Parallel()
	for name, program := range map[string]lab.Program{"mysql": lab.MySQL84, "mariadb": lab.MariaDB} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, cache := lab.StartMySQL(t, program, program.Recommended("--max-allowed-packet=1G")...), redisThatKeeps(t, bystander, unchanged)
			db.Exec("CREATE TABLE p (id INT PRIMARY KEY, b LONGBLOB)")
			db.Exec("CREATE TABLE other LIKE p")
			w := newWorkerOf(t, plainBinary(), settings(db.Source(), cache.Settings(), ruleP))
			w.Start()
			db.Exec("INSERT INTO other VALUES (1, REPEAT('x', 200000000))")
			cache.Fill(keysP(1, 3)...)
			db.Exec("INSERT INTO p VALUES (1, REPEAT('x', 40000000))")
			gone(t, cache, "p:1")

			compress := "SET GLOBAL log_bin_compress = ON"
			if name == "mysql" {
				compress = "SET SESSION binlog_transaction_compression = ON"
			}
			db.InSession(compress, "BEGIN", "INSERT INTO other VALUES (2, REPEAT('x', 200000000))", "INSERT INTO p VALUES (2, REPEAT('x', 1000))", "COMMIT")
			gone(t, cache, "p:2")
			require.Empty(t, w.settle().DeadLetters)

			db.Exec("INSERT INTO p VALUES (3, REPEAT('x', 70000000))")
			require.Contains(t, w.parked("incomplete")[0].Reason, "more than 64 MiB")
			clears(t, db, cache, 4, 4)
			t.Logf("peak memory: %d MiB", w.PeakMemory()>>20)
			require.Less(t, w.PeakMemory(), int64(160<<20))
		})
	}
}
