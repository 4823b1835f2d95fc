// Command lint gets golangci-lint, and runs it on the module.
package main

import (
	"os"

	"github.com/invalidator/invalidator/e2e/lab"
)

func main() {
	s := lab.NewSession()
	cmd := lab.Linter.Command(s, "golangci-lint", "run", "./...")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	lab.Must(s, cmd.Run())
}
