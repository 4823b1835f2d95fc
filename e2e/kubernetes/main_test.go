//go:build kubernetes

// Package kubernetes tests the image and the chart on a real node. That needs root. The node runs with its
// servers in namespaces and cgroups of its own, so it changes nothing outside itself, and reaches nothing.
package kubernetes

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9/logging"

	"github.com/invalidator/invalidator/e2e/lab"
)

//go:embed enter.sh
var enter string

// bridge is the address at which pods reach the node and the servers.
const bridge = "10.88.0.1"

func TestMain(m *testing.M) {
	if os.Getenv("BRIDGE_ADDRESS") != "" {
		logging.Disable()
		os.Exit(m.Run())
	}
	s := lab.NewSession()
	if os.Geteuid() != 0 {
		s.Fatalf("a node needs root")
	}
	lab.Get(s, lab.Kubernetes, lab.Kubelet, lab.Containerd, lab.MySQL84, lab.MongoDB, lab.Redis, lab.Kafka, lab.Java)
	s.Exit(runIsolated(s))
}

// runIsolated runs this program again, inside. It fails if anything of that is left afterwards.
func runIsolated(s *lab.Session) (status int) {
	scratch := lab.Dir(s)
	groups := makeCgroups(s, filepath.Base(scratch))
	self, err := os.Executable()
	lab.Must(s, err)

	const join = `for group in $CGROUPS; do echo $$ >"$group/cgroup.procs" || exit; done; exec "$@"`
	isolate := []string{"-c", join, "sh", "unshare", "-nmpiuC", "--fork", "--kill-child", "--mount-proc", "sh", "-c", enter, "sh", self}
	cmd := exec.Command("sh", append(isolate, os.Args[1:]...)...)
	cmd.Env = append(os.Environ(), "TMPDIR="+scratch, "BRIDGE_ADDRESS="+bridge,
		"CGROUPS="+strings.Join(groups.dirs, " "), "CGROUP_HIERARCHIES="+strings.Join(groups.hierarchies, " "))
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	lab.Must(s, cmd.Start())
	s.Cleanup(func() { _ = cmd.Process.Kill() }) // after an interrupt
	_ = cmd.Wait()                               // its status is returned

	// A cgroup can be removed only if no process is in it.
	lab.Await(s, "the node's cgroups to be empty", groups.remove)
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	lab.Must(s, err)
	if strings.Contains(string(mounts), scratch) {
		s.Fatalf("something is still mounted under %s", scratch)
	}
	return cmd.ProcessState.ExitCode()
}

// cgroups are one for each hierarchy, each below that of this process, so that its limits hold for the node too.
type cgroups struct{ hierarchies, dirs []string }

func makeCgroups(s *lab.Session, name string) *cgroups {
	own, err := os.ReadFile("/proc/self/cgroup")
	lab.Must(s, err)
	groups := &cgroups{}
	s.Cleanup(func() { _ = groups.remove() }) // after an interrupt
	for line := range strings.FieldsSeq(string(own)) {
		parts := strings.SplitN(line, ":", 3)
		hierarchy, path := parts[1], parts[2]
		if hierarchy == "" {
			continue
		}
		dir := filepath.Join("/sys/fs/cgroup", strings.TrimPrefix(hierarchy, "name="), path, name)
		lab.Must(s, os.Mkdir(dir, 0o755))
		groups.hierarchies = append(groups.hierarchies, hierarchy)
		groups.dirs = append(groups.dirs, dir)
		if hierarchy == "cpuset" { // which starts with no processor and no memory
			inherit(s, dir, "cpuset.cpus")
			inherit(s, dir, "cpuset.mems")
		}
	}
	if !slices.Contains(groups.hierarchies, "memory") {
		s.Fatalf("the node needs cgroup v1; boot a virtual machine with systemd.unified_cgroup_hierarchy=0")
	}
	return groups
}

func inherit(t lab.T, dir, file string) {
	value, err := os.ReadFile(filepath.Join(dir, "..", file))
	lab.Must(t, err)
	lab.Must(t, os.WriteFile(filepath.Join(dir, file), value, 0o644))
}

// remove takes them away with all that lie below them.
func (c *cgroups) remove() (failures error) {
	var all []string
	for _, dir := range c.dirs {
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error { // one that is gone needs no removing
			if err == nil && entry.IsDir() {
				all = append(all, path)
			}
			return err
		})
	}
	for _, dir := range slices.Backward(all) {
		if err := syscall.Rmdir(dir); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", dir, err))
		}
	}
	return failures
}
