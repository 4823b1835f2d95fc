package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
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
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !slices.Contains(roles, *role) {
			return fmt.Errorf("--role: %q is not all, capture or apply", *role)
		}
		defer runtime.KeepAlive(paceCollector())
		s := &service{configPath: a.configPath, role: worker.Role(*role), log: a.stderr}
		return s.run(cmd.Context())
	}
	return cmd
}

// A service runs one worker after another: SIGHUP replaces it by one that has read
// the files again.
type service struct {
	configPath string
	role       worker.Role
	log        io.Writer
	page       page
}

func (s *service) run(ctx context.Context) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer s.page.close()
	w, err := s.prepare()
	for err == nil && w != nil {
		w, err = s.serve(ctx, w, hangups)
	}
	return err
}

// prepare returns a worker of the files as they are now, with the page at its address.
func (s *service) prepare() (*worker.Worker, error) {
	reach := config.Everything
	if s.role == worker.Apply {
		reach = config.NoDatabases
	}
	cfg, err := config.Load(s.configPath, reach)
	if err != nil {
		return nil, err
	}
	if s.role != worker.All && cfg.Kafka == nil {
		return nil, errors.New("--role needs a kafka section: the embedded queue lies within one process")
	}
	sys, err := system.Open(cfg, s.log, reach == config.Everything)
	if err != nil {
		return nil, err
	}
	if err := s.page.listen(cfg.HTTP.Listen); err != nil {
		return nil, failure{errors.Join(err, sys.Close())}
	}
	return worker.New(sys, s.role, version()), nil
}

// serve runs w until ctx ends, or until there is a next worker, which it returns.
func (s *service) serve(ctx context.Context, w *worker.Worker, hangups <-chan os.Signal) (next *worker.Worker, err error) {
	defer w.Close()
	s.page.show(web.Handler(web.Worker{Board: w.Board, Stuck: w.Stuck, NotReady: w.NotReady, Await: w.Await, ConfigDigest: w.Config.Digest()}))
	w.Logger.Info("starting", "version", version(), "configuration", w.Config.Digest(), "page", "http://"+s.page.bound)
	running, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- w.Run(running) }()

	// kafka-go cannot be told to give up on a broker that has frozen.
	overdue, cancel := wait.Linger(running, w.Config.ShutdownTimeout+3*time.Second)
	defer cancel()
	for stopped := false; !stopped; {
		select {
		case <-hangups:
			next = s.reload(w)
			if next != nil {
				hangups = nil // a further one is for the next worker
				w.ExpectSuccessor()
				stop()
			}
		case err = <-ended:
			stopped = true
		case <-overdue.Done():
			w.Logger.Warn("a server did not answer during the stop; the next start repeats what was due")
			stopped = true
		}
	}
	if errors.Is(err, worker.ErrStateLost) && ctx.Err() == nil {
		w.Logger.Warn("starting over", "reason", err)
		return s.prepare()
	}
	if err != nil {
		return nil, failure{errors.New(w.Config.Redact(err.Error()))}
	}
	w.Logger.Info("stopped")
	if ctx.Err() != nil {
		return nil, nil //nolint:nilnil // there is no next worker
	}
	return next, nil
}

// reload returns nil if the files are faulty, or say what they did. To start over would cost the snapshot for cascades.
func (s *service) reload(w *worker.Worker) *worker.Worker {
	next, err := s.prepare()
	if err != nil {
		w.Logger.Error("the configuration is faulty, so the worker goes on as it was", "error", err)
	}
	w.Board.ConfigError(err)
	if err != nil || !next.Config.Same(w.Config) {
		return next
	}
	w.Logger.Info("the configuration has not changed")
	_ = next.Close() // it has not connected
	return nil
}
