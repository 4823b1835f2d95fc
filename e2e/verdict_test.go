//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/e2e/lab"
)

// views are the four places in which a worker's verdict shows.
type views struct {
	worker
	page tab
}

func viewsOf(w worker) views { return views{w, openTab(w.t, "http://"+w.Addr+"/")} }

// agree waits until all four show a problem of this kind or, if it is empty, none at all.
func (v views) agree(kind string) {
	v.t.Helper()
	judge := func(view string, kinds []string) error {
		return unless(slices.Contains(kinds, kind) || kind == "" && len(kinds) == 0, "%s shows %q", view, kinds)
	}
	found := func(pattern, text string) (kinds []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			kinds = append(kinds, match[1])
		}
		return kinds
	}
	lab.Await(v.t, fmt.Sprintf("every view to show the problem %q", kind), func() error {
		status, err := v.Get("/status")
		problems := gjson.Get(status, "problems").Raw
		if err := cmp.Or(err, judge("/status "+problems, found(`"kind": ?"(\w+)"`, problems))); err != nil {
			return err
		}
		metrics, err := v.Get("/metrics")
		banner, failure := chromedp.Run(v.page.ctx, chromedp.Evaluate[string](`document.getElementById("verdict").outerHTML`))
		if err := cmp.Or(err, failure, judge("the metric", found(`invalidator_problems{kind="(\w+)"} [^0]`, metrics)), judge("the page", found(`data-kind="(\w+)"`, banner)),
			unless(strings.Contains(banner, "are fresh") == (kind == ""), "the banner is %s", banner)); err != nil {
			return err
		}
		out, failed := v.Command("status", "--check").Output()
		return cmp.Or(judge("status --check", found(`problem: (\w+):`, string(out))), unless((failed == nil) == (kind == ""), "status --check ends with %v", failed))
	})
}

func TestEveryViewShowsEachBadState(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		db.Exec("ALTER TABLE p ADD seen INT; CREATE TABLE feeds (id INT); CREATE TABLE q (id INT); INSERT INTO p (id) VALUES (1)")
		replica := replicaOf(t, db, 0)
		w := startWorker(t, settings(db.Source().With(lab.Map{"wait_for_replicas": replica.Addr}), cache.Settings().With(lab.Map{"scan_rate": 1000, "track_patterns": false}), `[
			{name: r, table: p, ignore_changed: [seen], keys: [{key: "p:{id}", audit: {compare: {row.n: n}}}]},
			{name: q, table: q, on_gap: purge, keys: ["q:{id}"]}, {name: feeds, table: feeds, keys: [{pattern: "feed:{id}:*"}]}]`,
		).With(queue).With(lab.Map{"late_after": "1s", "shutdown_timeout": "5m"}))
		v := viewsOf(w)
		v.agree("")
		shows := func(kind string, mend func()) {
			t.Helper()
			v.agree(kind)
			mend()
			v.agree("")
		}

		replica.Exec("STOP REPLICA")
		insert(db, 2, 2)
		shows("replica", func() { replica.Exec("START REPLICA") })

		db.Exec("DROP TABLE q")
		shows("rule", func() { db.Exec("CREATE TABLE q (id INT)") })

		cache.Fill(keysP(100, 100_000)...)
		db.Exec("INSERT INTO feeds VALUES (1)")
		shows("pattern", func() { cache.Nodes[0].Do("flushall") })
		cache.Fill(bystander)

		mend := spoil(t, w, queue, "checkpoints")
		insert(db, 3, 3)
		shows("checkpoint", mend)

		cacheRow(t, cache, 1, 99)
		db.Exec("UPDATE p SET seen = 1 WHERE id = 1")
		shows("audit", func() { w.run(0, "purge", "--rule", "r") })
		kept(t, cache, bystander)

		// A gap that cannot be stored keeps the worker from ending.
		spoil(t, w, queue, "dead-letters")
		db.Exec("TRUNCATE q")
		w.logs("cannot store dead letters")
		w.Signal(syscall.SIGTERM)
		v.agree("stopping")
	})
}

func TestEveryReplicaKnowsThatNothingApplies(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	cache.Fill(bystander, unchanged)
	config := settings(db.Source(), cache.Settings(), ruleP).With(onKafka(t))
	leader := viewsOf(startWorker(t, config, "--role", "capture"))
	standby := viewsOf(startWorker(t, config, "--role", "capture"))
	both := func(kind string) { leader.agree(kind); standby.agree(kind) }
	both("unapplied")
	applier := startWorker(t, config, "--role", "apply")
	both("")
	kept(t, cache, bystander, unchanged)
	cache.Nodes[0].Kill()
	insert(db, 1, 1)
	both("cache")
	applier.Kill()
	both("unapplied")
}

func TestNoProblemShowsUnderLoadOrInARollingRestart(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
	config := settings(db.Source(), cache.Settings(), ruleP).With(onKafka(t))
	workers := []worker{startWorker(t, config), startWorker(t, config)}
	stop := keepWriting(t, mysqlTable(db), cache)
	quiet := func(w worker) {
		if status, err := w.Get("/status"); err == nil { // one that stops ceases to answer
			require.Equal(t, "[]", gjson.Get(status, "problems").Raw)
		}
	}
	for range 2 {
		workers = append(workers, newWorker(t, config))
		old, stays, next := workers[0], workers[1], workers[2]
		next.Launch()
		lab.Await(t, "the new replica", func() error { quiet(old); quiet(stays); return next.Ready() })
		old.Signal(syscall.SIGTERM)
		lab.Await(t, "the others to take over", func() error {
			quiet(stays)
			quiet(next)
			_, err := old.Get("/healthz")
			return unless(err != nil && stays.Metric("invalidator_source_streaming")+next.Metric("invalidator_source_streaming") == 1, "they have not")
		})
		require.Contains(t, next.run(0, "status", "--check"), "no problems")
		workers = workers[1:]
	}
	viewsOf(workers[0]).agree("")
	gone(t, cache, stop()...)
}

func TestLostHistoryShowsWhileTheWorkerIsDown(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP))
	w.reaches(0.001, "invalidator_source_history_seconds", `source="db"`)
	require.Zero(t, w.Stop())
	require.NotContains(t, w.run(1, "status", "--check"), "history")
	w.run(0, "check")
	db.Exec("INSERT INTO p VALUES (1, 0); FLUSH BINARY LOGS")
	db.PurgeOldLogs()
	require.Contains(t, w.run(1, "status", "--check"), "problem: history")
	require.Contains(t, w.run(1, "check"), "the saved position is lost")
}

func TestThePageGroupsGapsCopiesAndFitsAPhone(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
	var rules []lab.Map
	for i := range 60 {
		rules = append(rules, lab.Map{"name": fmt.Sprint("r", i), "table": "p", "keys": fmt.Sprint("k", i, ":{id}")})
	}
	config := settings(db.Source(), cache.Settings(), "").With(lab.Map{"rules": rules})
	w := startWorker(t, config)
	db.Exec("TRUNCATE p")
	page := openTab(t, "http://"+w.Addr+"/")
	require.Equal(t, 1, strings.Count(page.shows("60 × truncate gap", "TRUNCATE", "after"), "× truncate"))
	evaluate := func(script string) string {
		text, err := chromedp.Run(page.ctx, chromedp.Evaluate[string](script))
		require.NoError(t, err)
		return text
	}
	evaluate(`document.addEventListener("copy", () => { window.copied = getSelection().toString() }); ""`)
	require.NoError(t, chromedp.Do(page.ctx, chromedp.Click("#verdict button")))
	command := strings.Fields(evaluate("window.copied"))
	require.Equal(t, []string{"invalidator", "dead-letters", "retry", "-c", w.Path("invalidator.yaml")}, command, "which takes all of them")

	require.NoError(t, chromedp.Do(page.ctx, chromedp.EmulateViewport(360, 640)))
	require.Empty(t, evaluate(`[...document.querySelectorAll("td, button, .problem")].filter((e) => e.getBoundingClientRect().right > 360).map((e) => e.outerHTML).join()`))

	// The command of a gap works also after its rule is gone.
	require.Zero(t, w.Stop())
	w.Configure(config.With(lab.Map{"rules": rules[:1]}))
	for _, problem := range gjson.Get(w.run(0, "status", "--json"), `problems.#(kind=="gap")#.command`).Array() {
		w.run(0, strings.Fields(problem.Str)[1:]...)
	}
	w.parked()
}
