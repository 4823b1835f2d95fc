package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/tools/why"
)

func (a *app) why() *cobra.Command {
	cmd := a.reports(&cobra.Command{
		Use:     "why KEY",
		Short:   "Say why a key may be stale, and what to do, whether the worker runs or not",
		Example: "  invalidator why order:7\n  invalidator why --cache pages --json /products/7",
		Args:    cobra.ExactArgs(1),
	})
	cache := a.name(cmd, "cache", "only this cache")
	return a.with(cmd, func(ctx context.Context, sys *system.System, args []string) error {
		if err := known(sys, cache); err != nil {
			return err
		}
		caches := slices.DeleteFunc(slices.Clone(sys.Caches), func(c *apply.Cache) bool { return !cache.takes(c.Name) })
		answer := why.Ask(ctx, sys, caches, args[0])
		return a.print(answer, func(w io.Writer) { printAnswer(w, answer) })
	})
}

func printAnswer(w io.Writer, answer why.Answer) {
	fmt.Fprintf(w, "key\t%s in cache %s\n", shown(answer.Key), answer.Cache)
	if len(answer.AlsoIn) > 0 {
		fmt.Fprintf(w, "also in\t%s; ask with --cache\n", strings.Join(answer.AlsoIn, ", "))
	}
	printList(w, "rules", answer.Rules, func(rule string) string { return rule })
	if len(answer.Nearest) > 0 {
		printList(w, "nearest", answer.Nearest, func(n why.Near) string { return shown(n.Template) + " of rule " + n.Rule })
	}
	switch {
	case answer.Cached == nil:
		fmt.Fprintln(w, "cached\tnot known")
	case *answer.Cached:
		fmt.Fprintln(w, "cached\tyes")
	default:
		fmt.Fprintln(w, "cached\tno")
	}
	printList(w, "changes", answer.Changes, describeChange)
	if !answer.WholeLog {
		fmt.Fprintln(w, "\tonly the newest part of the log was searched")
	}
	printList(w, "gaps", answer.Gaps, func(l deadletter.Summary) string { return l.ID + ": " + status.CauseOf(l) })
	if len(answer.Differing) > 0 {
		fmt.Fprintf(w, "audit\t%s, in %s\n", answer.Audit, strings.Join(answer.Differing, ", "))
	} else if answer.Audit != "" {
		fmt.Fprintf(w, "audit\t%s\n", answer.Audit)
	}
	for _, unknown := range answer.Unknown {
		fmt.Fprintf(w, "not known\t%s\n", unknown)
	}
	fmt.Fprintf(w, "\nLikeliest cause: %s\nWhat to do: %s\n", answer.What, answer.Remedy)
}

// printList gives each item a line, and the first of them the heading.
func printList[T any](w io.Writer, heading string, items []T, describe func(T) string) {
	if len(items) == 0 {
		fmt.Fprintf(w, "%s\tnone\n", heading)
	}
	for _, item := range items {
		fmt.Fprintf(w, "%s\t%s\n", heading, describe(item))
		heading = ""
	}
}

func describeChange(c why.Change) string {
	text := "a repair"
	if !c.Committed.IsZero() {
		text = "committed at " + c.Committed.Local().Format(time.DateTime+".000")
	}
	text += ", by rule " + c.Rule
	if c.Pattern != "" {
		text += " as the pattern " + shown(c.Pattern)
	}
	switch {
	case c.Done:
		return text + ": done"
	case c.First:
		return text + ": deleted once, and a repeat is to come"
	}
	return text + ": waiting"
}
