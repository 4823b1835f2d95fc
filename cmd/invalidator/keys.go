package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/scan/inventory"
	"github.com/invalidator/invalidator/internal/system"
)

func (a *app) keys() *cobra.Command {
	cmd := a.reports(&cobra.Command{
		Use:   "keys",
		Short: "Scan the caches and group their keys by shape, with the rule that covers each",
		Long: fmt.Sprintf("Scan the caches and group their keys by shape, with the rule that covers each.\n"+
			"A key is big from %d KiB, hot if used within %v, and warm within %v.", inventory.BigBytes>>10, inventory.HotIdle, inventory.WarmIdle),
		Example: "  invalidator keys\n  invalidator keys --cache objects --json",
	})
	cache := a.name(cmd, "cache", "only this cache")
	return a.with(cmd, func(ctx context.Context, sys *system.System, _ []string) (failures error) {
		if err := known(sys, cache); err != nil {
			return err
		}
		all := []inventory.Group{}
		bar := newBar("scanning", -1)
		for _, c := range sys.Caches {
			// A cache that cannot list its keys is passed over, unless the flag names it: then its error says so.
			isNamed := cache.value == c.Name
			if !isNamed && (!cache.takes(c.Name) || c.Kind().Unlisted) {
				continue
			}
			census := inventory.Census{
				Cache:    c.Name,
				Scanner:  c.Scanner,
				Planner:  sys.Repairer().Planner(),
				Details:  true,
				Progress: func(keys int) { _ = bar.Add(keys) },
			}
			groups, err := census.Groups(ctx)
			all = append(all, groups...)
			failures = errors.Join(failures, err)
		}
		_ = bar.Finish()
		return errors.Join(failures, a.print(all, func(w io.Writer) {
			fmt.Fprintln(w, "CACHE\tSHAPE\tRULE\tKEYS\tBYTES\tBIG\tNO TTL\tHOT\tWARM\tCOLD")
			for _, g := range all {
				fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\n", g.Cache, shown(g.Shape), coverOf(g), g.Keys, g.Bytes, g.Big, g.NoTTL, g.Hot, g.Warm, g.Cold)
			}
			for _, g := range all {
				if g.Big > 0 {
					fmt.Fprintf(w, "biggest of %s: %s, %d bytes\n", shown(g.Shape), shown(g.Biggest), g.BiggestBytes)
				}
			}
		}))
	})
}

func coverOf(g inventory.Group) string {
	if g.Excluded {
		return "(excluded)"
	}
	return cmp.Or(g.Rule, "(none)")
}
