//go:build e2e

package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/e2e/lab"
)

// A cluster is a real API server, with no node.
type cluster struct {
	t      *testing.T
	server *lab.ControlPlane
}

func startCluster(t *testing.T) cluster {
	c := cluster{t, lab.StartControlPlane(t)}
	c.server.MakeNamespace(t, "shop")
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
	return c.server.Command(c.t, tool, args...)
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
