//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/internal/status"
)

func (b tab) evaluate(script string) string {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String(("+script+"))"))
	require.NoError(b.t, err)
	return result
}

func TestEveryWorkerSaysWhoLeadsAndWhatNobodyApplies(t *testing.T) {
	t.Parallel()
	db, cache, other := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged), redisThatKeeps(t, bystander, unchanged)
	older := settings(db.Source(), cache.Settings(), ruleP).With(onKafka(t))
	newer := older.With(lab.Map{"caches": lab.Map{"cache": cache.Settings(), "other": other.Settings()}, "rules": parse(`[{name: r, table: p, cache: [cache, other], keys: ["p:{id}"]}]`)})
	leader, applier := startWorker(t, newer, "--role", "capture"), startWorker(t, older, "--role", "apply")
	standby := viewsOf(startWorker(t, newer, "--role", "capture"))
	applier.shows("problems.#.what", "No worker applies the deletes of cache other")
	require.Contains(t, applier.run(1, "status", "--check"), "cache other")

	status, err := leader.Get("/status")
	require.NoError(t, err)
	standby.page.shows("It is a standby for source db, which " + gjson.Get(status, "replica").Str + " leads")
	require.Zero(t, applier.Stop())
	insert(db, 1, 1)
	standby.page.shows("cache\n\t\nNo worker applies its deletes.\n\t\n2") // a record for each cache
	standby.reaches(1, "invalidator_queue_lag_records")
}

func TestAWorkerIsNotGreenUntilItHasRead(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP))
	require.Zero(t, w.Stop())
	db.Signal(syscall.SIGSTOP)
	w.Launch()
	lab.Await(t, "the worker to find the database silent", func() error {
		status, err := w.Get("/status")
		if err == nil {
			require.NotEmpty(t, gjson.Get(status, "problems").Array(), status)
		}
		return cmp.Or(err, unless(gjson.Get(status, "sources.0.error").Str != "", "it is connecting"))
	})
	db.Signal(syscall.SIGCONT)
	w.shows("problems.0", "")
}

func TestThePageFollowsACacheAndAnAuditBothWays(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
	insert(db, 1, 2)
	cache.Nodes[0].Do("acl", "setuser", "worker", "on", ">its-secret", "~*", "&*", "+@all")
	v := viewsOf(startWorker(t, settings(db.Source(), cache.Settings().With(lab.Map{"user": "worker", "password": "its-secret"}),
		`[{name: r, table: p, keys: [{key: "p:{id}", audit: {compare: {row.n: n}}}]}, {name: misspelt, table: p, keys: ["q:{id}"]}]`).With(lab.Map{"delete_again_after": "3s"})))
	cache.Nodes[0].Do("acl", "setuser", "worker", "-unlink")
	insert(db, 3, 200)
	v.page.shows("A cache is failing. Since ", cache.Nodes[0].Addr+" failing", "no permissions to run the 'unlink' command")
	require.Contains(t, v.run(0, "status"), "\n    since 20")
	cache.Nodes[0].Do("acl", "setuser", "worker", "+unlink")
	v.page.shows("The keys that rules cover are fresh", "Problems that have cleared", "A cache is failing", "misspelt\nIt never hits")
	require.Contains(t, v.run(0, "status"), "cleared at")

	// A slow reader's value is not stale while a repeat is still to come.
	cache.Fill("p:1")
	db.Exec("UPDATE p SET n = 1 WHERE id = 1")
	gone(t, cache, "p:1")
	cacheRow(t, cache, 1, 0)
	gone(t, cache, "p:1")
	v.settle()
	require.Zero(t, v.Metric("invalidator_audited_total", `result="stale"`))

	cacheRow(t, cache, 2, 99)
	v.run(1, "audit")
	v.agree("audit")
	v.run(1, "audit", "--repair")
	v.agree("")
}

func TestThePageTellsCausesApartAndOffersWhatWorks(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander)
	db.Exec("CREATE TABLE q (id INT); CREATE TABLE named (name VARCHAR(20)); CREATE TABLE healing (id INT)")
	v := viewsOf(startWorker(t, settings(db.Source(), cache.Settings().With(lab.Map{"purge_rate": 200}), `[{name: p, table: p, keys: ["p:{id}"]}, {name: q, table: q, keys: ["q:{id}"]},
		{name: named, table: named, keys: ["named:{name}"]}, {name: healing, table: healing, on_gap: purge, keys: ["p:healing:{id}"]}]`)))
	cache.Fill("named:orphan")
	db.Exec("TRUNCATE p; TRUNCATE q; TRUNCATE named")
	v.page.shows("t.p: TRUNCATE", "t.q: TRUNCATE", "t.named: TRUNCATE", "A gap needs you", "a table was emptied or dropped")
	require.NotContains(t, v.page.evaluate(`document.getElementById("verdict").innerText`), "truncate gap")

	for _, width := range []int64{360, 700, 1180} {
		require.NoError(t, chromedp.Do(v.page.ctx, chromedp.EmulateViewport(width, 700)))
		require.Empty(t, v.page.evaluate(`[...document.querySelectorAll("html, section, code, button")].filter((e) =>
			e.scrollWidth > e.clientWidth + 1 || e.getBoundingClientRect().right > innerWidth || e.tagName === "BUTTON" && innerWidth <= 700 && e.offsetHeight < 44).map((e) => e.outerHTML.slice(0, 80))`), width)
	}

	// A page that comes from another host over plain HTTP has no navigator.clipboard.
	v.page.evaluate(`delete Navigator.prototype.clipboard, document.addEventListener("copy", () => { window.copied = String(getSelection()) })`)
	require.NoError(t, chromedp.Do(v.page.ctx, chromedp.Click("#verdict button")))
	require.Regexp(t, "^invalidator dead-letters retry [0-9a-f]{10}$", v.page.evaluate("window.copied"))
	lab.Await(t, "the selection to end", func() error { return unless(v.page.evaluate("getSelection()") == "", "it lasts") })

	position := v.page.evaluate(`getSelection().selectAllChildren(document.querySelector("#sources code")), getSelection()`)
	insert(db, 1, 77)
	v.shows("sources.0.position", db.Text("SELECT @@gtid_executed"))
	v.page.shows("\n77\n")
	require.NotEmpty(t, position)
	require.Equal(t, position, v.page.evaluate("getSelection()"))

	letters := v.parked("truncate")
	id := func(rule string) string {
		return letters[slices.IndexFunc(letters, func(l status.Letter) bool { return l.Rule == rule })].ID
	}
	v.run(0, "dead-letters", "retry", id("p"), id("q"))
	require.Contains(t, v.run(0, "dead-letters", "retry", id("p"), id("q")), "Nothing is open")
	v.run(1, "dead-letters", "retry", id("named"))
	require.NotContains(t, v.page.shows(`purge_match: "named:*"`, "dead-letters drop "+id("named")), "retry "+id("named"))
	v.run(0, "dead-letters", "drop", id("named"))

	for id := range 2000 {
		cache.Fill(fmt.Sprint("p:healing:", id))
	}
	db.Exec("TRUNCATE healing")
	v.page.shows("Nobody needs to act", "keys so far")
	v.page.shows("The keys that rules cover are fresh", "Gaps that have healed", "2,000")
}
