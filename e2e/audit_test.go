//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

const auditedP = `[{name: r, table: p, ignore_changed: [seen], keys: [{key: "p:{id}", audit: {compare: {row.n: n}}}]}]`

func cachedRow(n int) string { return fmt.Sprintf(`{"row": {"n": %d}}`, n) }

func cacheRow(t *testing.T, cache *lab.RedisCache, id, n int) {
	assert.NoError(t, cache.Client.Set(context.Background(), fmt.Sprint("p:", id), cachedRow(n), 0).Err())
}

func TestTheAuditFindsAWriteThatWasNeverLogged(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		db.Exec("ALTER TABLE p ADD seen INT")
		insert(db, 1, 1200)
		w := startWorker(t, settings(db.Source(), cache.Settings(), auditedP).With(queue))
		for id := 1; id <= 1200; id++ {
			cacheRow(t, cache, id, 0)
		}
		require.Contains(t, w.run(0, "audit"), "0 of 1200 cached values stale")

		db.Exec("SET sql_log_bin = 0; UPDATE p SET n = 1 WHERE id IN (7, 1100); SET sql_log_bin = 1")
		require.Contains(t, w.run(1, "audit", "--rule", "r"), "stale: r cache p:1100")
		kept(t, cache, "p:7", "p:1100")

		// The worker samples a row when it changes, even if the rule ignores that change.
		db.Exec("UPDATE p SET seen = 1 WHERE id IN (7, 8)")
		gone(t, cache, "p:7")
		w.reaches(2, "invalidator_audited_total")
		require.InDelta(t, 0.5, w.Metric("invalidator_audit_stale_ratio", `rule="r"`), 0)

		require.Contains(t, w.run(1, "audit", "--repair"), "found 1 stale key, and deleted them")
		require.Len(t, cache.Present(keysP(1, 1200)...), 1198)
	})
}

func TestTheAuditReadsHashesAndDocumentsWithNoWorker(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartMongo(t, 1), lab.StartRedis(t, lab.Redis)
	db.Exec(`{"insert": "u", "documents": [{"_id": 1, "a": {"b": 1.5}}, {"_id": 2, "a": {"b": 2}}, {"_id": 3}]}`)
	cache.Nodes[0].Do("hset", "u:1", "b", "1.50")
	cache.Nodes[0].Do("hset", "u:2", "b", "3")
	cache.Nodes[0].Do("set", "u:3", "not found")
	w := newWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, collection: t.u, keys: [{key: "u:{_id}", audit: {compare: {b: a.b}}}]}]`))
	require.Contains(t, w.run(1, "audit"), "stale: r cache u:2\nrule r: 1 of 2 cached values stale")
}

// flip changes the rows from first on between 0 and 1 in turn, as an application
// that alone writes them, until ctx ends. Half of them get a late fill, so that
// many keys differ from their rows with a second delete on its way. What has gone is
// cached again: there are values to judge however slowly it runs.
func flip(ctx context.Context, t *testing.T, db *lab.MySQL, cache *lab.RedisCache, first, rows int) {
	values := make([]int, rows)
	for i := 0; ctx.Err() == nil; i = (i + 1) % rows {
		id, old, began := first+i, values[i], time.Now()
		values[i] = 1 - old
		_, err := db.DB.Exec("UPDATE p SET n = ? WHERE id = ?", values[i], id)
		assert.NoError(t, err)

		misses := cache.Client.Pipeline()
		for j, n := range values {
			misses.SetNX(ctx, fmt.Sprint("p:", first+j), cachedRow(n), 0)
		}
		_, err = misses.Exec(context.WithoutCancel(ctx))
		assert.NoError(t, err)

		time.Sleep(10 * time.Millisecond)
		if id%2 == 0 {
			cacheRow(t, cache, id, old)
		}
		if time.Since(began) > 500*time.Millisecond { // a fill after the second delete is truly stale
			cacheRow(t, cache, id, values[i])
		}
	}
}

func TestTheAuditReportsNothingFalseUnderHeavyHonestWrites(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		db.Exec("ALTER TABLE p ADD seen INT")
		const writers, rowsEach = 4, 50
		insert(db, 0, writers*rowsEach-1)
		w := startWorker(t, settings(db.Source(), cache.Settings(), auditedP).With(queue))
		ctx, stop := context.WithCancel(t.Context())
		var writing sync.WaitGroup
		defer writing.Wait()
		defer stop()
		for writer := range writers {
			writing.Go(func() { flip(ctx, t, db, cache, writer*rowsEach, rowsEach) })
		}
		w.reaches(50, "invalidator_audited_total")
		for range 2 {
			require.Contains(t, w.run(0, "audit"), "rule r: 0 of")
		}
		require.Zero(t, w.Metric("invalidator_audited_total", `result="stale"`))
	})
}

func TestAnAuditThatJudgesNothingFailsAndContainsReadsAnySerialisation(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	db.Exec("ALTER TABLE p ADD title TEXT; INSERT INTO p VALUES (1, 0, 'Café'), (2, 0, 'Second'), (3, 0, 'Third, edited')")
	cache.Nodes[0].Do("mset", "p:1", `a:1:{s:5:"title";s:5:"Café";}`, "p:2", "\xac\xed\x00\x05t\x00\x06Second", "p:3", `a:1:{s:5:"title";s:5:"Third";}`)
	w := newWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: p, keys: [{key: "p:{id}", audit: {compare: {title: title}}}]}]`))
	require.Contains(t, w.run(1, "audit"), "passed over 3: they are neither JSON nor hashes")
	w.Configure(settings(db.Source(), cache.Settings(), `[{name: r, table: p, keys: [{key: "p:{id}", audit: {contains: [title]}}]}]`))
	require.Contains(t, w.run(1, "audit", "--repair"), "stale: r cache p:3\nrule r: 1 of 3 cached values stale")
	require.Contains(t, w.run(0, "audit"), "0 of 2 cached values stale")
}
