package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/capture/mapping"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/tools/audit"
)

func (a *app) purge() *cobra.Command {
	cmd := a.reports(&cobra.Command{
		Use:     "purge",
		Short:   "Scan the cache, delete every key that fits a rule, and close the rule's gaps",
		Example: "  invalidator purge --rule orders --dry-run\n  invalidator purge --rule orders\n  invalidator purge --all",
	})
	rule := a.name(cmd, "rule", "the rule to purge")
	cache := a.name(cmd, "cache", "only this cache")
	dryRun := cmd.Flags().Bool("dry-run", false, "print the keys instead of deleting them")
	all := cmd.Flags().Bool("all", false, "purge every rule")
	cmd.MarkFlagsOneRequired("rule", "all")
	cmd.MarkFlagsMutuallyExclusive("rule", "all")
	return a.with(cmd, func(ctx context.Context, sys *system.System, _ []string) (failures error) {
		if err := known(sys, rule, cache); err != nil {
			return err
		}
		if r := sys.Config.Rule(rule.value); !*all && (r == nil || !slices.ContainsFunc(r.Cache, cache.takes)) {
			return usage{errors.New("name a rule and, if any, one of its caches")}
		}
		for _, c := range sys.Caches {
			var rules []string
			for _, r := range sys.Config.RulesFor(c.Name) {
				if rule.takes(r.Name) && cache.takes(c.Name) {
					rules = append(rules, r.Name)
				}
			}
			if len(rules) > 0 {
				failures = errors.Join(failures, a.purgeCache(ctx, sys, c, rules, *dryRun))
			}
		}
		if failures != nil || *dryRun {
			return failures
		}
		// What an audit has found of a rule is gone once all its caches are purged.
		for _, r := range sys.Config.Rules {
			inAllCaches := cache.value == "" || slices.Equal(r.Cache, []string{cache.value})
			if audit.Audits(r) && rule.takes(r.Name) && inAllCaches {
				tellWorkers(ctx, sys, r, 0)
			}
		}
		return nil
	})
}

func (a *app) purgeCache(ctx context.Context, sys *system.System, cache *apply.Cache, rules []string, dryRun bool) error {
	var found func(mapping.Key) error
	verb := "deleted"
	if dryRun {
		verb = "would delete"
		found = func(k mapping.Key) error { return a.print(k, func(w io.Writer) { fmt.Fprintln(w, shown(k.Key)) }) }
	}
	repairer := sys.Repairer()
	var bar stagedBar
	if !dryRun { // whose keys are progress enough
		stage := "purging " + cache.Name
		deleted := 0
		bar.set(stage, deleted, -1)
		repairer.Progress = func(keys int) {
			deleted += keys
			bar.set(stage, deleted, -1)
		}
	}
	results, err := repairer.Purge(ctx, rules, cache, found)
	bar.finish()
	for _, result := range results {
		err = errors.Join(err, a.print(result, func(w io.Writer) {
			fmt.Fprintf(w, "cache %s: %s %s of rule %s\n", cache.Name, verb, count(result.Keys, "key"), result.Rule)
		}))
	}
	return err
}
