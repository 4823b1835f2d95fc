//go:build e2e

package e2e

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/internal/tools/why"
)

// blames asks why a key is stale, and expects a cause.
func (w worker) blames(cause why.Cause, key string) (answer why.Answer) {
	w.t.Helper()
	out, err := w.Command("why", "--json", key).Output()
	require.NoError(w.t, err)
	require.NoError(w.t, json.Unmarshal(out, &answer))
	require.Equal(w.t, cause, answer.Cause, "%s", out)
	return answer
}

func TestWhyNamesEachCause(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		db.Exec(`CREATE TABLE orders (id INT PRIMARY KEY, n INT, note INT, status VARCHAR(9)); CREATE TABLE users (name VARCHAR(20) PRIMARY KEY);
			INSERT INTO orders VALUES (1, 0, 0, 'paid'), (2, 0, 0, 'draft'), (3, 0, 0, 'paid'), (4, 0, 0, 'paid'), (5, 0, 0, 'paid'); INSERT INTO users VALUES ('ann')`)
		w := startWorker(t, settings(db.Source(), cache.Settings().With(lab.Map{"exclude_keys": "order:99"}), `[
			{name: orders, table: orders, when: 'status == "paid"', only_changed: [n], keys: [{key: "order:{id}", audit: {compare: {n: n, note: note}}}, {pattern: "lines:{id}:*"}]},
			{name: users, table: users, keys: ["user:{name}"]},
			{name: slow, table: p, delete_again_after: [1h], keys: ["p:{id}"]}]`).With(queue))
		const old = `{"n": 0, "note": 0}`
		for _, key := range []string{"order:1", "order:2", "order:3", "order:4", "order:5", "Order:1", "order:99", "cart:1", "user:Ann", "user:ann"} {
			cache.Store(key, old)
		}
		db.Exec("UPDATE orders SET n = 1 WHERE id IN (2, 4); UPDATE orders SET note = 1 WHERE id = 3")
		gone(t, cache, "order:3", "order:4") // the first by the worker's own audit
		// The audit's delete has no checkpoint to wait for, so a write follows it through the log.
		db.Exec("INSERT INTO users VALUES ('bo')")
		w.settle()
		cache.Store("order:3", old)
		cache.Store("order:4", old)
		cache.Fill("lines:4:a")

		require.Empty(t, w.blames(why.NoRule, "cart:1").Rules)
		require.Equal(t, "order:{id}", w.blames(why.Misspelt, "Order:1").Nearest[0].Template)
		require.Contains(t, w.blames(why.Misspelt, "user:Ann").What, "user:ann")
		w.blames(why.Excluded, "order:99")
		require.Equal(t, []string{"orders"}, w.blames(why.Fresh, "order:1").Rules)
		require.False(t, *w.blames(why.Absent, "order:77").Cached)
		require.Contains(t, w.blames(why.PassedOver, "order:2").What, "when")
		require.Contains(t, w.blames(why.PassedOver, "order:3").What, "only_changed of rule orders leaves out note")
		late := w.blames(why.StoredLate, "order:4")
		require.Len(t, late.Changes, 1)
		require.True(t, late.Changes[0].Done && !late.Changes[0].Committed.IsZero() && late.WholeLog)
		require.Equal(t, "lines:4:*", w.blames(why.StoredLate, "lines:4:a").Changes[0].Pattern)
		w.blames(why.NoChange, "user:ann")
		require.Contains(t, w.run(0, "why", "order:4"), "Likeliest cause: It was stored after the last repeat")

		clears(t, db, cache, 1, 1)
		cache.Fill("p:1")
		w.waits()
		require.False(t, w.blames(why.Waiting, "p:1").Changes[0].Done)

		db.Exec("TRUNCATE users")
		w.parked("truncate")
		require.Contains(t, w.blames(why.GapOpen, "user:ann").Remedy, "dead-letters retry")

		require.Zero(t, w.Stop())
		db.Exec("UPDATE orders SET n = 1 WHERE id = 5")
		require.Contains(t, w.blames(why.Waiting, "order:5").What, "No worker is running")
		kept(t, cache, "order:1", "order:5", "cart:1")

		cache.Nodes[0].Kill()
		require.Nil(t, w.blames(why.NodeAway, "order:5").Cached)
	})
}

func TestWhyFindsTheRowOfAKeyOnEachDatabase(t *testing.T) {
	t.Parallel()
	postgres, mongo, cache := postgresWithP(t, lab.PostgreSQL), servers.Mongo(t), lab.StartRedis(t, lab.Redis)
	postgres.Exec("INSERT INTO p VALUES (1, 5), (2, 6)")
	const id = "64b7f0c2a1b2c3d4e5f60718"
	mongo.Exec(`{"insert": "u", "documents": [{"_id": {"$oid": "` + id + `"}, "n": 5}, {"_id": 7, "n": 6}]}`)
	w := newWorker(t, lab.Map{
		"sources": lab.Map{"a": postgres.Source(), "b": mongo.Source()}, "caches": lab.Map{"cache": cache.Settings().With(lab.Map{"prefix": "app:"})},
		"rules": parse(`[{name: p, source: a, table: t.p, keys: [{key: "p:{id}", audit: {compare: {row.n: n}}}]},
			{name: u, source: b, collection: t.u, keys: [{key: "u:{_id}", audit: {compare: {row.n: n}}}]}]`),
	})
	for key, cause := range map[string]why.Cause{"p:1": why.Fresh, "p:2": why.Waiting, "p:3": why.Waiting, "u:" + id: why.Fresh, "u:7": why.Waiting} {
		cache.Store("app:"+key, cachedRow(5))
		answer := w.blames(cause, key)
		require.Equal(t, "app:"+key, answer.Key)
		require.Equal(t, map[why.Cause]string{why.Fresh: "fresh", why.Waiting: "stale"}[cause], answer.Audit, key)
	}
}
