package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/tools/check"
)

func (a *app) check() *cobra.Command {
	cmd := a.reports(&cobra.Command{
		Use:     "check",
		Short:   "Check the configuration, the servers, and the rules against real rows and keys",
		Example: "  invalidator check\n  invalidator check --offline   # in CI: no servers, no secrets",
	})
	offline := cmd.Flags().Bool("offline", false, "check only the configuration")
	secrets := cmd.Flags().Bool("secrets", false, "with --offline, also need its variables, and the files that it names")
	live := a.with(cmd, func(ctx context.Context, sys *system.System, _ []string) error {
		var bar stagedBar
		report := check.Run(ctx, sys, bar.set)
		bar.finish()
		err := a.printCheck(report)
		if n := report.Errors(); n > 0 {
			err = errors.New("the check found " + count(n, "error"))
		}
		return err
	}).RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		report := check.NewReport(nil)
		reach := config.Everything
		if *offline && !*secrets {
			reach = config.Nothing
		}
		cfg, err := config.Load(a.configPath, reach)
		if e, ok := errors.AsType[*config.Error](err); ok {
			for _, fault := range e.Faults {
				report.Problems = append(report.Problems, check.Problem{Where: "configuration", What: fault})
			}
			return errors.Join(err, a.print(report, func(io.Writer) {}))
		}
		if *offline {
			report = check.NewReport(cfg.Rules)
			for _, warning := range cfg.Warnings {
				report.Problems = append(report.Problems, check.Problem{Where: "configuration", Warning: true, What: warning, Remedy: "mend or remove it"})
			}
			return a.printCheck(report)
		}
		return live(cmd, args)
	}
	return cmd
}

func (a *app) printCheck(report check.Report) error {
	return a.print(report, func(w io.Writer) {
		for _, p := range report.Problems {
			level := "error"
			if p.Warning {
				level = "warning"
			}
			fmt.Fprintf(w, "%s: %s: %s\n    %s\n", level, p.Where, p.What, p.Remedy)
		}
		for _, p := range report.Notes {
			fmt.Fprintf(w, "note: %s: %s\n    %s\n", p.Where, p.What, p.Remedy)
		}
		if len(report.Samples) > 0 {
			fmt.Fprintln(w, "RULE\tTABLE\tTEMPLATE\tCACHE\tCACHED NOW")
		}
		for _, s := range report.Samples {
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%d of %d", s.Rule, s.Table, strings.TrimSpace(s.Template+" "+s.Field), s.Cache, s.Cached, s.Keys)
			if len(s.Nearest) > 0 {
				fmt.Fprintf(w, "; nearest to %s: %s", shown(s.Example), shownAll(s.Nearest))
			}
			fmt.Fprintln(w)
		}
		printUncovered(w, report.Uncovered)
		failed := report.Errors()
		rules := map[check.Outcome]int{}
		for _, outcome := range report.Rules {
			rules[outcome]++
		}
		if rules[check.Confirmed] > 0 {
			fmt.Fprintln(w, "Keys that are found show that a rule spells them right. Whether it names every table that their values show, only an audit can tell.")
		}
		fmt.Fprintf(w, "%s, %s, %s; %d with keys in the cache, %d without, %d not tried\n", count(len(report.Rules), "rule"), count(failed, "error"),
			count(len(report.Problems)-failed, "warning"), rules[check.Confirmed], rules[check.Refuted], rules[check.NotTried])
	})
}

func printUncovered(w io.Writer, all []check.Uncovered) {
	const most = 20
	if len(all) == 0 {
		return
	}
	fmt.Fprintln(w, "No rule covers these keys, so they stay stale if they hold rows. Derive their rules, or list them in exclude_keys:")
	for _, u := range all[:min(len(all), most)] {
		fmt.Fprintf(w, "    %s\t%d of %d keys in cache %s\n", shown(u.Shape), u.Keys, u.Seen, u.Cache)
	}
	if len(all) > most {
		fmt.Fprintf(w, "    and %s, which `invalidator keys` lists\n", count(len(all)-most, "more shape"))
	}
}
