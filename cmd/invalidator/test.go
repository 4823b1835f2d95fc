package main

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/tools/ruletest"
)

func (a *app) test() *cobra.Command {
	var allowEmpty bool
	cmd := a.reports(&cobra.Command{
		Use:     "test",
		Short:   "Run the tests of the rules, with no server",
		Example: "  invalidator test",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			cfg, err := config.Load(a.configPath, config.Nothing)
			if err != nil {
				return err
			}
			results := ruletest.Run(cfg)
			failed := slices.DeleteFunc(slices.Clone(results), func(r ruletest.Result) bool { return r.Passed })
			err = a.print(results, func(w io.Writer) {
				for _, r := range failed {
					fmt.Fprintf(w, "%s: rule %s, %s failed\n    expected: %s\n    actual:   %s\n", r.Place, r.Rule, r.Name, shownAll(r.Expected), shownAll(r.Actual))
					for _, note := range r.Notes {
						fmt.Fprintln(w, "    "+note)
					}
				}
				fmt.Fprintf(w, "%d of %s passed\n", len(results)-len(failed), count(len(results), "test"))
			})
			switch {
			case len(results) == 0 && !allowEmpty:
				return failure{errors.New("no rule has tests; add tests: [{after: {id: 1}, keys: [...]}] to one")}
			case len(failed) > 0:
				return failure{errors.New(count(len(failed), "test") + " failed")}
			}
			return err
		},
	})
	cmd.Flags().BoolVar(&allowEmpty, "allow-empty", false, "pass though no rule has tests")
	return cmd
}
