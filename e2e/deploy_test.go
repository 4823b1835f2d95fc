//go:build e2e

package e2e

import (
	"flag"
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

func TestTheChartInstallsUnderTheRestrictedProfile(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	require.ErrorContains(t, c.admit(`{"containers": [{"name": "root", "image": "x"}]}`), "violates PodSecurity")
	c.kubectl("create", "secret", "generic", "logins", "--from-literal=MYSQL_PASSWORD="+lab.Password)
	// As an editor on Windows saves it, with a number that must keep its zero.
	text := "\ufeff" + strings.ReplaceAll(`version: 1
shutdown_timeout: 1m30s
sources:
  db: {type: mysql, address: "db:3306", user: u, password: "${MYSQL_PASSWORD}"}
caches:
  cache: {type: redis, addresses: ["redis:6379"]}
rule_files: ["rules/*.yaml"]
`, "\n", "\r\n")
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

	for _, release := range []struct{ name, config, replicas, strategy string }{
		{"embedded", text, "1", "Recreate"},
		{"kafka", text + "kafka: {brokers: [\"kafka:9092\"]}\n", "3", "RollingUpdate"},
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

		require.NoError(t, c.admit(pod.Raw))
		require.NoError(t, c.admit(c.get("cronjob", name+"-tools").Get("spec.jobTemplate.spec.template.spec").Raw))

		const mounted = `spec.template.spec.volumes.#(name=="config").configMap.name`
		files := func(configMap string) map[string]gjson.Result { return c.get("configmap", configMap).Get("data").Map() }
		first := c.get("deployment", name).Get(mounted).Str
		require.Contains(t, files(first)["rules.p"].Str, "[01]")
		lab.Output(t, install(release.name, release.config+"on_gap: park\n"))
		require.Contains(t, files(c.get("deployment", name).Get(mounted).Str)["invalidator.yaml"].Str, "on_gap")
		require.Equal(t, release.config, files(first)["invalidator.yaml"].Str, "the old pods keep their file")
		helm3 := lab.Helm3.Command(t, "helm", "rollback", "--no-hooks", release.name, "1")
		helm3.Env = append(helm3.Env, "KUBECONFIG="+c.server.Path("kubeconfig"), "HOME="+c.server.Dir)
		lab.Output(t, helm3)
		require.Equal(t, first, c.get("deployment", name).Get(mounted).Str)
	}
	existingObjectsAreUsed(t, c, text)
	valuesReachThePods(t, c, install("strict", text+"kafka: {brokers: [\"kafka:9092\"]}\n", "-f", "testdata/strict-values.yaml"))

	c.kubectl("apply", "-k", "../deploy/kustomize")
	pod := c.get("deployment", "invalidator").Get("spec.template.spec")
	require.NoError(t, c.admit(pod.Raw))
	require.Contains(t, c.get("configmap", pod.Get(`volumes.#(name=="config").configMap.name`).Str).Raw, "user_orders")
}

func existingObjectsAreUsed(t *testing.T, c cluster, config string) {
	digest := "sha256:" + strings.Repeat("ab", 32)
	c.kubectl("create", "configmap", "mine", "--from-file=invalidator.yaml="+c.server.Write("mine.yaml", config))
	lab.Output(t, c.command("helm", "install", "--no-hooks", "own", chart, "--set", "existingConfigMap=mine,persistence.existingClaim=disk,fullnameOverride=cleaner,image.digest="+digest,
		"--set", "commonLabels.team=shop,service.annotations.scrape=yes,readinessProbe.periodSeconds=7,livenessProbe.tcpSocket.port=http"))
	pod := c.get("deployment", "cleaner").Get("spec.template")
	require.NoError(t, c.admit(pod.Get("spec").Raw))
	for path, want := range map[string]string{
		`spec.volumes.#(name=="config").configMap.name`: "mine", `spec.volumes.#(name=="state").persistentVolumeClaim.claimName`: "disk", "metadata.labels.team": "shop",
		"spec.containers.0.image": "invalidator@" + digest, "spec.terminationGracePeriodSeconds": "100", "spec.containers.0.livenessProbe.httpGet": "",
		"spec.containers.0.readinessProbe.periodSeconds": "7", "spec.containers.0.readinessProbe.httpGet.path": "/readyz",
	} {
		require.Equal(t, want, pod.Get(path).String(), path)
	}
	require.Equal(t, "yes", c.get("service", "cleaner").Get("metadata.annotations.scrape").Str)
	require.False(t, c.get("service", "cleaner").Get("spec.selector.team").Exists())
	require.ElementsMatch(t, []string{"deployment.apps/cleaner", "service/cleaner", "poddisruptionbudget.policy/cleaner", "cronjob.batch/cleaner-tools"},
		strings.Fields(c.kubectl("get", "deployment,service,pdb,cronjob,configmap,pvc", "-l", "team=shop", "-o", "name")))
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
		"-s", "templates/deployment.yaml", "-s", "templates/service.yaml", "-s", "templates/budget.yaml", "-s", "templates/tools.yaml"))
	want = regexp.MustCompile(`(?m)^\n|(name: invalidator)-[0-9a-f]{10}`).ReplaceAllString(want, "$1") // kustomize gives the ConfigMap a suffix of its own
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(want), 0o644))
	}
	have, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, want, string(have))
}
