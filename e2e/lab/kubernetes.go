package lab

import (
	"fmt"
	"os/exec"
)

// A ControlPlane is an API server of Kubernetes with its etcd.
type ControlPlane struct{ *Process }

// StartControlPlane starts one with no controllers and no node. Its default namespace is shop.
func StartControlPlane(t T, flags ...string) *ControlPlane {
	t.Helper()
	etcd, certs := NewProcess(t), NewCerts(t)
	peers := "http://" + Loopback(Port(t))
	etcd.Cmd = Kubernetes.Command(t, "etcd", "--data-dir", etcd.Path("data"), "--listen-client-urls", "http://"+etcd.Addr,
		"--advertise-client-urls", "http://"+etcd.Addr, "--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers)
	etcd.Start()

	c := &ControlPlane{NewProcess(t)}
	c.Cmd = Kubernetes.Command(t, "kube-apiserver", append([]string{
		"--etcd-servers=http://" + etcd.Addr,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--secure-port=" + c.Port,
		"--tls-cert-file=" + certs.Cert, "--tls-private-key-file=" + certs.Key, "--token-auth-file=" + c.Write("tokens", "token,admin,1,system:masters"),
		"--service-account-issuer=lab", "--service-account-key-file=" + certs.Cert, "--service-account-signing-key-file=" + certs.Key,
		"--service-cluster-ip-range=10.0.0.0/24", "--disable-admission-plugins=ServiceAccount",
	}, flags...)...)
	c.Write("kubeconfig", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "lab",
		"clusters": [{"name": "lab", "cluster": {"server": "https://%s", "certificate-authority": %q}}],
		"users": [{"name": "lab", "user": {"token": "token"}}],
		"contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": "shop"}}]}`, c.Addr, certs.CA))
	c.Ready = func() error { return c.Command(t, "kubectl", "get", "--raw", "/readyz").Run() }
	c.Start()
	return c
}

// Kubeconfig returns the path of the file by which a client reaches it.
func (c *ControlPlane) Kubeconfig() string { return c.Path("kubeconfig") }

// Command returns one of kubectl or helm.
func (c *ControlPlane) Command(t T, tool string, args ...string) *exec.Cmd {
	cmd := Kubernetes.Command(t, tool, args...)
	cmd.Env = append(cmd.Env, "KUBECONFIG="+c.Kubeconfig(), "HOME="+c.Dir)
	return cmd
}

// MakeNamespace makes one in which pods must fit the restricted profile.
func (c *ControlPlane) MakeNamespace(t T, name string) {
	t.Helper()
	Output(t, c.Command(t, "kubectl", "create", "namespace", name))
	Output(t, c.Command(t, "kubectl", "label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted"))
}
