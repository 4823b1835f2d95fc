//go:build e2e

package e2e

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/e2e/lab"
)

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

// kubelet does for one container of a pod what a node would, with directories for its mounts.
func (c cluster) kubelet(spec gjson.Result, index int) worker {
	require.NoError(c.t, c.admit(spec.Raw))
	container := spec.Get("containers").Array()[index]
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
	w.Cmd.Dir, w.Cmd.Args, w.Cmd.Env = mounted(container.Get("workingDir").Str), w.Cmd.Args[:1], []string{}
	for _, arg := range container.Get("args").Array() {
		w.Cmd.Args = append(w.Cmd.Args, arg.Str)
	}
	for _, secret := range container.Get("envFrom.#.secretRef.name").Array() {
		for name, value := range c.get("secret", secret.Str).Get("data").Map() {
			text, err := base64.StdEncoding.DecodeString(value.Str)
			require.NoError(c.t, err)
			w.Cmd.Env = append(w.Cmd.Env, name+"="+string(text))
		}
	}
	local := strings.NewReplacer(":9480", w.Addr, "/var/", mounted("/var")+"/")
	for _, variable := range container.Get("env").Array() {
		w.Cmd.Env = append(w.Cmd.Env, variable.Get("name").Str+"="+local.Replace(variable.Get("value").Str))
	}
	return w
}

// runJob does for a Job what its controller and a node would, and returns what its containers printed.
func (c cluster) runJob(name string, prepare func(worker)) (output string, succeeded bool) {
	var job gjson.Result
	lab.Await(c.t, "Job "+name, func() error {
		out, err := c.command("kubectl", "get", "job", name, "-o", "json").Output()
		job = gjson.ParseBytes(out)
		return cmp.Or(err, unless(!job.Get("status.conditions").Exists(), "it is an old one"))
	})
	succeeded = true
	for i := range job.Get("spec.template.spec.containers").Array() {
		w := c.kubelet(job.Get("spec.template.spec"), i)
		prepare(w)
		w.Launch()
		succeeded = w.Wait().Success() && succeeded
		output += w.Log()
	}
	status := `"failed": 1, "conditions": [{"type": "FailureTarget", "status": "True"}, {"type": "Failed", "status": "True"}]`
	if succeeded {
		status = `"succeeded": 1, "completionTime": "2030-01-01T00:00:00Z", "conditions": [{"type": "SuccessCriteriaMet", "status": "True"}, {"type": "Complete", "status": "True"}]`
	}
	c.kubectl("patch", "job", name, "--subresource=status", "--type=merge", "-p", `{"status": {"startTime": "2030-01-01T00:00:00Z", `+status+`}}`)
	return output, succeeded
}
