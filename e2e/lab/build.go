package lab

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const module = "github.com/invalidator/invalidator"

// Root returns the directory of the product's module.
func Root(t T) string {
	t.Helper()
	return strings.TrimSpace(Output(t, exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module)))
}

// Build compiles the worker, and returns the path of the binary.
func Build(t T, flags ...string) string {
	t.Helper()
	return build(t, Root(t), flags...)
}

func build(t T, dir string, flags ...string) string {
	t.Helper()
	binary := filepath.Join(Dir(t), "invalidator")
	cmd := exec.Command("go", slices.Concat([]string{"build", "-o", binary}, flags, []string{"./cmd/invalidator"})...)
	cmd.Dir = dir
	Output(t, cmd)
	return binary
}

// LastRelease is the commit whose stored state today's binary must open.
const LastRelease = "23306a3"

// BuildRelease compiles the worker as it was then. It reports false if
// that is not at hand, as in a source archive or a shallow clone.
func BuildRelease(t T) (binary string, found bool) {
	t.Helper()
	root := Root(t)
	if exec.Command("git", "-C", root, "cat-file", "-e", LastRelease+"^{commit}").Run() != nil {
		return "", false
	}
	dir := Dir(t)
	archive := filepath.Join(dir, "source.tar")
	Output(t, exec.Command("git", "-C", root, "archive", "-o", archive, LastRelease))
	Output(t, exec.Command("tar", "-C", dir, "-xf", archive))
	return build(t, dir, "-buildvcs=false"), true
}
