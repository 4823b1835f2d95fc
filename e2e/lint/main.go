// Command lint gets golangci-lint, and runs it on the module.
package main

import (
	"os"

	"github.com/invalidator/invalidator/e2e/lab"
)

func main() {
	s := lab.NewSession()
	cmd := lab.Linter.Command(s, "golangci-lint", "run", "./...")
	// The linter caches findings by content, but with absolute paths. Shared
	// between clones, it would read the lines to exclude from another one.
	cmd.Env = append(cmd.Env, "GOLANGCI_LINT_CACHE="+lab.CheckoutCache(s, "lint"))
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	lab.Must(s, cmd.Run())
}
