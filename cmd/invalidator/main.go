// Command invalidator deletes cache keys when the rows behind them change.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	_ "time/tzdata" // the image has no zone files

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/system"
)

func main() {
	logging.Disable() // what matters of go-redis's own log comes back as errors
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(execute(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// A failure is an error that is not the fault of the command line or the
// configuration.
type failure struct{ error }

// A usage error is one that is.
type usage struct{ error }

// execute runs a command line, and returns its exit status.
func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := newRoot(&app{stdout: stdout, stderr: stderr})
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(stderr, err)
	if _, ok := errors.AsType[failure](err); ok {
		return 1
	}
	return 2
}

// An app is what the commands share.
type app struct {
	stdout, stderr io.Writer

	configPath string
	json       bool
}

func newRoot(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "invalidator",
		Short: "Deletes cache keys when the MySQL or PostgreSQL rows, or MongoDB documents, behind them change",
		Example: `  invalidator init --database mysql://invalidator@db/shop --cache redis://redis
  invalidator check
  invalidator run`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.PersistentFlags().StringVarP(&a.configPath, "config", "c", "invalidator.yaml", "the configuration `file`")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(
		a.run(), a.check(), a.test(), a.tail(), a.init(), a.derive(), a.status(), a.why(), a.wait(), a.replay(), a.checkpoint(),
		a.deadLetters(), a.purge(), a.audit(), a.keys(), a.schema(), a.version(), a.idle())
	return root
}

// A body is the work of a command that needs the servers.
type body func(ctx context.Context, sys *system.System, args []string) error

// with makes cmd load the configuration and run f.
func (a *app) with(cmd *cobra.Command, f body) *cobra.Command {
	if cmd.Args == nil {
		cmd.Args = cobra.NoArgs
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := config.Load(a.configPath, config.Everything)
		if err != nil {
			return err
		}
		sys, err := system.Open(cfg, a.stderr, true)
		if err != nil {
			return err
		}
		defer sys.Close()
		err = f(cmd.Context(), sys, args)
		if _, ok := errors.AsType[usage](err); ok || err == nil {
			return err
		}
		return failure{errors.New(sys.Config.Redact(err.Error()))}
	}
	return cmd
}

// group returns a command that only holds others.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		return errors.New(cmd.UsageString())
	}}
	cmd.AddCommand(commands...)
	return cmd
}
