package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/capture/mapping"
	"github.com/invalidator/invalidator/internal/system"
)

func (a *app) purge() *cobra.Command {
	cmd := a.reports(&cobra.Command{
		Use:     "purge",
		Short:   "Scan for every key that fits a rule, delete them, and resolve the rule's gaps",
		Example: "  invalidator purge --rule orders --dry-run\n  invalidator purge --rule orders",
	})
	rule := a.name(cmd, "rule", "the rule to purge")
	cache := a.name(cmd, "cache", "only this cache")
	dryRun := cmd.Flags().Bool("dry-run", false, "print the keys instead of deleting them")
	required(cmd, "rule")
	return a.with(cmd, func(ctx context.Context, sys *system.System, _ []string) (failures error) {
		if err := known(sys, rule, cache); err != nil {
			return err
		}
		r := sys.Config.Rule(rule.value)
		if r == nil || !slices.ContainsFunc(r.Cache, cache.takes) {
			return usage{errors.New("name a rule and, if any, one of its caches")}
		}
		var found func(mapping.Key) error
		verb := "deleted"
		if *dryRun {
			verb = "would delete"
			found = func(k mapping.Key) error { return a.print(k, func(w io.Writer) { fmt.Fprintln(w, shown(k.Key)) }) }
		}
		for _, name := range r.Cache {
			if cache.takes(name) {
				result, err := sys.Resolver().Purge(ctx, r.Name, sys.Cache(name), found)
				failures = errors.Join(failures, err, a.print(result, func(w io.Writer) {
					fmt.Fprintf(w, "cache %s: %s %s\n", name, verb, count(result.Keys, "key"))
				}))
			}
		}
		return failures
	})
}
