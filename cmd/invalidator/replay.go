package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/capture/mapping"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/tools/replay"
	"github.com/invalidator/invalidator/sinks"
)

const positionHelp = "a resume token, GTID set, file:offset, LSN, list of topic:partition:offset, RFC 3339 time, or span of time ago"

func (a *app) replay() *cobra.Command {
	cmd := a.reports(&cobra.Command{
		Use:   "replay",
		Short: "Read a stretch of the database's log again and delete its keys; the worker may keep running",
		Example: `  invalidator replay --source shop --from 15m
  invalidator replay --source shop --from binlog.000042:4 --rule orders --dry-run
  invalidator replay --source app --from 2026-03-01T03:00:00Z --to 2026-03-01T04:00:00Z --rate 5000`,
	})
	source := a.name(cmd, "source", "the source to read")
	rule := a.name(cmd, "rule", "only this rule")
	cache := a.name(cmd, "cache", "only this cache")
	from := cmd.Flags().String("from", "", positionHelp)
	to := cmd.Flags().String("to", "now", "where to stop, in the same forms")
	rate := cmd.Flags().Uint("rate", 0, "at most so many keys a second")
	dryRun := cmd.Flags().Bool("dry-run", false, "print the keys instead of deleting them")
	required(cmd, "from")
	return a.with(cmd, func(ctx context.Context, sys *system.System, _ []string) error {
		s, err := oneSource(sys, source)
		if err := cmp.Or(err, known(sys, rule, cache)); err != nil {
			return err
		}
		if r := sys.Config.Rule(rule.value); r != nil && r.Source != s.Name {
			return usage{fmt.Errorf("rule %q belongs to source %q", r.Name, r.Source)}
		}
		r := replay.Replay{System: sys, Source: s, Rule: rule.value, Cache: cache.value, Rate: int(*rate)}
		r.Range, err = replay.Locate(ctx, s, *from, *to)
		if errors.Is(err, replay.ErrRange) {
			return usage{err}
		} else if err != nil {
			return err
		}
		if *dryRun {
			r.DryRun = func(cache string, d sinks.Delete) {
				k := mapping.KeyOf(cache, d)
				_ = a.print(k, func(w io.Writer) { fmt.Fprintln(w, k.Rule, k.Cache, shownKey(k)) }) // the summary reports it
			}
		}
		return a.runReplay(ctx, r)
	})
}

func (a *app) runReplay(ctx context.Context, r replay.Replay) error {
	bar := newBar("replaying", 1000)
	end := time.Now()
	var start time.Time
	r.Progress = func(asOf time.Time) {
		start = cmp.Or(start, asOf)
		if !asOf.IsZero() && end.After(start) {
			_ = bar.Set(min(int(1000*asOf.Sub(start).Seconds()/end.Sub(start).Seconds()), 999))
		}
	}
	result, err := r.Run(ctx)
	_ = bar.Finish()
	printed := a.print(result, func(w io.Writer) {
		for _, g := range result.Gaps {
			fmt.Fprintf(w, "%s gap in rule %s: %s\n", g.Kind, g.Rule, g.Reason)
		}
		fmt.Fprintf(w, "%s, %s, %s\n", count(result.Changes, "change"), count(result.Keys, "key"), count(len(result.Gaps), "gap"))
	})
	return cmp.Or(err, result.Err(), printed)
}
