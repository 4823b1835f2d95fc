//go:build e2e

package e2e

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/e2e/lab"
)

var update = flag.Bool("update", false, "rewrite the generated files")

const chart = "../deploy/chart"

func TestTheChartInstallsUnderTheRestrictedProfileAndItsPodsWork(t *testing.T) {
	t.Parallel()
	c, db, cache := startCluster(t), mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	require.ErrorContains(t, c.admit(`{"containers": [{"name": "root", "image": "x"}]}`), "violates PodSecurity")
	c.kubectl("create", "secret", "generic", "logins", "--from-literal=MYSQL_PASSWORD="+lab.Password)
	// As an editor on Windows saves it, with a number that must keep its zero.
	text := "\ufeff" + strings.ReplaceAll(fmt.Sprintf(`version: 1
shutdown_timeout: 1m30s
sources:
  db: {type: mysql, address: %q, user: %s, password: "${MYSQL_PASSWORD}"}
caches:
  cache: {type: redis, addresses: [%q]}
rule_files: ["rules/*.yaml"]
`, db.Addr, lab.User, cache.Nodes[0].Addr), "\n", "\r\n")
	rules := c.server.Write("rules.yaml", `rules: [{name: r, table: t.p, vars: {copy: [01]}, keys: ["p:{id}", "copy:{copy}"]}]`)
	install := func(release, config string, more ...string) *exec.Cmd {
		return c.command("helm", append([]string{
			"upgrade", "--install", "--no-hooks", release, chart, "--set-file", "config=" + c.server.Write("config.yaml", config), "--set-file", "ruleFiles.p=" + rules,
			"--set", "secretName=logins,tlsSecretName=certs,serviceMonitor.enabled=true,prometheusRule.enabled=true",
		}, more...)...)
	}
	for flag, says := range map[string]string{
		"replicas=2": "takes one replica", "split.enabled=true": "takes one replica", "replica=2": "additional properties",
		"checkpoint.to=now": "stopped=true", "prometheusRule.alerts.Typo.for=1m": "no alert Typo", "prometheusRule.alerts.InvalidatorAbsent.threshold=1": "no threshold",
	} {
		out, err := install("refused", text, "--set", flag).CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(out), says)
	}

	for id, release := range []struct{ name, config, replicas, strategy string }{
		{"embedded", text, "1", "Recreate"},
		{"kafka", text + fmt.Sprintf("name: %s\nkafka: {brokers: [%q]}\n", onKafka(t)["name"], broker().Addr), "3", "RollingUpdate"},
	} {
		lab.Output(t, install(release.name, release.config))
		name := release.name + "-invalidator"
		spec := c.get("deployment", name).Get("spec")
		pod := spec.Get("template.spec")
		require.Equal(t, []string{release.replicas, release.strategy, "100"},
			[]string{spec.Get("replicas").Raw, spec.Get("strategy.type").Str, pod.Get("terminationGracePeriodSeconds").Raw})
		require.Equal(t, release.name == "embedded", c.command("kubectl", "get", "pvc", name).Run() == nil)
		require.Equal(t, spec.Get("selector.matchLabels").Value(), c.get("pdb", name).Get("spec.selector.matchLabels").Value())
		require.NotEmpty(t, c.get("prometheusrule", name).Get("spec.groups.0.rules").Array())

		w := c.kubelet(pod, 0)
		w.Start()
		for _, probe := range []string{"livenessProbe", "readinessProbe"} {
			_, err := w.Get(pod.Get("containers.0." + probe + ".httpGet.path").Str)
			require.NoError(t, err)
		}
		cache.Fill("copy:01")
		clears(t, db, cache, id, id)
		gone(t, cache, "copy:01")
		require.Zero(t, w.Stop())

		lab.Output(t, install(release.name, release.config+"on_gap: purge\n", "--set", "preflight=false"))
		require.NotEqual(t, spec.Get("template.metadata").Raw, c.get("deployment", name).Get("spec.template.metadata").Raw, "a change rolls the pods")
		upgrade := func(values, job string) string {
			var printed bytes.Buffer
			helm := c.command("helm", "upgrade", "--reuse-values", release.name, chart, "--set", values)
			helm.Stdout, helm.Stderr = &printed, &printed
			require.NoError(t, helm.Start())
			if job != "" {
				out, succeeded := c.runJob(name+job, func(job worker) { shareVolume(t, w, job) })
				require.True(t, succeeded, out)
			}
			require.NoError(t, helm.Wait(), &printed)
			return printed.String()
		}
		cache.Fill(keysP(id, id)...)
		upgrade("replay.source=db,replay.from=1h", "-replay-3")
		require.Empty(t, cache.Present(keysP(id, id)...))

		// The checkpoint goes back, so the next worker deletes the key once more.
		cache.Fill(keysP(id, id)...)
		require.Contains(t, upgrade("stopped=true,checkpoint.source=db,checkpoint.to=1h", "-checkpoint-4"), "replay in the values is that of the last revision")
		require.Zero(t, c.get("deployment", name).Get("spec.replicas").Int())
		upgrade("stopped=false", "")
		require.Equal(t, release.replicas, c.get("deployment", name).Get("spec.replicas").Raw)
		w.Start()
		gone(t, cache, keysP(id, id)...)
		require.Zero(t, w.Stop())
		upgrade("replay.id=2", "-replay-6")
		jobs := func() string {
			return c.kubectl("get", "jobs", "-l", "app.kubernetes.io/instance="+release.name, "-o", "jsonpath={.items[*].metadata.name}")
		}
		require.Equal(t, strings.ReplaceAll("N-checkpoint-4 N-replay-3 N-replay-6", "N", name), jobs())

		c.kubectl("delete", "job", name+"-checkpoint-4")
		for _, revision := range []string{"3", "4"} {
			helm3 := lab.Helm3.Command(t, "helm", "rollback", release.name, revision)
			helm3.Env = append(helm3.Env, "KUBECONFIG="+c.server.Path("kubeconfig"), "HOME="+c.server.Dir)
			lab.Output(t, helm3)
		}
		require.Equal(t, strings.ReplaceAll("N-replay-3 N-replay-6", "N", name), jobs(), "a rollback runs nothing again")
	}

	faultsStopARelease(t, c, text, rules)
	valuesReachThePods(t, c, install("strict", text+"kafka: {brokers: [\"kafka:9092\"]}\n", "-f", "testdata/strict-values.yaml"))

	c.kubectl("apply", "-k", "../deploy/kustomize")
	pod := c.get("deployment", "invalidator").Get("spec.template.spec")
	require.NoError(t, c.admit(pod.Raw))
	require.Contains(t, c.get("configmap", pod.Get(`volumes.#(name=="config").configMap.name`).Str).Raw, "user_orders")
}

// shareVolume gives a Job the persistent volume of a worker, if it mounts one.
func shareVolume(t *testing.T, w, job worker) {
	const state = "var/lib/invalidator"
	if os.Remove(job.Path(state)) == nil {
		require.NoError(t, os.Symlink(w.Path(state), job.Path(state)))
	}
}

func faultsStopARelease(t *testing.T, c cluster, config, rules string) {
	failing := c.server.Write("failing.yaml", `rules: [{name: r, table: t.p, keys: ["p:{id}"], tests: [{after: {id: 1}, keys: ["q:1"]}]}]`)
	for _, try := range []struct{ config, rules, says string }{
		{config + "on_gaps: purge\n", rules, `no setting "on_gaps"`}, {config, failing, "1 test failed"}, {config, rules, ""},
	} {
		helm := c.command("helm", "upgrade", "--install", "hooked", chart, "--set-file", "config="+c.server.Write("config.yaml", try.config), "--set-file", "ruleFiles.p="+try.rules)
		require.NoError(t, helm.Start())
		out, _ := c.runJob("hooked-invalidator-preflight", func(worker) {})
		require.Contains(t, out, try.says)
		require.Equal(t, try.says == "", helm.Wait() == nil, out)
		require.Equal(t, try.says == "", c.command("kubectl", "get", "deployment", "hooked-invalidator").Run() == nil)
	}
}

func valuesReachThePods(t *testing.T, c cluster, install *exec.Cmd) {
	lab.Output(t, install)
	const name = "strict-invalidator"
	c.kubectl("create", "-f", c.server.Write("hooks.yaml", lab.Output(t, c.command("helm", "get", "hooks", "strict"))))
	capture, apply := c.get("deployment", name+"-capture").Get("spec"), c.get("deployment", name+"-apply").Get("spec")
	for _, template := range []gjson.Result{capture.Get("template"), apply.Get("template"), c.get("job", name+"-replay-1").Get("spec.template")} {
		require.NoError(t, c.admit(template.Get("spec").Raw))
		for path, want := range map[string]string{
			"metadata.labels.team": "shop", "metadata.annotations.mesh": "off", "spec.serviceAccountName": name, "spec.priorityClassName": "system-cluster-critical",
			"spec.securityContext.runAsUser": "1000", "spec.affinity|@keys|0": "nodeAffinity", "spec.initContainers.0.restartPolicy": "Always",
			`spec.volumes.#(name=="token").emptyDir.medium`: "Memory", `spec.containers.0.volumeMounts.#(name=="token").mountPath`: "/run/token",
			`spec.containers.0.env.#(name=="REGION").value`: "north", "spec.containers.0.envFrom.1.configMapRef.name": "common", "spec.containers.0.securityContext.runAsGroup": "1001",
		} {
			require.Equal(t, want, template.Get(path).String(), path)
		}
	}
	const role = "[replicas,template.spec.containers.0.args.1,template.spec.containers.0.resources.limits.memory]|@ugly"
	require.Equal(t, `[2,"--role=capture","256Mi"]`, capture.Get(role).Raw)
	require.Equal(t, `[3,"--role=apply","1Gi"]`, apply.Get(role).Raw)
	require.Equal(t, "reader", c.get("serviceaccount", name).Get("metadata.annotations.role").Str)
	require.Equal(t, "50%", c.get("pdb", name).Get("spec.minAvailable").Str)
	require.Equal(t, "[53,3306]", c.get("networkpolicy", name).Get("spec.egress.#.ports.0.port").Raw)

	spec := c.get("prometheusrule", name).Get("spec")
	lab.Output(t, lab.Promtool.Command(t, "promtool", "check", "rules", c.server.Write("alerts.yaml", spec.Raw)))
	for _, rule := range spec.Get("groups.0.rules").Array() {
		expr := rule.Get("expr").Str
		require.Equal(t, strings.Count(expr, "invalidator_"), strings.Count(expr, `{namespace="shop",job="`+name+`"`), expr)
		require.NotEqual(t, "InvalidatorRuleNeverHits", rule.Get("alert").Str)
	}
	lag := spec.Get(`groups.0.rules.#(alert=="InvalidatorSourceLag")`)
	require.Regexp(t, ` > 90 10m critical$`, lag.Get("expr").Str+" "+lag.Get("for").Str+" "+lag.Get("labels.severity").Str)
}

func TestThePlainManifestsAreThoseOfTheChart(t *testing.T) {
	t.Parallel()
	const path = "../deploy/kustomize/manifests.yaml"
	want := "# Made from the chart by `make generate`. Do not edit.\n" + lab.Output(t, lab.Kubernetes.Command(t, "helm", "template", "invalidator", chart,
		"--set-file", "config=../deploy/kustomize/invalidator.yaml", "--set", "secretName=invalidator",
		"-s", "templates/deployment.yaml", "-s", "templates/service.yaml", "-s", "templates/budget.yaml"))
	want = regexp.MustCompile(`(?m)^( +annotations:| +checksum/config:.*|)\n`).ReplaceAllString(want, "") // kustomize renames the ConfigMap instead
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(want), 0o644))
	}
	have, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, want, string(have))
}
