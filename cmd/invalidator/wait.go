package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/barrier"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/status/web"
	"github.com/invalidator/invalidator/internal/system"
)

func (a *app) wait() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Wait until every change that is committed now has had its first delete",
		Long: "Wait until every change that is committed now has had its first delete in every cache.\n" +
			"It exits 1, and says why, after the timeout or while a parked gap is open.",
		Example: "  ./import-orders && invalidator wait\n  invalidator wait --timeout 5m",
	}
	timeout := cmd.Flags().Duration("timeout", web.DefaultWait, "give up after this long")
	return a.with(cmd, func(ctx context.Context, sys *system.System, _ []string) error {
		if *timeout <= 0 {
			return usage{errors.New("--timeout: it must be above 0")}
		}
		deadline := time.Now().Add(*timeout)
		if answered, err := waitNearby(ctx, sys.Config, deadline); answered {
			return err
		}
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		return waitThroughQueue(ctx, sys)
	})
}

// waitNearby asks the worker at the configured address, if that has this configuration and stays until it can answer.
func waitNearby(ctx context.Context, cfg *config.Config, deadline time.Time) (answered bool, _ error) {
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(time.Second))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://%s/wait?timeout=%dms", cfg.HTTP.Listen, time.Until(deadline).Milliseconds()+1), nil)
	if err != nil {
		return false, err
	}
	request.Header.Set(web.ConfigurationHeader, cfg.Digest())
	reply, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return false, err
	}
	defer reply.Body.Close()
	reason, err := io.ReadAll(reply.Body)
	switch {
	case err != nil || reply.Header.Get(web.ConfigurationHeader) != cfg.Digest():
		return false, err
	case reply.StatusCode != http.StatusOK:
		return true, errors.New(strings.TrimSpace(string(reason)))
	}
	return true, nil
}

// waitThroughQueue asks the workers by messages if there are any, and otherwise goes by what is stored.
func waitThroughQueue(ctx context.Context, sys *system.System) error {
	stored, err := sys.Checkpoints.Load(ctx)
	if err != nil {
		return err
	}
	if len(status.Running(status.Reports(stored), time.Now())) == 0 {
		if err := sys.StoredBarrier().Await(ctx); err != nil {
			return fmt.Errorf("no worker was running, and %w", err)
		}
		return nil
	}
	if sys.Config.Kafka == nil {
		return sys.StoredBarrier().Await(ctx)
	}
	exchange := barrier.NewExchange(nil, sys.Backend)
	ctx, cancel := context.WithCancel(ctx)
	var listener sync.WaitGroup
	defer listener.Wait()
	defer cancel()
	listener.Go(func() { _ = exchange.Run(ctx) }) // only ctx ends it
	return sys.Barrier(exchange).Await(ctx)
}
