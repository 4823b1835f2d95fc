package main

import (
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is what the go command stamped from the module or its repository.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func (a *app) version() *cobra.Command {
	return a.reports(&cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  invalidator version",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return a.print(map[string]string{"version": version(), "go": runtime.Version()}, func(w io.Writer) {
				fmt.Fprintln(w, "invalidator", version(), runtime.Version())
			})
		},
	})
}
