//go:build e2e

package e2e

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/e2e/lab"
)

// crowded returns the settings of a cache with 50 keys of the table p, 30 sessions, 20 other keys, and 10 that are to be excluded.
func crowded(t *testing.T) lab.Map {
	cache := lab.StartRedis(t, lab.Redis)
	keys := keysP(1, 50)
	for i := range 30 {
		keys = append(keys, "session:"+rand.Text(), fmt.Sprint("prices:", i%20), fmt.Sprint("lock:", i%10))
	}
	cache.Fill(keys...)
	return cache.Settings().With(lab.Map{"exclude_keys": "lock:*"})
}

func TestCheckAndTheWorkerSayWhatNoRuleCovers(t *testing.T) {
	t.Parallel()
	db := mysqlWithP(t)
	cache := crowded(t)
	w := startWorker(t, settings(db.Source(), cache, ruleP))
	uncovered := gjson.Get(w.run(0, "check", "--json"), "uncovered.#.[shape,keys]").Raw
	require.JSONEq(t, `[["session:<random>", 30], ["prices:<n>", 20]]`, uncovered)
	require.Regexp(t, `No rule covers these keys.*\n +session:<random> +30 of 110 keys`, w.run(0, "check"))
	require.Regexp(t, `session:<random> +\(none\) +30 `, w.run(0, "keys"))
	w.reaches(0.5, "invalidator_cache_covered_ratio")
	w.shows("caches.0.coverage", `"covered":50`)
}

func TestCheckFailsAPatternThatTakesAnUnrelatedShape(t *testing.T) {
	t.Parallel()
	db := mysqlWithP(t)
	insert(db, 1, 3)
	cache := crowded(t)
	for pattern, status := range map[string]int{"p:{id}*": 0, "p:*": 0, "p*": 1, "*:{id}": 1, "s*": 1, "l*": 0} {
		printed := newWorker(t, settings(db.Source(), cache, `[{name: r, table: p, keys: [{pattern: "`+pattern+`"}]}]`)).run(status, "check")
		require.Equal(t, status == 1, strings.Contains(printed, "takes keys of an unrelated shape"), pattern)
	}
}

func TestAnAuditFindsKeysThatNoRowSpells(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, "user:ann", "user:nobody")
	db.Exec("CREATE TABLE users (name VARCHAR(9)); INSERT INTO users VALUES ('ann')")
	cache.Fill("user:ANN")
	w := newWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: users, keys: ["user:{name}"]}]`))
	printed := w.run(1, "audit")
	require.Contains(t, printed, `user:ANN; no change deletes this spelling, so give "user:{name}" ignore_case: true`)
	require.Contains(t, printed, "user:nobody, 1 in all")
	kept(t, cache, "user:ANN")

	mended := newWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: users, keys: [{key: "user:{name}", ignore_case: true}]}]`))
	require.NotContains(t, mended.run(0, "audit"), "user:ANN")
	w.run(1, "audit", "--repair")
	gone(t, cache, "user:ANN")
}
