//go:build kubernetes

package kubernetes

import (
	"net"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/e2e/lab"
)

func TestNoReleaseLeavesAKeyStale(t *testing.T) {
	n := startNode(t)
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		newRelease(t, n, "embedded", "").run(false)
	})
	t.Run("kafka", func(t *testing.T) {
		t.Parallel()
		address := net.JoinHostPort(bridge, lab.Port(t))
		lab.StartKafka(t, &lab.Listener{Protocol: "PLAINTEXT", Addr: address, Advertised: address})
		newRelease(t, n, "kafka", address).run(true)
	})
}

// run takes one release through every step, and counts stale keys after each. With rolls, old workers stay until new ones are ready.
func (r *release) run(rolls bool) {
	r.install(rolls)
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"a pod is deleted", r.deleteAPod},
		{"the rules change", r.changeRules},
		{"a release has a wrong port for the database", func() { r.releaseAWrongDatabase(rolls) }},
		{"a release has a wrong address for Redis", func() { r.releaseAWrongCache(rolls) }},
		{"a release has a misspelt variable", r.releaseAMisspeltVariable},
		{"the Secret is rotated, and the database goes away", r.rotateAndRestartTheDatabase},
		{"the cache is away during a restart", r.restartInAnOutage},
		{"changes are replayed", r.replay},
		{"checkpoints are set", r.setCheckpoints},
	} {
		began := time.Now()
		step.run()
		r.isFresh()
		r.t.Logf("%s: no key of %d is stale, after %.0f s", step.name, r.total, time.Since(began).Seconds())
	}
}

// install names no image, so the chart must ask for the one that `make image` has made.
func (r *release) install(kafka bool) {
	values := "secretName=invalidator"
	if kafka {
		values += ",replicas=2"
	}
	r.helm("install", "invalidator", chart, "--set-file", "config="+r.files.Write("invalidator.yaml", r.config), "--set", values)
	r.rolledOut()
	r.cache.Fill(bystander, unchanged)
	r.keepWriting()
	r.isFresh()
	r.helm("test", "invalidator")
}

func (r *release) deleteAPod() {
	r.kubectl("delete", "pod", r.workers()[0].name)
	r.rolledOut()
}

func (r *release) changeRules() {
	r.config += "  - {name: q, source: shop, table: q, keys: [\"q:{id}\"]}\n"
	r.helm(r.withConfig(r.config)...)
	r.rolledOut()
	r.cache.Fill("q:1")
	r.db.Exec("INSERT INTO q VALUES (1)")
	r.gone("q:1")
}

func (r *release) rollBack() {
	r.helm("rollback", "invalidator")
	r.rolledOut()
}

func (r *release) releaseAWrongDatabase(rolls bool) {
	wrong := net.JoinHostPort(bridge, "1")
	r.helm(r.withConfig(strings.Replace(r.config, r.dbAddress, wrong, 1))...)
	r.unreadyWorker(wrong)
	if rolls {
		old := slices.DeleteFunc(r.workers(), func(p pod) bool { return !p.ready })
		for _, p := range old {
			r.kubectl("delete", "pod", p.name, "--wait=false")
		}
		r.await("the old workers to be replaced by their like", func() bool {
			return len(slices.DeleteFunc(r.workers(), func(p pod) bool { return !p.ready })) == len(old)
		})
		r.isFresh()
	}
	r.rollBack()
}

func (r *release) releaseAWrongCache(rolls bool) {
	wrong := net.JoinHostPort(bridge, "2")
	before := r.workers()
	r.helm(r.withConfig(strings.Replace(r.config, r.cacheAddress, wrong, 1))...)
	newcomer := r.unreadyWorker(wrong)
	r.await("the cache to be all that keeps it from being ready", func() bool {
		page := r.readiness(newcomer)
		return strings.Contains(page, "cache objects has not been reached") && !strings.Contains(page, "source ")
	})
	if rolls {
		r.isFresh()
		for _, p := range before {
			require.True(r.t, slices.ContainsFunc(r.workers(), func(now pod) bool { return now.name == p.name && now.ready }), "a good worker has been replaced")
		}
	}
	r.rollBack()
}

func (r *release) releaseAMisspeltVariable() {
	misspelt := r.withConfig(strings.Replace(r.config, "${MYSQL_USER}", "${MYSQL_USRE}", 1))
	const cause = "the environment variable MYSQL_USRE is not set"
	before := r.workers()[0].name
	require.Contains(r.t, r.refuses(misspelt...), cause)
	require.Equal(r.t, before, r.workers()[0].name)

	// Without the hook it is a crash loop, beside which commands still run.
	r.helm(append(misspelt, "--no-hooks")...)
	r.await("a pod's status to have the error", func() bool {
		return slices.ContainsFunc(r.workers(), func(p pod) bool { return strings.Contains(p.Get("status.containerStatuses").Raw, cause) })
	})
	r.withTools(func(run func(args ...string) (string, bool)) {
		out, _ := run("status")
		require.Contains(r.t, out, cause)
	})
	good := gjson.Get(r.helm("history", "invalidator", "-o", "json"), `#(status=="superseded")#.revision|@reverse|0`).Raw
	r.helm("rollback", "invalidator", good)
	r.rolledOut()
}

// withTools runs commands as the manual says to.
func (r *release) withTools(use func(run func(args ...string) (out string, ok bool))) {
	r.kubectl("create", "job", "tools", "--from=cronjob/invalidator-tools")
	r.kubectl("wait", "job/tools", "--for=jsonpath={.status.ready}=1", "--timeout=2m")
	use(func(args ...string) (string, bool) {
		return r.try("kubectl", append([]string{"exec", "job/tools", "--", "invalidator"}, args...)...)
	})
	r.kubectl("delete", "job", "tools", "--cascade=foreground")
}

func (r *release) rotateAndRestartTheDatabase() {
	identities := func() (all []string) {
		for _, p := range r.workers() {
			all = append(all, p.name+p.Get("status.containerStatuses.0.restartCount").Raw)
		}
		return all
	}
	before := identities()
	status := func() (string, bool) {
		return r.try("kubectl", "exec", "svc/invalidator", "--", "invalidator", "status", "--check")
	}
	r.db.Exec("ALTER USER " + lab.User + " IDENTIFIED BY 'rotated'")
	out, ok := status()
	require.False(r.t, ok, out)
	require.Regexp(r.t, "problem: source: .*Access denied", out)

	r.setPassword("rotated")
	r.db.Stop()
	r.await("the workers to miss the database", func() bool {
		out, _ := status()
		return strings.Contains(out, "Source shop is not being read")
	})
	r.db.Start()
	r.isFresh()
	r.await("all to be well", func() bool {
		_, ok := status()
		return ok
	})
	require.Equal(r.t, before, identities(), "no worker has restarted")
}

func (r *release) restartInAnOutage() {
	r.cache.Nodes[0].Signal(syscall.SIGSTOP)
	r.kubectl("rollout", "restart", "deployment/invalidator")
	r.rolledOut()
	r.cache.Nodes[0].Signal(syscall.SIGCONT)
}

func (r *release) position(source string) string {
	status := r.kubectl("exec", "svc/invalidator", "--", "invalidator", "status", "--json")
	return gjson.Get(status, `sources.#(name=="`+source+`").position`).Str
}

// replay has keys come back after their last delete, as from a backup of the cache.
func (r *release) replay() {
	token := r.position("app")
	r.db.InSession("SET gtid_next = '11111111-1111-1111-1111-111111111111:1'", "BEGIN", "COMMIT")
	gtids := strings.ReplaceAll(r.db.Text("SELECT @@gtid_executed"), "\n", "")
	require.Contains(r.t, gtids, ",")
	r.mongo.Exec(`{"insert": "u", "documents": [{"_id": 1}]}`)
	r.db.Exec("INSERT INTO q VALUES (2)")
	r.kubectl("exec", "svc/invalidator", "--", "invalidator", "wait")
	r.helm(upgrading("--set", "stopped=true", "--no-hooks")...)
	r.kubectl("wait", "--for=delete", "pod", "-l", "app.kubernetes.io/component=worker", "--timeout=2m")
	r.cache.Fill("u:1", "q:1", "q:2")

	r.helm(upgrading("--set", "replay.source=shop", "--set-literal", "replay.from="+gtids)...)
	require.ElementsMatch(r.t, []string{"u:1", "q:1"}, r.cache.Present("u:1", "q:1", "q:2"))
	r.withTools(func(run func(args ...string) (string, bool)) {
		out, _ := run("status")
		require.Contains(r.t, out, "No worker is running")
		out, ok := run("replay", "--source", "app", "--from", token)
		require.True(r.t, ok, out)
	})
	require.Equal(r.t, []string{"q:1"}, r.cache.Present("u:1", "q:1"))
	require.Contains(r.t, r.helm(upgrading("--set", "stopped=false")...), "was NOT run again")
	r.rolledOut()
	require.Len(r.t, r.cache.Present(unchanged), 1, "no release has cost a purge")
}

func (r *release) setCheckpoints() {
	jobs := func() []string {
		return regexp.MustCompile(`invalidator-checkpoint-\d+`).FindAllString(r.kubectl("get", "jobs", "-o", "name"), -1)
	}
	r.helm(upgrading("--set", "stopped=true,checkpoint.source=shop", "--set-literal", "checkpoint.to="+r.position("shop"))...)

	for attempt := 1; attempt <= 2; attempt++ {
		out := r.refuses(upgrading("--set", "checkpoint.source=shopp,checkpoint.to=now")...)
		require.Contains(r.t, out, "is not in use; did you mean")
		require.NotContains(r.t, out, "has run")
		require.Len(r.t, jobs(), 1+attempt)
	}
	for _, job := range jobs() {
		require.Len(r.t, strings.Fields(r.kubectl("get", "pods", "-l", "job-name="+job, "-o", "name")), 1, "a Job is tried once")
	}
	r.helm(upgrading("--set", "stopped=false")...)
	r.rolledOut()
	require.Len(r.t, jobs(), 3, "the first request has run again")
	require.LessOrEqual(r.t, strings.Count(r.kubectl("get", "configmaps", "-o", "name"), "invalidator-"), 2, "those of earlier releases are gone")
}
