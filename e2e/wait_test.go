//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/invalidator/invalidator/e2e/lab"
)

// waits asks the worker's /wait, which must succeed.
func (w worker) waits() {
	w.t.Helper()
	_, err := w.Get("/wait?timeout=55s")
	require.NoError(w.t, err)
}

// team starts the one worker of the embedded queue, or with Kafka one of each role.
func team(t *testing.T, config lab.Map) []worker {
	if config["kafka"] == nil {
		return []worker{startWorker(t, config)}
	}
	return []worker{startWorker(t, config, "--role", "capture"), startWorker(t, config, "--role", "apply"), startWorker(t, config, "--role", "apply")}
}

// readsOwnWrites asks each worker in turn. A write must cost some keys, and they must be gone when the worker answers.
func readsOwnWrites(t *testing.T, workers []worker, cache lab.Cache, write func(id int), keys func(id int) []string) {
	t.Helper()
	for id := 1; id <= 12; id++ {
		cache.Fill(keys(id)...)
		write(id)
		workers[id%len(workers)].waits()
		require.Empty(t, cache.Present(keys(id)...))
	}
}

func keyP(id int) []string { return keysP(id, id) }

func TestAWaitOnMySQLOutlastsJoinsPatternsAndGaps(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), redisThatKeeps(t, bystander)
		db.Exec("CREATE TABLE q (id INT PRIMARY KEY, p INT, KEY (p)); INSERT INTO q VALUES (1, 100); CREATE TABLE parked (id INT)")
		workers := team(t, settings(db.Source(), cache.Settings().With(lab.Map{"track_patterns": false}), `[
			{name: r, table: p, keys: ["p:{id}", {pattern: "pages:{id}:*"}]},
			{name: l, table: p, lookup: {sql: "SELECT id AS other FROM q WHERE p = {id}"}, keys: ["q:{other}"]},
			{name: parked, table: parked, on_gap: {truncate: park}, keys: ["parked:{id}"]}]`).With(queue).With(defaults))
		w := workers[len(workers)-1]
		readsOwnWrites(t, workers, cache, func(id int) { insert(db, id, id) }, func(id int) []string { return append(keyP(id), fmt.Sprint("pages:", id, ":1")) })

		// A thousand callers come while a join is stuck.
		unlock := db.Lock("q")
		cache.Fill("q:1")
		insert(db, 100, 100)
		asked := func() int {
			n, err := strconv.Atoi(db.Text("SELECT VARIABLE_VALUE FROM performance_schema.global_status WHERE VARIABLE_NAME = 'Questions'"))
			require.NoError(t, err)
			return n
		}
		require.Contains(t, w.run(1, "wait", "--timeout", "300ms"), "source db has changes")
		before := asked()
		var callers sync.WaitGroup
		for n := range 1000 {
			callers.Go(func() {
				_, err := workers[n%len(workers)].Get("/wait?timeout=55s")
				assert.NoError(t, err)
			})
		}
		lab.Await(t, "the callers to wait", func() error {
			goroutines, err := w.Scrape("go_goroutines")
			return cmp.Or(err, unless(int(goroutines) > 2*1000/len(workers), "there are %v goroutines", goroutines))
		})
		unlock()
		callers.Wait()
		require.Empty(t, cache.Present("q:1"))
		require.Less(t, asked()-before, 300)

		// The command does without the worker's address.
		elsewhere := newWorker(t, lab.Map{})
		elsewhere.Write("invalidator.yaml", strings.Replace(read(t, w.Path("invalidator.yaml")), w.Addr, elsewhere.Addr, 1))
		elsewhere.Cmd.Env = append(elsewhere.Cmd.Env, "INVALIDATOR_STATE_DIR="+w.Path("invalidator-state"))
		cache.Fill("p:9000")
		db.Exec("TRUNCATE p")
		elsewhere.run(0, "wait")
		require.Empty(t, cache.Present("p:9000"))

		db.Exec("TRUNCATE parked")
		require.Contains(t, w.run(1, "wait", "--timeout", "1h"), "a gap is parked for rule parked")
		_, err := w.Get("/wait")
		require.ErrorContains(t, err, "503")
		_, err = w.Get("/wait?timeout=30")
		require.ErrorContains(t, err, "400")
	})
}

func TestAWaitOnPostgresOutlastsLazyCommitsMigrationsAndAFailover(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		primary, cache := lab.StartPostgres(t, lab.PostgreSQL), redisThatKeeps(t, bystander)
		primary.Exec("CREATE TABLE p (id int PRIMARY KEY, n int DEFAULT 0); CREATE PUBLICATION invalidator FOR TABLE p; CREATE TABLE filler (n int)")
		source := primary.Source()
		alias := lab.NewAlias(t, primary.Addr)
		workers := team(t, settings(source.With(lab.Map{"uri": lab.PostgresURI(alias.Addr)}), cache.Settings(), ruleP).With(queue).With(defaults))
		w := workers[len(workers)-1]
		readsOwnWrites(t, workers, cache, func(id int) {
			primary.Exec(fmt.Sprintf("BEGIN; SET LOCAL synchronous_commit = %t; INSERT INTO p VALUES (%d); COMMIT", id%2 == 0, id))
		}, keyP)

		cache.Fill("p:9000")
		primary.Exec("ALTER TABLE p ALTER n TYPE int USING n + 1")
		w.waits()
		require.Empty(t, cache.Present("p:9000"))

		// The worker goes on reading the old primary, whose log is far ahead, while new connections reach the other.
		standby := primary.StartStandby("standby")
		standby.Exec("SELECT pg_promote()")
		primary.Exec("INSERT INTO filler SELECT generate_series(1, 500000)", "SELECT pg_switch_wal()", "INSERT INTO p VALUES (50)")
		w.waits()
		alias.LeadTo(standby.Addr)
		cache.Fill("p:60")
		standby.Exec("INSERT INTO p VALUES (60)")
		primary.Exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '" + lab.User + "' AND backend_type = 'client backend'")
		w.waits()
		require.Empty(t, cache.Present("p:60"))
	})
}

func TestAWaitOnMongoDBOutlastsAllOfALargeTransaction(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := servers.Mongo(t), redisThatKeeps(t, bystander)
		u := mongoTable(db)
		workers := team(t, settings(u.source, cache.Settings(), u.rules).With(queue).With(defaults))
		readsOwnWrites(t, workers, cache, func(id int) { require.NoError(t, u.insert(id)) }, keyP)

		var documents []bson.M
		for id := 100; id < 10_000; id++ {
			documents = append(documents, bson.M{"_id": id})
		}
		cache.Fill("p:9999")
		require.NoError(t, db.DB.Client().UseSession(t.Context(), func(ctx context.Context) error {
			_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) { return db.DB.Collection("u").InsertMany(ctx, documents) })
			return err
		}))
		workers[0].waits()
		require.Empty(t, cache.Present("p:9999"))

		// With no worker the command goes by what is stored.
		for _, w := range workers {
			require.Zero(t, w.Stop())
		}
		require.NoError(t, u.insert(20_000))
		require.Contains(t, workers[0].run(1, "wait", "--timeout", "1s"), "no worker was running")
	})
}
