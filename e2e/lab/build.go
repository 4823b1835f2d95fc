package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const module = "github.com/invalidator/invalidator"

// Root returns the directory of the product's module.
func Root(t T) string {
	t.Helper()
	return strings.TrimSpace(Output(t, exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module)))
}

// Go returns a go command that compiles as a release does. All such commands, and
// the Makefile's, share what they have compiled.
func Go(args ...string) *exec.Cmd {
	cmd := exec.Command("go", args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=-trimpath "+os.Getenv("GOFLAGS"))
	return cmd
}

// Build compiles the worker, and returns the path of the binary.
func Build(t T, flags ...string) string {
	t.Helper()
	return build(t, Root(t), Go(append([]string{"build"}, flags...)...))
}

// BuildWithRace is Build with the race detector.
func BuildWithRace(t T) string {
	t.Helper()
	cmd := exec.Command("go", "build", "-race")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=1")
	return build(t, Root(t), cmd)
}

func build(t T, dir string, cmd *exec.Cmd) string {
	t.Helper()
	binary := filepath.Join(Dir(t), "invalidator")
	cmd.Dir, cmd.Args = dir, append(cmd.Args, "-o", binary, "./cmd/invalidator")
	Output(t, cmd)
	return binary
}
