package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/tools/audit"
	"github.com/invalidator/invalidator/sinks"
)

func (a *app) audit() *cobra.Command {
	cmd := a.reports(&cobra.Command{
		Use:     "audit",
		Short:   "Compare every row with its cached value, and every key with the rows; exit 1 if any is stale, or none could be judged",
		Example: "  invalidator audit\n  invalidator audit --rule goods --repair",
	})
	rule := a.name(cmd, "rule", "only this rule")
	mend := cmd.Flags().Bool("repair", false, "delete the stale keys")
	rate := cmd.Flags().Uint("rate", 5000, "at most so many rows a second")
	return a.with(cmd, func(ctx context.Context, sys *system.System, _ []string) error {
		chosen := slices.DeleteFunc(slices.Clone(sys.Config.Rules), func(r *config.Rule) bool { return !rule.takes(r.Name) })
		rules := slices.DeleteFunc(slices.Clone(chosen), func(r *config.Rule) bool { return !audit.Audits(r) })
		switch err := known(sys, rule); {
		case err != nil:
			return err
		case *rate == 0:
			return errNothingToAudit
		}
		var bar stagedBar
		sweep := audit.Sweep{System: sys, Report: audit.NewReport(), RowsPerSecond: int(*rate), Progress: bar.set}
		var err error
		failures := map[*config.Rule]error{}
		for _, r := range rules {
			failures[r] = sweep.Rule(ctx, r)
			err = errors.Join(err, failures[r])
		}
		unlisted := sweep.Orphans(ctx, chosen)
		bar.finish()
		if unlisted != nil {
			sys.Logger.Warn("the keys that no row spells were not all sought", "error", unlisted)
		}
		if len(rules) == 0 && len(sweep.Report.Orphans) == 0 {
			return errNothingToAudit
		}
		mended, found := a.reportAudit(ctx, sys, sweep.Report, *mend)
		for _, r := range rules {
			// An audit that was cut short cannot say that all is well.
			if left := sweep.Report.StaleOf(r.Name); left > 0 && !mended {
				tellWorkers(ctx, sys, r, left)
			} else if failures[r] == nil || errors.Is(failures[r], audit.ErrNothingJudged) {
				tellWorkers(ctx, sys, r, 0)
			}
		}
		return errors.Join(err, found)
	})
}

var errNothingToAudit = usage{errors.New("there is nothing to audit: give a key audit: {contains: [column]}, and a --rate above 0")}

// printOrphans prints the keys that no row spells: each that a row spells in another case, and a few of the others.
func printOrphans(w io.Writer, orphans []audit.Orphan) {
	const examples = 3
	var templates []string
	others := map[string][]string{}
	for _, o := range orphans {
		if o.OtherCase {
			fmt.Fprintf(w, "other case: %s %s %s; no change deletes this spelling, so give %q ignore_case: true\n", o.Rule, o.Cache, shown(o.Key), o.Template)
			continue
		}
		template := fmt.Sprintf("rule %s: no row spells these keys of %q in cache %s", o.Rule, o.Template, o.Cache)
		if others[template] == nil {
			templates = append(templates, template)
		}
		others[template] = append(others[template], o.Key)
	}
	for _, template := range templates {
		keys := others[template]
		fmt.Fprintf(w, "%s: %s, %d in all\n", template, shownAll(keys[:min(len(keys), examples)]), len(keys))
		fmt.Fprintln(w, `    That is right for a "not found". Otherwise they are of deleted rows, spelt in another way, or another program's.`)
	}
}

// tellWorkers stores how many stale keys a rule has, for the verdict.
func tellWorkers(ctx context.Context, sys *system.System, r *config.Rule, stale int) {
	stored, err := sys.Checkpoints.Load(ctx)
	if err == nil && stored[state.SourceKey+r.Source] != nil { // else no worker has run here
		err = state.SaveAudit(ctx, sys.Checkpoints, r.Name, stale)
	}
	if err != nil {
		sys.Logger.Warn("the status page will not show this result", "error", err)
	}
}

// reportAudit prints a report, and deletes its stale keys if mend is set. Any stale key makes an error, mended or not.
func (a *app) reportAudit(ctx context.Context, sys *system.System, report audit.Report, mend bool) (mended bool, _ error) {
	err := a.print(report, func(w io.Writer) {
		for _, f := range report.Stale {
			fmt.Fprintln(w, "stale:", f.Rule, f.Cache, shown(f.Key))
		}
		for _, rule := range slices.Sorted(maps.Keys(report.Compared)) {
			fmt.Fprintf(w, "rule %s: %d of %s stale\n", rule, report.StaleOf(rule), count(report.Compared[rule], "cached value"))
			for _, why := range slices.Sorted(maps.Keys(report.PassedOver[rule])) {
				fmt.Fprintf(w, "    passed over %d: %s\n", report.PassedOver[rule][why], why)
			}
		}
		printOrphans(w, report.Orphans)
	})
	byCache := map[string][]sinks.Delete{}
	for _, f := range report.Stale {
		byCache[f.Cache] = append(byCache[f.Cache], sinks.Delete{Key: f.Key, Node: f.Node})
	}
	otherCase := slices.DeleteFunc(slices.Clone(report.Orphans), func(o audit.Orphan) bool { return !o.OtherCase })
	for _, o := range otherCase {
		byCache[o.Cache] = append(byCache[o.Cache], sinks.Delete{Key: o.Key})
	}
	if len(byCache) == 0 {
		return false, err
	}
	found := "found " + count(len(report.Stale), "stale key")
	if len(otherCase) > 0 {
		found += " and " + count(len(otherCase), "key") + " in another case"
	}
	if !mend {
		return false, errors.New(found + "; --repair deletes them")
	}
	for cache, deletes := range byCache {
		stopAnnouncing := sys.Cache(cache).AnnounceUnloggedDeletes(ctx, sys.Checkpoints)
		defer stopAnnouncing()
		if err := sys.Cache(cache).DeleteOnce(ctx, deletes); err != nil {
			return false, fmt.Errorf("%s, and could not delete them all: %w", found, err)
		}
	}
	return true, errors.New(found + ", and deleted them")
}
