package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/wait"
)

// idle keeps a container alive for other commands, since the image has no shell. It reads no configuration, which may be what is broken.
func (*app) idle() *cobra.Command {
	return &cobra.Command{
		Use:     "idle SPAN",
		Short:   "Do nothing for a span of time",
		Example: "  invalidator idle 8h",
		Hidden:  true,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			span, err := time.ParseDuration(args[0])
			if err == nil {
				_ = wait.For(cmd.Context(), span) // a signal ends it just as well
			}
			return err
		},
	}
}
