package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/queue/checkpoint"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/tools/check"
	"github.com/invalidator/invalidator/sources"
)

type storedStatus struct {
	Sources     []storedSource  `json:"sources"`
	Caches      []storedCache   `json:"caches"`
	DeadLetters []status.Letter `json:"dead_letters"`
	// Unclaimed is stored work that no name of the configuration claims.
	Unclaimed []string `json:"unclaimed,omitempty"`
}

type storedSource struct {
	Name        string    `json:"name"`
	Position    string    `json:"position"`
	AsOf        time.Time `json:"as_of,omitzero"`
	LagSeconds  float64   `json:"lag_seconds"`
	Error       string    `json:"error,omitempty"`
	RulesBehind []string  `json:"rules_behind,omitempty"`
}

type storedCache struct {
	Name    string `json:"name"`
	Backlog int64  `json:"backlog"`
}

func (a *app) status() *cobra.Command {
	cmd := a.reports(&cobra.Command{
		Use:     "status",
		Short:   "Show saved positions, lag and dead letters, whether the worker runs or not",
		Example: "  invalidator status\n  invalidator status --json",
	})
	return a.with(cmd, func(ctx context.Context, sys *system.System, _ []string) error {
		open, err := sys.DeadLetters.List(ctx)
		if err != nil {
			return err
		}
		s := storedStatus{DeadLetters: sys.Resolver().Describe(ctx, open)}
		state, err := sys.Checkpoints.Load(ctx)
		if err != nil {
			return err
		}
		for _, source := range sys.Sources {
			s.Sources = append(s.Sources, sourceStatus(ctx, sys, state, source))
		}
		unclaimed, err := check.Unclaimed(ctx, sys)
		if err != nil {
			return err
		}
		for _, p := range unclaimed {
			s.Unclaimed = append(s.Unclaimed, p.What+"; "+p.Remedy)
		}
		for _, c := range sys.Caches {
			backlog, err := sys.Queue.Backlog(ctx, c.Name)
			if err != nil {
				return err
			}
			s.Caches = append(s.Caches, storedCache{c.Name, backlog})
		}
		return a.print(s, func(w io.Writer) { s.print(w, sys.Config.Kafka != nil) })
	})
}

// sourceStatus counts lag from the checkpoint's time, unless the database has
// written nothing since.
func sourceStatus(ctx context.Context, sys *system.System, state checkpoint.State, source *capture.Source) storedSource {
	saved, err := state.Checkpoint(source.Name)
	s := storedSource{Name: source.Name, Position: saved.Position.Text, AsOf: saved.AsOf}
	s.RulesBehind = state.RulesBehind(source.Name, sys.Config.RulesOf(source.Name))
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	now, away := source.DB.Locate(ctx, sources.Target{})
	if !saved.AsOf.IsZero() && (away != nil || !source.DB.Reached(saved.Position, now)) {
		s.LagSeconds = max(time.Since(saved.AsOf).Seconds(), 0)
	}
	if err := cmp.Or(err, away); err != nil {
		s.Error = sys.Config.Redact(err.Error())
	}
	return s
}

func (s storedStatus) print(w io.Writer, kafka bool) {
	fmt.Fprintln(w, "SOURCE\tLAG\tPOSITION")
	for _, x := range s.Sources {
		fmt.Fprintf(w, "%s\t%v\t%s\n", x.Name, time.Duration(x.LagSeconds)*time.Second, cmp.Or(x.Position, "none yet"))
		if x.Error != "" {
			fmt.Fprintf(w, "\t\t%s\n", x.Error)
		}
		for _, rule := range x.RulesBehind {
			fmt.Fprintf(w, "\t\trule %s is behind: the log was read without it, and a leader that has it goes back\n", rule)
		}
	}
	if kafka {
		fmt.Fprintln(w, "\nCACHE\tQUEUED RECORDS")
		for _, c := range s.Caches {
			fmt.Fprintf(w, "%s\t%d\n", c.Name, c.Backlog)
		}
	}
	fmt.Fprintln(w)
	printLetters(w, s.DeadLetters)
	for _, what := range s.Unclaimed {
		fmt.Fprintln(w, what)
	}
}
