//go:build e2e

package e2e

import (
	"encoding/base64"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/e2e/lab"
)

var update = flag.Bool("update", false, "rewrite the generated files")

// A cluster is a real API server, with no node.
type cluster struct {
	t      *testing.T
	server *lab.Process
}

func startCluster(t *testing.T) cluster {
	etcd, certs := lab.NewProcess(t), lab.NewCerts(t)
	peers := "http://" + lab.Loopback(lab.Port(t))
	etcd.Cmd = lab.Kubernetes.Command(t, "etcd", "--data-dir", etcd.Path("data"), "--listen-client-urls", "http://"+etcd.Addr,
		"--advertise-client-urls", "http://"+etcd.Addr, "--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers)
	etcd.Start()
	c := cluster{t, lab.NewProcess(t)}
	c.server.Cmd = lab.Kubernetes.Command(t, "kube-apiserver", "--etcd-servers=http://"+etcd.Addr,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--secure-port="+c.server.Port,
		"--tls-cert-file="+certs.Cert, "--tls-private-key-file="+certs.Key, "--token-auth-file="+c.server.Write("tokens", "token,admin,1,system:masters"),
		"--service-account-issuer=lab", "--service-account-key-file="+certs.Cert, "--service-account-signing-key-file="+certs.Key,
		"--service-cluster-ip-range=10.0.0.0/24", "--disable-admission-plugins=ServiceAccount")
	c.server.Write("kubeconfig", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "lab",
		"clusters": [{"name": "lab", "cluster": {"server": "https://%s", "certificate-authority": %q}}],
		"users": [{"name": "lab", "user": {"token": "token"}}],
		"contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": "shop"}}]}`, c.server.Addr, certs.CA))
	c.server.Ready = func() error { return c.command("kubectl", "get", "--raw", "/readyz").Run() }
	c.server.Start()
	c.kubectl("create", "namespace", "shop")
	c.kubectl("label", "namespace", "shop", "pod-security.kubernetes.io/enforce=restricted")
	for _, kind := range []string{"ServiceMonitor", "PrometheusRule"} {
		plural := strings.ToLower(kind) + "s"
		c.kubectl("create", "-f", c.server.Write("crd.json", fmt.Sprintf(`{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
			"metadata": {"name": "%s.monitoring.coreos.com"}, "spec": {"group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": %q, "plural": %[1]q},
			"versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`, plural, kind)))
		c.kubectl("wait", "--for=condition=established", "-f", c.server.Path("crd.json"))
	}
	return c
}

func (c cluster) command(tool string, args ...string) *exec.Cmd {
	cmd := lab.Kubernetes.Command(c.t, tool, args...)
	cmd.Env = append(cmd.Env, "KUBECONFIG="+c.server.Path("kubeconfig"), "HOME="+c.server.Dir)
	return cmd
}

func (c cluster) kubectl(args ...string) string {
	c.t.Helper()
	return lab.Output(c.t, c.command("kubectl", args...))
}

func (c cluster) get(kind, name string) gjson.Result {
	return gjson.Parse(c.kubectl("get", kind, name, "-o", "json"))
}

// admit creates a pod as a controller would; only then is the profile enforced.
func (c cluster) admit(spec string) error {
	pod := c.server.Write("pod.json", `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": `+spec+`}`)
	out, err := c.command("kubectl", "create", "--dry-run=server", "-f", pod).CombinedOutput()
	return unless(err == nil, "%s", out)
}

// kubelet does for a pod what a node would, with directories for its mounts.
func (c cluster) kubelet(spec gjson.Result) worker {
	require.NoError(c.t, c.admit(spec.Raw))
	container := spec.Get("containers.0")
	w := newWorker(c.t, lab.Map{})
	mounted := func(path string) string { return filepath.Join(w.Dir, path) }
	for _, mount := range container.Get("volumeMounts").Array() {
		volume, dir := spec.Get(`volumes.#(name=="`+mount.Get("name").Str+`")`), mounted(mount.Get("mountPath").Str)
		require.NoError(c.t, os.MkdirAll(dir, 0o755))
		for _, item := range volume.Get("configMap.items").Array() {
			path := filepath.Join(dir, item.Get("path").Str)
			text := c.get("configmap", volume.Get("configMap.name").Str).Get("data").Map()[item.Get("key").Str].Str
			require.NoError(c.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o444)))
		}
	}
	w.Cmd.Dir, w.Cmd.Args, w.Cmd.Env = mounted(container.Get("workingDir").Str), w.Cmd.Args[:1], nil
	for _, arg := range container.Get("args").Array() {
		w.Cmd.Args = append(w.Cmd.Args, arg.Str)
	}
	for name, value := range c.get("secret", container.Get("envFrom.0.secretRef.name").Str).Get("data").Map() {
		text, err := base64.StdEncoding.DecodeString(value.Str)
		require.NoError(c.t, err)
		w.Cmd.Env = append(w.Cmd.Env, name+"="+string(text))
	}
	local := strings.NewReplacer(":"+container.Get("ports.0.containerPort").Raw, w.Addr, "/var/", mounted("/var")+"/")
	for _, variable := range container.Get("env").Array() {
		w.Cmd.Env = append(w.Cmd.Env, variable.Get("name").Str+"="+local.Replace(variable.Get("value").Str))
	}
	return w
}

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
			"upgrade", "--install", release, chart, "--set-file", "config=" + c.server.Write("config.yaml", config), "--set-file", "ruleFiles.p=" + rules,
			"--set", "secretName=logins,tlsSecretName=certs,serviceMonitor.enabled=true,prometheusRule.enabled=true",
		}, more...)...)
	}
	for flag, says := range map[string]string{"replicas=2": "takes one replica", "replica=2": "additional properties"} {
		out, err := install("refused", text, "--set", flag).CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(out), says)
	}

	for id, release := range []struct{ name, config, replicas, strategy string }{
		{"embedded", text, "1", "Recreate"},
		{"kafka", text + fmt.Sprintf("name: %s\nkafka: {brokers: [%q]}\n", onKafka()["name"], broker().Addr), "3", "RollingUpdate"},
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

		w := c.kubelet(pod)
		w.Start()
		for _, probe := range []string{"livenessProbe", "readinessProbe"} {
			_, err := w.Get(pod.Get("containers.0." + probe + ".httpGet.path").Str)
			require.NoError(t, err)
		}
		cache.Fill("copy:01")
		clears(t, db, cache, id, id)
		gone(t, cache, "copy:01")
		require.Zero(t, w.Stop())

		lab.Output(t, install(release.name, release.config+"on_gap: purge\n", "--set", "replay.source=db,replay.from=1h"))
		require.NotEqual(t, spec.Get("template.metadata").Raw, c.get("deployment", name).Get("spec.template.metadata").Raw, "a change rolls the pods")
		cache.Fill(keysP(id, id)...)
		job := c.kubelet(c.get("job", name+"-replay-2").Get("spec.template.spec"))
		job.Launch()
		require.True(t, job.Wait().Success(), job.Log())
		require.Empty(t, cache.Present(keysP(id, id)...))
	}

	c.kubectl("apply", "-k", "../deploy/kustomize")
	pod := c.get("deployment", "invalidator").Get("spec.template.spec")
	require.NoError(t, c.admit(pod.Raw))
	require.Contains(t, c.get("configmap", pod.Get(`volumes.#(name=="config").configMap.name`).Str).Raw, "user_orders")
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
