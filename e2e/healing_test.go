//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/cacheaside"
	"github.com/invalidator/invalidator/e2e/lab"
)

var purging = lab.Map{"on_gap": "purge"}

func TestAPurgeHoldsUpNothingSparesBystandersAndOutlivesAKill(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		db.Exec("CREATE TABLE q (id INT PRIMARY KEY)")
		bystanders := []string{"p:count", "p:7:lock", "session:1"}
		cache.Fill(append(keysP(1, 200_000), bystanders...)...)
		config := func(rate int) lab.Map {
			return settings(db.Source(), cache.Settings().With(lab.Map{"purge_rate": rate}),
				`[{name: r, table: p, keys: ["p:{id}"]}, {name: q, table: q, keys: ["q:{id}", {pattern: "pages:{id}:*"}]}]`).With(queue).With(purging)
		}
		w := newWorkerOf(t, plainBinary(), config(10)) // at which it would take hours
		w.Start()
		db.Exec("TRUNCATE p")
		w.shows("problems", `"healing"`)
		lab.Await(t, "the purge to start", func() error { return unless(calls(cache.Nodes[0], "unlink") > 0, "it has not") })
		cache.Fill("q:1", "pages:1:a")
		db.Exec("INSERT INTO q VALUES (1)")
		gone(t, cache, "q:1", "pages:1:a")
		require.Greater(t, len(cache.Present(keysP(1, 1000)...)), 900)

		w.Kill()
		w.Configure(config(1_000_000))
		w.Start()
		w.parked()
		require.Empty(t, cache.Present(keysP(1, 200_000)...))
		kept(t, cache, bystanders...)
		w.shows("healed.0.reason", "TRUNCATE")
		w.shows("healed.#(keys>190000).rule", "r")
		w.shows("problems.0", "")
	})
}

func TestManyRulesShareTheScansOfAPurge(t *testing.T) {
	t.Parallel()
	const rules = 5000
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	var list, keys []string
	for n := range rules {
		list, keys = append(list, fmt.Sprintf(`{name: r%d, table: p, keys: ["k%[1]d:{id}"]}`, n)), append(keys, fmt.Sprint("k", n, ":1"))
	}
	w := newWorkerOf(t, plainBinary(), settings(db.Source(), cache.Settings(), "["+strings.Join(list, ",")+"]").With(purging))
	w.Start()
	cache.Fill(keys...)
	db.Exec("TRUNCATE p")
	gone(t, cache, keys...)
	w.parked()
	require.Less(t, calls(cache.Nodes[0], "scan"), rules/50, "a scan takes several calls, and the gaps are stored over some time")
}

func TestAGapOnEveryWriteHealsAndTheVerdictNamesItsCause(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t, "--binlog-row-image=MINIMAL"), lab.StartRedis(t, lab.Redis)
	insert(db, 1, 1)
	db.Exec("ALTER TABLE p ADD other INT")
	w := startWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: p, keys: ["n:{n}"]}]`).With(purging))
	lab.Await(t, "the verdict", func() error {
		db.Exec("UPDATE p SET other = RAND() * 1e6")
		time.Sleep(100 * time.Millisecond)
		page, err := w.Get("/status")
		return cmp.Or(err, unless(strings.Contains(gjson.Get(page, `problems.#(kind=="recurring").what`).Str, "binlog_row_image"), "%s", gjson.Get(page, "problems")))
	})
	cache.Fill("n:0")
	db.Exec("UPDATE p SET other = -1")
	gone(t, cache, "n:0")
	w.parked()
	w.shows("problems.0", "")
}

func TestAGapWithAKeyInDoubtSaysSoAndClosesWhenThatIsGone(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		db.Exec("CREATE TABLE u (name VARCHAR(9), n DECIMAL(3, 2)); INSERT INTO u VALUES ('a*', 1)")
		w := startWorker(t, settings(db.Source(), cache.Settings(), `[
			{name: r, table: u, keys: ["user:{name}", {pattern: "feed:{name}:*"}, {members_of: "set:{name}"}]},
			{name: carts, table: p, keys: ["user:{id}:cart"]}]`).With(queue).With(purging))
		ours := []string{"user:a*", "feed:a*:1", "member", "user:1:cart"}
		cache.Fill(append(ours, "user:bo", "feed:ab:1")...)
		cache.Nodes[0].Do("sadd", "set:a*", "member")
		db.Exec("ALTER TABLE u MODIFY n DECIMAL(3, 1)")
		obstacle := w.parked("alter")[0].Obstacle
		require.Contains(t, obstacle, "2 keys")
		require.Contains(t, obstacle, `purge_match: "user:*"`)
		require.Empty(t, cache.Present(ours...))
		kept(t, cache, "user:bo", "feed:ab:1")

		cache.Fill("user:a*", "user:new")
		cache.Nodes[0].Do("del", "user:bo", "feed:ab:1")
		w.parked()
		kept(t, cache, "user:a*", "user:new")
	})
}

func TestAPurgeTakesOnlyTheFieldsOfAHashThatItsRuleDescribes(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	w := startWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: p, keys: [{key: "h:{n}", field: "row{id}"}]}]`).With(purging))
	cache.Nodes[0].Do("eval", "for i = 1, 5000 do redis.call('hset', 'h:1', 'row' .. i, 1) end return redis.call('hset', 'h:1', 'rows', 1)", 0)
	db.Exec("TRUNCATE p")
	cache.Nodes[0].AwaitReply("true", "eval", "return tostring(redis.call('hlen', 'h:1') == 1)", 0)
	require.Equal(t, "[rows]", cache.Nodes[0].Do("hkeys", "h:1"))
	w.parked()
}

func TestPatternsAndPurgesReachKeysThatLiveOnlyInAProcess(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	startWorker(t, settings(db.Source(), cache.Settings().With(lab.Map{"notify": "gone"}), `[{name: r, table: p, keys: ["p:{id}", {pattern: "pages:{id}:*"}]}]`).With(purging))
	local := cacheaside.NewLocal(cache.Client, "gone", 100)
	go local.Run(t.Context())
	values, version := cacheaside.New[int](cacheaside.Redis(cache.Client), cacheaside.Options{Local: local}), 0
	get := func(key string) int {
		v, err := values.Get(t.Context(), key, func(context.Context) (int, error) { return version, nil })
		require.NoError(t, err)
		return v
	}
	for _, c := range [][2]string{{"pages:1:a", "INSERT INTO p VALUES (1, 0)"}, {"p:2", "TRUNCATE p"}} {
		lab.Await(t, "the process alone to hold it", func() error {
			before := get(c[0])
			cache.Nodes[0].Do("del", c[0])
			version++
			return unless(get(c[0]) == before, "it loads")
		})
		db.Exec(c[1])
		lab.Await(t, c[1], func() error { return unless(get(c[0]) == version, "the old value stays") })
	}
}

func TestCascadesThatTheWorkerCouldNotFollowHeal(t *testing.T) {
	t.Parallel()
	for name, disturb := range map[string]func(worker, *lab.MySQL){
		"a restart": func(w worker, _ *lab.MySQL) { w.Kill(); w.Start() },
		"a bulk load": func(_ worker, db *lab.MySQL) {
			db.Exec("INSERT INTO c SELECT 100000 + a.id * 30 + b.id, 20000 FROM p a, (SELECT id - 19970 AS id FROM p WHERE id > 19970) b")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
			withChildren(db, cache, 20_000)
			w := newWorkerOf(t, plainBinary(), settings(db.Source(), cache.Settings(), ruleC).With(defaults))
			w.Start()
			stop := keepCascading(t, db)
			gone(t, cache, "p:20")
			disturb(w, db)
			gone(t, cache, keysP(1, stop())...)
			w.settle()
			w.parked()
		})
	}
}
