package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/status/web"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/internal/worker"
)

func (a *app) run() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "run",
		Short:   "Run the worker",
		Example: "  invalidator run -c /etc/invalidator/invalidator.yaml\n  invalidator run --role apply",
	}
	roles := []string{string(worker.All), string(worker.Capture), string(worker.Apply)}
	role := cmd.Flags().String("role", roles[0], "all; or, with Kafka, capture or apply")
	_ = cmd.RegisterFlagCompletionFunc("role", cobra.FixedCompletions(roles, cobra.ShellCompDirectiveNoFileComp))
	cmd.PreRun = func(*cobra.Command, []string) {
		if *role == string(worker.Apply) {
			a.reach = config.NoDatabases
		}
	}
	return a.with(cmd, func(ctx context.Context, sys *system.System, _ []string) error {
		switch {
		case !slices.Contains(roles, *role):
			return usage{fmt.Errorf("--role: %q is not all, capture or apply", *role)}
		case *role != string(worker.All) && sys.Config.Kafka == nil:
			return usage{errors.New("--role needs a kafka section: the embedded queue lies within one process")}
		}
		return serve(ctx, worker.New(sys, worker.Role(*role), version()))
	})
}

func serve(ctx context.Context, w *worker.Worker) error {
	// What waits is packed, so collecting more often is cheap, and keeps the peak low.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(35)
	}
	listener, err := net.Listen("tcp", w.Config.HTTP.Listen)
	if err != nil {
		return fmt.Errorf("http.listen: %w", err)
	}
	server := &http.Server{Handler: web.Handler(w.Board, w.Stuck), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	defer server.Close()
	w.Logger.Info("starting", "version", version(), "page", "http://"+listener.Addr().String())
	ended := make(chan error, 2)
	go func() { ended <- server.Serve(listener) }()
	go func() { ended <- w.Run(ctx) }()

	// kafka-go cannot be told to give up on a broker that has frozen.
	overdue, cancel := wait.Linger(ctx, w.Config.ShutdownTimeout+3*time.Second)
	defer cancel()
	select {
	case err = <-ended:
	case <-overdue.Done():
		w.Logger.Warn("a server did not answer during the stop; the next start repeats what was due")
	}
	if err == nil {
		w.Logger.Info("stopped")
	}
	return err
}
