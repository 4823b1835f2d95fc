package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/tools/survey"
)

func (a *app) status() *cobra.Command {
	cmd := a.reports(&cobra.Command{
		Use:     "status",
		Short:   "Show problems, saved positions, lag and dead letters, whether the worker runs or not",
		Example: "  invalidator status\n  invalidator status --check --json",
	})
	strict := cmd.Flags().Bool("check", false, "exit 1 if there is any problem")
	return a.with(cmd, func(ctx context.Context, sys *system.System, _ []string) error {
		s, unread := survey.Take(ctx, sys)
		problems := slices.DeleteFunc(slices.Clone(s.Problems), func(p status.Problem) bool { return p.Urgency == status.Note })
		flag := ""
		if cmd.Flags().Changed("config") {
			flag = status.ConfigFlag(sys.Config.Path)
		}
		err := a.print(s, func(w io.Writer) {
			if unread == nil {
				printSurvey(w, s, sys.Config.Kafka != nil)
			}
			for _, p := range s.Problems {
				label := "problem"
				if p.Urgency == status.Note {
					label = "note"
				}
				fmt.Fprintf(w, "%s: %s: %s\n    since %s\n    %s\n", label, p.Kind, p.What, p.Since.Local().Format(time.DateTime), p.Command+flag)
			}
			for _, p := range s.Cleared {
				fmt.Fprintf(w, "cleared at %s, after %v: %s\n", p.Until.Local().Format(time.DateTime), p.Until.Sub(p.Since).Round(time.Second), p.What)
			}
			if len(problems) == 0 {
				fmt.Fprintln(w, "no problems")
			}
		})
		if *strict && len(problems) > 0 {
			err = errors.New("found " + count(len(problems), "problem"))
		}
		return cmp.Or(unread, err)
	})
}

func printSurvey(w io.Writer, s survey.Survey, kafka bool) {
	fmt.Fprintln(w, "SOURCE\tLAG\tPOSITION")
	for _, x := range s.Sources {
		fmt.Fprintf(w, "%s\t%v\t%s\n", x.Name, time.Duration(x.LagSeconds)*time.Second, cmp.Or(x.Position, "none yet"))
		if x.Error != "" {
			fmt.Fprintf(w, "\t\t%s\n", x.Error)
		}
		if r := x.Retention; r != nil && r.HeldBytes != nil {
			fmt.Fprintf(w, "\t\tthe server keeps %d MiB of log for its slot\n", *r.HeldBytes>>20)
		} else if r != nil && r.Lost == "" {
			fmt.Fprintf(w, "\t\tthe log reaches %v further back\n", time.Duration(r.Seconds)*time.Second)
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
