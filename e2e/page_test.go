//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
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
	db.Exec("ALTER TABLE p ADD seen INT")
	insert(db, 1, 2)
	cache.Nodes[0].Do("acl", "setuser", "worker", "on", ">its-secret", "~*", "&*", "+@all")
	v := viewsOf(startWorker(t, settings(db.Source(), cache.Settings().With(lab.Map{"user": "worker", "password": "its-secret"}),
		`[{name: r, table: p, only_changed: [n], keys: [{key: "p:{id}", audit: {compare: {row.n: n}}}]}, {name: misspelt, table: p, keys: ["q:{id}"]}]`).With(lab.Map{"delete_again_after": "3s"})))
	cache.Nodes[0].Do("acl", "setuser", "worker", "-unlink")
	insert(db, 3, 200)
	v.page.shows("A cache is failing. Since ", cache.Nodes[0].Addr+" failing", "no permissions to run the 'unlink' command")
	require.Contains(t, v.run(0, "status"), "\n    since 20")
	cache.Nodes[0].Do("acl", "setuser", "worker", "+unlink")
	v.page.shows("The keys that rules cover are fresh", "Problems that have cleared", "A cache is failing", "misspelt\nq:{id} never hits")
	require.Contains(t, v.run(0, "status"), "cleared at")

	// A slow reader's value is not stale while a repeat is still to come.
	cache.Fill("p:1")
	db.Exec("UPDATE p SET n = 1 WHERE id = 1")
	gone(t, cache, "p:1")
	cacheRow(t, cache, 1, 0)
	gone(t, cache, "p:1")
	v.settle()
	require.Zero(t, v.Metric("invalidator_audited_total", `result="stale"`))

	// The worker's own audit finds this one, and the command finds the next.
	cacheRow(t, cache, 1, 0)
	db.Exec("UPDATE p SET seen = 1 WHERE id = 1") // which has the row sampled, and deletes nothing
	v.reaches(1, "invalidator_audited_total", `result="stale"`)
	gone(t, cache, "p:1")
	cacheRow(t, cache, 2, 99)
	v.run(1, "audit")
	v.agree("audit")
	const red = `document.querySelectorAll("#rules .bad").length`
	require.Equal(t, "1", v.page.evaluate(red))
	v.run(1, "audit", "--repair")
	v.agree("")
	v.page.shows("none now")
	require.Equal(t, "0", v.page.evaluate(red))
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
		require.Empty(t, v.page.evaluate(`[...document.querySelectorAll("html, section, :not(.short) > code, button")].filter((e) =>
			e.scrollWidth > e.clientWidth + 1 || e.getBoundingClientRect().right > innerWidth || e.tagName === "BUTTON" && innerWidth <= 700 && e.offsetHeight < 44).map((e) => e.outerHTML.slice(0, 80))`), width)
	}

	// A page that comes from another host over plain HTTP has no navigator.clipboard.
	v.page.evaluate(`delete Navigator.prototype.clipboard, document.addEventListener("copy", () => { window.copied = String(getSelection()) })`)
	require.NoError(t, chromedp.Do(v.page.ctx, chromedp.Click("#verdict button")))
	copied := v.page.evaluate("window.copied")
	require.Regexp(t, "^invalidator dead-letters retry [0-9a-f]{10} -c /", copied)
	pasted := exec.Command("sh", "-c", `invalidator() { "$0" "$@"; }; `+strings.Replace(copied, "retry", "list", 1), v.Cmd.Path)
	require.Contains(t, lab.Output(t, pasted), "TRUNCATE")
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

func (b tab) verdictIs(class string, texts ...string) {
	b.t.Helper()
	lab.Await(b.t, fmt.Sprint("the verdict to be ", class, texts), func() error {
		shown := b.evaluate(`document.getElementById("verdict").className + ": " + document.getElementById("verdict").innerText`)
		return unless(strings.HasPrefix(shown, class+":") && !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(shown, text) }), "it is %s", shown)
	})
}

func TestAnOutageIsOneProblemAndTheVerdictIsAlwaysCurrent(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander)
	link := lab.NewLink(t, cache.Nodes[0].Addr)
	longName := strings.Repeat("a_long_name_", 4)[:47]
	v := viewsOf(startWorker(t, settings(db.Source(), cache.Settings().With(lab.Map{"addresses": link.Addr}),
		`[{name: `+longName+`, table: p, on_gap: purge, keys: ["p:{id}"]}]`)))
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+v.Addr+"/status", nil)
	require.NoError(t, err)
	request.Host = "another.example"
	reply, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	require.NoError(t, reply.Body.Close())
	require.Equal(t, http.StatusForbidden, reply.StatusCode)
	v.page.verdictIs("good")
	v.page.shows("Delay", "Coverage", "invalidator why KEY -c /")
	require.NoError(t, chromedp.Do(v.page.ctx, chromedp.EmulateViewport(1280, 700)))

	v.page.evaluate("getSelection().selectAllChildren(document.body)")
	link.Cut()
	v.page.verdictIs("bad", "Keys may be stale.", "Node "+link.Addr+" of cache cache is away")
	require.NotContains(t, v.page.shows(), "are fresh")
	outage := func() string {
		status, err := v.Get("/status")
		require.NoError(t, err)
		require.Equal(t, "[]", gjson.Get(status, `cleared.#(node!="")#`).Raw, status)
		return gjson.Get(status, `problems.#(node!="")#.since`).Raw
	}
	since := outage()
	insert(db, 1, 1)
	v.agree("cache")
	require.Equal(t, since, outage())

	db.Exec("TRUNCATE p")
	require.NotContains(t, v.page.shows("It is purged as soon as cache cache answers"), "needs you")
	require.Empty(t, v.page.evaluate(`[...document.querySelectorAll("section table")].filter((table) =>
		table.getBoundingClientRect().right > table.parentElement.getBoundingClientRect().right).map((table) => table.parentElement.id)`))

	v.page.evaluate(`getSelection().selectAllChildren(document.querySelector("#verdict div"))`)
	require.Zero(t, v.Stop())
	v.page.verdictIs("bad", "The worker does not answer")

	// The cache takes connections and says nothing.
	link.Stall()
	v.Launch()
	lab.Await(t, "the next worker to find the node away", func() error {
		status, err := v.Get("/status")
		if err == nil {
			require.NotEmpty(t, gjson.Get(status, `problems.#(urgency=="act")#`).Array(), status)
		}
		return cmp.Or(err, unless(gjson.Get(status, `problems.#(node!="")`).Exists(), "it has not"))
	})
	require.Equal(t, since, outage())
	link.Mend()
	v.page.verdictIs("good")

	// A selection stays with its row when a newer one comes above it.
	const selectedRow = `[...document.querySelectorAll("#healed tr")].findIndex((row) => row.contains(getSelection().anchorNode))`
	v.page.shows("t.p: TRUNCATE")
	v.page.evaluate(`getSelection().selectAllChildren(document.querySelector("#healed .detail"))`)
	require.Equal(t, "1", v.page.evaluate(selectedRow))
	for healed := 2; healed <= 3; healed++ {
		db.Exec("TRUNCATE p")
		v.shows("healed.#", fmt.Sprint(healed))
	}
	v.page.verdictIs("good", "are fresh", "A gap keeps coming back")
	require.Equal(t, "3", v.page.evaluate(selectedRow))
	v.run(0, "status", "--check")
}

func TestBothSidesOfARolloutSayToFinishIt(t *testing.T) {
	t.Parallel()
	db, cache, other := mysqlWithP(t), redisThatKeeps(t, bystander), redisThatKeeps(t, bystander)
	db.Exec("CREATE TABLE q (id INT PRIMARY KEY)")
	const both = `{name: r, table: p, cache: cache, keys: ["p:{id}", "misspelt:{id}"]}`
	older := settings(db.Source(), cache.Settings(), "["+both+"]").With(onKafka(t)).With(purging)
	newer := older.With(lab.Map{
		"caches": lab.Map{"cache": cache.Settings(), "other": other.Settings()},
		"rules":  parse(`[` + both + `, {name: new_rule, table: q, cache: cache, keys: ["q:{id}"]}, {name: new_cache, table: q, cache: other, keys: ["q:{id}"]}]`),
	})
	capturer, applier := viewsOf(startWorker(t, newer, "--role", "capture")), viewsOf(startWorker(t, older, "--role", "apply"))

	// Only one key of the first template is cached, and the worker that deletes is not the only one to tell.
	cache.Fill("p:150")
	insert(db, 1, 200)
	for _, v := range []views{capturer, applier} {
		require.NotContains(t, v.page.shows("misspelt:{id} never hits"), "p:{id} never hits")
	}

	cache.Fill("q:1")
	other.Fill("q:1")
	db.Exec("TRUNCATE q")
	for _, v := range []views{capturer, applier} {
		v.page.verdictIs("bad", "rules new_cache, new_rule in caches cache, other", "Finish the rollout")
		require.NotRegexp(t, "dead-letters drop|is purging", v.page.shows()+v.run(0, "status")+v.run(0, "dead-letters", "list"))
	}
	require.Zero(t, applier.Stop())
	startWorker(t, newer, "--role", "apply")
	gone(t, cache, "q:1")
	gone(t, other, "q:1")
}

func TestEachPurgeShowsItsOwnCountThroughAKill(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander)
	db.Exec("CREATE TABLE q (id INT PRIMARY KEY)")
	config := func(rate int) lab.Map {
		return settings(db.Source(), cache.Settings().With(lab.Map{"purge_rate": rate}), `[{name: p, table: p, keys: ["p:{id}"]}, {name: q, table: q, keys: ["q:{id}"]}]`).With(purging)
	}
	v := viewsOf(startWorker(t, config(100)))
	cache.Fill(keysP(1, 20_000)...)
	for id := range 3000 {
		cache.Fill(fmt.Sprint("q:", id))
	}
	counts := func(least ...int) (shown []int) {
		lab.Await(t, fmt.Sprint("the gaps to show ", least), func() error {
			shown = nil
			for _, match := range regexp.MustCompile(`deleted ([\d,]+) keys so far`).FindAllStringSubmatch(v.page.shows(), -1) {
				n, _ := strconv.Atoi(strings.ReplaceAll(match[1], ",", ""))
				shown = append(shown, n)
			}
			slices.Sort(shown)
			return unless(slices.EqualFunc(shown, least, func(n, least int) bool { return n >= least }), "they show %v", shown)
		})
		return shown
	}
	db.Exec("TRUNCATE p")
	counts(300)
	db.Exec("TRUNCATE q")
	shown := counts(1, 300)
	require.Greater(t, shown[1]-shown[0], 200)

	v.Kill()
	v.Configure(config(1_000_000))
	v.Start()
	v.page.shows("Gaps that have healed", "\n20,000", "\n3,000")
}
