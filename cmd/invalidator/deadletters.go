package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/capture/mapping"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/system"
)

func (a *app) deadLetters() *cobra.Command {
	command := func(use, short, example string, f func(context.Context, *system.System, []*deadletter.Letter, bool) error) *cobra.Command {
		cmd := a.reports(&cobra.Command{Use: use, Short: short, Example: example, Args: cobra.ArbitraryArgs})
		return a.with(cmd, func(ctx context.Context, sys *system.System, ids []string) error {
			chosen, err := chooseLetters(ctx, sys, ids)
			if err != nil {
				return err
			}
			return f(ctx, sys, chosen, len(ids) > 0)
		})
	}
	drop := command("drop ID...", "Forget dead letters without deleting anything; their keys may stay stale",
		"  invalidator dead-letters drop 3f9c2a71d0", a.dropLetters)
	all := drop.Flags().Bool("all", false, "drop every dead letter")
	drop.Args = func(_ *cobra.Command, ids []string) error {
		if *all == (len(ids) > 0) {
			return errors.New("give the IDs to drop, or --all")
		}
		return nil
	}
	list := command("list [ID...]", "List dead letters; with IDs, their keys too",
		"  invalidator dead-letters list", a.listLetters)
	retry := command("retry [ID...]", "Repeat the deletes that failed, purge the keys of each gap, and wait until that is done",
		"  invalidator dead-letters retry   # all of them", a.retryLetters)
	return group("dead-letters", "See and resolve deletes that failed, and gaps, which are changes whose keys could not be named", list, retry, drop)
}

var letterID = regexp.MustCompile(`^[0-9a-f]{10}$`)

// chooseLetters passes over IDs that are not open: a worker, or an earlier run of the command, has resolved them.
func chooseLetters(ctx context.Context, sys *system.System, ids []string) ([]*deadletter.Letter, error) {
	open, err := sys.DeadLetters.List(ctx)
	if err != nil || len(ids) == 0 {
		return open, err
	}
	for _, id := range ids {
		if !letterID.MatchString(id) && !slices.ContainsFunc(open, func(l *deadletter.Letter) bool { return l.ID == id }) {
			return nil, fmt.Errorf("%q is not the ID of a dead letter; `invalidator dead-letters list` shows those", id)
		}
	}
	return slices.DeleteFunc(open, func(l *deadletter.Letter) bool { return !slices.Contains(ids, l.ID) }), nil
}

func (a *app) listLetters(ctx context.Context, sys *system.System, chosen []*deadletter.Letter, withKeys bool) error {
	type listed struct {
		status.Letter
		Keys []mapping.Key `json:"keys,omitempty"`
	}
	stored, err := sys.Checkpoints.Load(ctx)
	if err != nil {
		return err
	}
	described := status.Deployment{
		ConfigDigest: sys.Config.Digest(),
		Workers:      status.Running(status.Reports(stored), time.Now()),
		DeadLetters:  sys.Repairer().Describe(ctx, stored, chosen),
	}.Advised()
	all := make([]listed, len(chosen))
	for i, l := range chosen {
		all[i].Letter = described[i]
		if withKeys {
			deletes, _ := l.Contents()
			for _, d := range deletes {
				all[i].Keys = append(all[i].Keys, mapping.KeyOf(l.Cache, d))
			}
		}
	}
	return a.print(all, func(w io.Writer) {
		printLetters(w, described)
		for _, l := range all {
			for _, k := range l.Keys {
				fmt.Fprintln(w, l.ID, shownKey(k))
			}
		}
	})
}

func printLetters(w io.Writer, all []status.Letter) {
	if len(all) == 0 {
		fmt.Fprintln(w, "no dead letters")
		return
	}
	fmt.Fprintln(w, "ID\tWHAT\tRULE\tCACHE\tNODE\tCOUNT\tSINCE\tWHY")
	for _, l := range all {
		what := string(l.Type)
		if l.Kind != "" {
			what = string(l.Kind) + " " + what
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%d\t%s\t%s\n",
			l.ID, what, cmp.Or(l.Rule, "-"), l.Cache, cmp.Or(l.Node, "-"), l.Count, l.First.Format(time.RFC3339), l.Reason)

		underWhy := func(text string) { fmt.Fprintln(w, "\t\t\t\t\t\t\t"+text) }
		if l.Position != "" {
			underWhy("after position " + l.Position)
		}
		if l.Advice != "" {
			underWhy(l.Advice)
		} else if l.Healing {
			underWhy("a running worker purges it by itself")
		}
		for line := range strings.Lines(l.Obstacle) {
			underWhy(strings.TrimSpace(line))
		}
	}
}

// An outcome is what became of one dead letter.
type outcome struct {
	ID    string `json:"id"`
	Error string `json:"error,omitempty"`
}

func (a *app) retryLetters(ctx context.Context, sys *system.System, chosen []*deadletter.Letter, _ bool) error {
	byCache := map[string][]*deadletter.Letter{}
	failures := map[*deadletter.Letter]error{}
	for _, l := range chosen {
		byCache[l.Cache] = append(byCache[l.Cache], l)
	}
	order := sys.Config.CachesInOrder()
	inOrder := func(a, b string) int { return slices.Index(order, a) - slices.Index(order, b) }
	for _, cache := range slices.SortedFunc(maps.Keys(byCache), inOrder) {
		maps.Copy(failures, sys.Repairer().Resolve(ctx, cache, byCache[cache]))
	}
	return a.printOutcomes(sys, "resolved", chosen, failures)
}

func (a *app) dropLetters(ctx context.Context, sys *system.System, chosen []*deadletter.Letter, _ bool) error {
	if err := sys.DeadLetters.Remove(ctx, chosen...); err != nil {
		return err
	}
	return a.printOutcomes(sys, "dropped", chosen, nil)
}

func (a *app) printOutcomes(sys *system.System, verb string, chosen []*deadletter.Letter, failures map[*deadletter.Letter]error) error {
	outcomes := make([]outcome, len(chosen))
	for i, l := range chosen {
		outcomes[i].ID = l.ID
		if failures[l] != nil {
			outcomes[i].Error = sys.Config.Redact(failures[l].Error())
		}
	}
	err := a.print(outcomes, func(w io.Writer) {
		for _, o := range outcomes {
			fmt.Fprintln(w, o.ID, cmp.Or(o.Error, verb))
		}
		if len(chosen) == 0 {
			fmt.Fprintln(w, "Nothing is open.")
			return
		}
		fmt.Fprintf(w, "%d of %s %s\n", len(chosen)-len(failures), count(len(chosen), "dead letter"), verb)
	})
	if len(failures) > 0 {
		return errors.New(count(len(failures), "dead letter") + " left")
	}
	return err
}
