//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/e2e/lab"
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

const alerts = chart + "/files/alerts.yaml"

func TestAlertsFireAndLeadToTheRunbook(t *testing.T) {
	t.Parallel()
	const tests = "../deploy/monitoring/alerts_test.yaml"
	lab.Output(t, lab.Promtool.Command(t, "promtool", "test", "rules", tests))
	rules := regexp.MustCompile(`(?s)alert: (\w+).*?runbook.md#(\S+)`).FindAllStringSubmatch(read(t, alerts), -1)
	require.Len(t, rules, strings.Count(read(t, alerts), "- alert:"))
	for _, rule := range rules {
		require.Contains(t, read(t, tests), "alertname: "+rule[1])
		require.Contains(t, strings.ToLower(read(t, "../docs/runbook.md")), "\n## "+strings.ReplaceAll(rule[2], "-", " ")+"\n")
	}
}

func TestMetricsCountWhatHappenedAndAllThatAreNamedExist(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	db.Exec("ALTER TABLE p ADD seen INT")
	w := startWorker(t, settings(db.Source(), cache.Settings(), auditedP))
	exports := func(lines ...string) string {
		page, err := w.Get("/metrics")
		require.NoError(t, err)
		for _, line := range lines {
			require.Contains(t, page, "\ninvalidator_"+line+"\n")
		}
		return page
	}
	cache.Fill("p:1", "p:2")
	insert(db, 1, 3)
	w.settle()
	// Deletes are counted before a row is cached, since an audit that comes after the TRUNCATE deletes too.
	exports(`source_capturing{source="db"} 1`, `commit_to_delete_seconds_count{cache="cache"} 1`,
		`deletes_total{cache="cache",pass="first",result="hit",rule="r"} 2`, `deletes_total{cache="cache",pass="first",result="miss",rule="r"} 1`,
		`deletes_total{cache="cache",pass="again",result="miss",rule="r"} 3`)
	cacheRow(t, cache, 1, 0)
	db.Exec("UPDATE p SET seen = 1 WHERE id = 1")
	w.reaches(1, "invalidator_audited_total", `result="fresh"`)
	db.Exec("TRUNCATE p")
	w.reaches(1, "invalidator_dead_letters", `type="gap"`)
	page := exports(`changes_total{source="db"} 4`, `gaps_total{kind="truncate"} 1`)
	onPostgres := startPostgresShop(t, postgresWithP(t, lab.PostgreSQL), nil)
	onPostgres.reaches(1, "invalidator_source_held_bytes")
	more, err := onPostgres.Get("/metrics")
	require.NoError(t, err)
	page += more

	const dashboard, reference = "../deploy/monitoring/dashboard.json", "../docs/metrics.md"
	for _, file := range []string{alerts, dashboard, reference} {
		named := regexp.MustCompile(`invalidator_\w+`).FindAllString(read(t, file), -1)
		require.NotEmpty(t, named)
		for _, name := range named {
			require.Regexp(t, `(?m)^(# TYPE )?`+name+`[{ ]`, page, file)
		}
	}
	for _, exported := range regexp.MustCompile(`TYPE (invalidator_\w+)`).FindAllStringSubmatch(page, -1) {
		require.Contains(t, read(t, reference), "`"+exported[1]+"`")
	}
	queries := "groups: [{name: dashboard, rules: ["
	for i, query := range gjson.Get(read(t, dashboard), "panels.#.targets.#.expr|@flatten").Array() {
		queries += fmt.Sprintf("{record: q%d, expr: %q},", i, strings.ReplaceAll(query.Str, "$__rate_interval", "1m"))
	}
	require.NotContains(t, lab.Output(t, lab.Promtool.Command(t, "promtool", "check", "rules", w.Write("queries.yaml", queries+"]}]"))), " 0 rules")
}

// A tab is headless Chromium with one page.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func openTab(t *testing.T, url string) tab {
	browser := lab.Chromium.Command(t, "chromium")
	scratch := "TMPDIR=" + lab.Dir(t) // a browser that is killed leaves files there
	ctx, stop := chromedp.NewExecAllocator(context.Background(), chromedp.ExecPath(browser.Path), chromedp.Env(browser.Env...), chromedp.Env(scratch),
		chromedp.Headless, chromedp.DisableGPU, chromedp.NoFirstRun, chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-sync", true),
		chromedp.Flag("disable-quic", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("hide-scrollbars", true))
	t.Cleanup(stop)
	ctx, _ = chromedp.NewContext(ctx, chromedp.WithListener(func(event any) {
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			t.Errorf("the page threw %v", e.ExceptionDetails)
		case *network.EventRequestWillBeSent:
			assert.Regexp(t, "^(data:|"+url+")", e.Request.URL)
		}
	}))
	require.NoError(t, chromedp.Do(ctx, chromedp.EmulateViewport(1180, 560), chromedp.Navigate(url)))
	return tab{t, ctx}
}

func (b tab) shows(texts ...string) (page string) {
	b.t.Helper()
	lab.Await(b.t, fmt.Sprint("the page to show ", texts), func() (err error) {
		page, err = chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
		return cmp.Or(err, unless(!slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(page, text) }), "it shows %s", page))
	})
	return page
}

func (b tab) photograph(name string) {
	if *update {
		image, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		require.NoError(b.t, err)
		require.NoError(b.t, os.WriteFile("../docs/images/"+name, image, 0o644))
	}
}

func TestTheStatusPageInHealthAndInAnOutage(t *testing.T) {
	t.Parallel()
	db, mongo, redis, memcached := mysqlWithP(t), lab.StartMongo(t, 1), lab.StartRedis(t, lab.Redis), lab.StartMemcached(t, 3)
	db.Exec("CREATE TABLE `<b>` (name VARCHAR(300))")
	users := mongoTable(mongo)
	w := startWorker(t, lab.Map{
		"name": "shop", "sources": lab.Map{"shop": db.Source(), "app": mongo.Source()}, "caches": lab.Map{"objects": redis.Settings(), "pages": memcached.Settings()},
		"rules": parse(`[{name: orders, source: shop, table: p, cache: objects, keys: ["p:{id}"]}, {name: users, source: app, collection: t.u, cache: pages, keys: ["u:{_id}"]},
			{name: tags, source: shop, table: "<b>", cache: pages, keys: ["tag:{name}"]}]`),
	})
	page := openTab(t, "http://"+w.Addr+"/")
	stop := keepWriting(t, table{insert: func(id int) error {
		if id%3 == 0 {
			return users.insert(id)
		}
		return mysqlTable(db).insert(id)
	}}, redis)
	page.shows("The keys that rules cover are fresh", "streaming", "orders", "100%", memcached.Nodes[2].Addr+" up")
	if *update {
		time.Sleep(110 * time.Second) // fills the chart
	}
	line, err := chromedp.Run(page.ctx, chromedp.Evaluate[string](`document.querySelector("#chart .mean").getAttribute("d")`))
	require.NoError(t, err)
	require.Regexp(t, `^M[\d.]+ [\d.]+`, line)
	page.photograph("status.png")

	memcached.Nodes[1].Kill()
	db.Exec("INSERT INTO `<b>` VALUES (REPEAT('private value', 20)); TRUNCATE p")
	text := page.shows("Keys may be stale", "Node "+memcached.Nodes[1].Addr+" of cache pages is away", "truncate gap", "refused", "failed", "invalidator dead-letters retry "+w.parked("failed", "refused", "truncate")[0].ID)
	require.NotContains(t, text, "private")
	stop()
	page.photograph("status-outage.png")
	db.Exec("DROP TABLE `<b>`")
	page.shows("t.<b>: DROP TABLE")
	db.Kill()
	page.shows("Source shop is not being read")
	w.Kill()
	page.shows("The worker does not answer")
}
