// Command lint gets golangci-lint, and runs it on both modules.
package main

import (
	"os"
	"path/filepath"

	"github.com/invalidator/invalidator/e2e/lab"
)

func main() {
	s := lab.NewSession()
	for _, dir := range []string{lab.Root(s), filepath.Join(lab.Root(s), "e2e")} {
		cmd := lab.Linter.Command(s, "golangci-lint", "run", "./...")
		// The linter caches findings by content, but with absolute paths. Shared
		// between clones, it would read the lines to exclude from another one.
		cmd.Env = append(cmd.Env, "GOLANGCI_LINT_CACHE="+lab.CheckoutCache(s, "lint"))
		cmd.Dir, cmd.Stdout, cmd.Stderr = dir, os.Stdout, os.Stderr
		lab.Must(s, cmd.Run())
	}
}
