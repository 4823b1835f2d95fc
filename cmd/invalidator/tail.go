package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/capture/mapping"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/sources"
)

func (a *app) tail() *cobra.Command {
	cmd := a.reports(&cobra.Command{
		Use:     "tail",
		Short:   "Print live changes and their keys; delete nothing and save nothing",
		Example: "  invalidator tail\n  invalidator tail --rule orders --json",
	})
	source := a.name(cmd, "source", "only this source")
	rule := a.name(cmd, "rule", "only this rule")
	return a.with(cmd, func(ctx context.Context, sys *system.System, _ []string) error {
		if err := known(sys, source, rule); err != nil {
			return err
		}
		var printing sync.Mutex
		g, ctx := errgroup.WithContext(ctx)
		for _, s := range sys.Sources {
			hasRule := rule.value == "" || sys.Config.Rule(rule.value).Source == s.Name
			if !source.takes(s.Name) || !hasRule {
				continue
			}
			mapper := s.Settings.Map.NewMapper()
			mapper.Only = rule.value
			started := sync.OnceFunc(func() { fmt.Fprintf(a.stderr, "tailing %s\n", s.Name) })
			g.Go(func() error {
				return s.DB.Stream(ctx, sources.Range{}, func(b sources.Batch) error {
					started()
					return mapping.Explain(ctx, mapper, s.Reader(), b, func(e mapping.Explanation) error {
						printing.Lock()
						defer printing.Unlock()
						return a.print(e, func(w io.Writer) { printChange(w, e) })
					})
				})
			})
		}
		if err := g.Wait(); !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	})
}

func printChange(w io.Writer, e mapping.Explanation) {
	fmt.Fprintf(w, "%s %s %s\n", e.Time.Local().Format(time.TimeOnly), e.Op, e.Table)
	for _, k := range e.Keys {
		fmt.Fprintf(w, "  %s\t%s\t%s\n", k.Rule, k.Cache, shownKey(k))
	}
	for _, n := range e.Notes {
		fmt.Fprintf(w, "  %s\t-\t%s\n", n.Rule, n.Text)
	}
}

func shownKey(k mapping.Key) string {
	switch {
	case k.Pattern:
		return "pattern " + shown(k.Key)
	case k.Members:
		return "members of " + shown(k.Key)
	case k.Bump:
		return "bump " + shown(k.Key)
	case k.Field != "":
		return shown(k.Key) + " field " + shown(k.Field)
	}
	return shown(k.Key)
}
