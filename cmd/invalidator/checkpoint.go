package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/state/inherit"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/tools/replay"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/internal/worker"
	"github.com/invalidator/invalidator/sources"
)

func (a *app) checkpoint() *cobra.Command {
	return group("checkpoint", "Change where a source resumes", a.setCheckpoint(), a.forgetCheckpoint())
}

func (a *app) forgetCheckpoint() *cobra.Command {
	return a.with(&cobra.Command{
		Use:     "forget NAME...",
		Short:   "Remove what is stored about a source or cache that is going, and drop a PostgreSQL source's slot",
		Example: "  invalidator checkpoint forget old-shop",
		Args:    cobra.MinimumNArgs(1),
	}, func(ctx context.Context, sys *system.System, names []string) error {
		holders := map[string]sources.Holder{}
		for _, s := range sys.Sources {
			if holder, holds := s.DB.(sources.Holder); holds {
				holders[s.Name] = holder
			}
		}
		return inherit.Forget(ctx, sys.Checkpoints, sys.Config, holders, names...)
	})
}

func (a *app) setCheckpoint() *cobra.Command {
	cmd := a.reports(&cobra.Command{
		Use:     "set",
		Short:   "Say where a stopped source resumes; skipping changes is a gap, so its rules are purged",
		Example: "  invalidator checkpoint set --source shop --to 2h\n  invalidator checkpoint set --source shop --to now",
	})
	source := a.name(cmd, "source", "the source to move")
	to := cmd.Flags().String("to", "", "now, or "+positionHelp)
	patience := cmd.Flags().Duration("wait", 0, "wait so long for workers that are stopping")
	required(cmd, "to")
	return a.with(cmd, func(ctx context.Context, sys *system.System, _ []string) error {
		s, err := oneSource(sys, source)
		if err != nil {
			return err
		}
		began := time.Now()
		target := replay.ParseTarget(*to, began)
		var moved capture.Moved
		err = wait.Until(ctx, 250*time.Millisecond, func() (done bool, err error) {
			moved, err = worker.New(sys, worker.Capture, version()).Move(ctx, s, target)
			if errors.Is(err, queue.ErrRunning) && time.Since(began) < *patience {
				return false, nil
			}
			return true, err
		})
		if err != nil {
			return err
		}
		return a.print(moved, func(w io.Writer) {
			fmt.Fprintf(w, "source %s resumes at %s\n", s.Name, moved.Position)
			if moved.Gap {
				fmt.Fprintln(w, "that may skip changes, which is a gap; see `invalidator dead-letters list`")
			}
		})
	})
}
