//go:build kubernetes

package kubernetes

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

// archive is what `make image` writes.
const archive = "../../dist/invalidator.oci.tar"

const pauseImage = "localhost/pause:1"

// A node is a whole cluster on one machine.
type node struct{ *lab.ControlPlane }

func startNode(t *testing.T) node {
	n := node{lab.StartControlPlane(t, "--kubelet-preferred-address-types=InternalIP")}
	config := "--kubeconfig=" + n.Kubeconfig()
	launch(t, lab.Kubernetes, "kube-controller-manager", func(*lab.Process) []string {
		return []string{config, "--leader-elect=false", "--secure-port=0"}
	})
	launch(t, lab.Kubernetes, "kube-scheduler", func(*lab.Process) []string {
		return []string{config, "--leader-elect=false", "--secure-port=0"}
	})
	socket := startContainerd(t)
	launch(t, lab.Kubelet, "kubelet", func(p *lab.Process) []string {
		return []string{config, "--hostname-override=node", "--node-ip=" + bridge, "--config=" + p.Write("kubelet.yaml", fmt.Sprintf(kubeletSettings, socket))}
	})
	lab.Await(t, "the node to be ready", func() error {
		return n.Command(t, "kubectl", "wait", "--for=condition=Ready", "--timeout=10s", "node/node").Run()
	})
	return n
}

const kubeletSettings = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://%s
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
protectKernelDefaults: true
oomScoreAdj: 0
failSwapOn: false
makeIPTablesUtilChains: false
hairpinMode: none
resolvConf: ""
evictionHard: {memory.available: 0%%, nodefs.available: 0%%, nodefs.inodesFree: 0%%, imagefs.available: 0%%, imagefs.inodesFree: 0%%}
imageGCHighThresholdPercent: 100
syncFrequency: 3s
`

// launch starts a program the end of whose log is shown if the test fails.
func launch(t *testing.T, program lab.Program, command string, args func(*lab.Process) []string) {
	p := lab.NewProcess(t)
	p.Cmd = program.Command(t, command, args(p)...)
	p.Cmd.Env = append(p.Cmd.Env, "PATH="+filepath.Join(lab.Containerd.Dir(t), "usr/bin")+":"+filepath.Join(lab.Containerd.Dir(t), "usr/sbin")+":"+os.Getenv("PATH"))
	p.Launch()
	t.Cleanup(func() {
		if log := p.Log(); t.Failed() {
			t.Logf("the log of %s ends:\n%s", command, log[max(len(log)-600, 0):])
		}
	})
}

// startContainerd returns its socket, once it has the images.
func startContainerd(t *testing.T) (socket string) {
	socket = "/run/containerd/containerd.sock"
	launch(t, lab.Containerd, "containerd", func(p *lab.Process) []string {
		p.Write("pods.conflist", fmt.Sprintf(`{"cniVersion": "0.4.0", "name": "pods", "plugins": [
			{"type": "bridge", "bridge": "pods", "ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "gateway": %q}}]}`, bridge))
		return []string{"--config", p.Write("containerd.toml", fmt.Sprintf(`version = 2
[plugins."io.containerd.internal.v1.opt"]
  path = %[1]q
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = %[2]q
  restrict_oom_score_adj = true
  disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
  conf_dir = %[1]q
  bin_dir = %[3]q
`, p.Dir, pauseImage, filepath.Join(lab.Containerd.Dir(t), "usr/lib/cni")))}
	})
	ctr := func(args ...string) *exec.Cmd {
		return lab.Containerd.Command(t, "ctr", append([]string{"-n", "k8s.io"}, args...)...)
	}
	lab.Await(t, "containerd", func() error { return ctr("version").Run() })
	lab.Output(t, ctr("images", "import", archive))
	lab.Output(t, ctr("images", "import", writePauseImage(t)))
	return socket
}

// writePauseImage makes the image that holds a pod's namespaces, out of the worker's own.
func writePauseImage(t *testing.T) (path string) {
	dir := lab.Dir(t)
	lab.Output(t, exec.Command("tar", "-xf", archive, "-C", dir))
	index, err := layout.ImageIndexFromPath(dir)
	require.NoError(t, err)
	manifest, err := index.IndexManifest()
	require.NoError(t, err)
	image, err := index.Image(manifest.Manifests[0].Digest)
	require.NoError(t, err)
	file, err := image.ConfigFile()
	require.NoError(t, err)
	file.Config.Cmd = []string{"idle", "1h"}
	image, err = mutate.Config(image, file.Config)
	require.NoError(t, err)
	path = filepath.Join(dir, "pause.tar")
	require.NoError(t, tarball.WriteToFile(path, name.MustParseReference(pauseImage), image))
	return path
}
