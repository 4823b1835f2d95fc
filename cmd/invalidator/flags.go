package main

import (
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/keymap/nearest"
)

// A nameFlag is --source, --cache or --rule.
type nameFlag struct{ kind, value string }

// name adds a nameFlag, which the shell completes from the configuration.
func (a *app) name(cmd *cobra.Command, kind, help string) *nameFlag {
	f := &nameFlag{kind: kind}
	cmd.Flags().StringVar(&f.value, kind, "", help)
	_ = cmd.RegisterFlagCompletionFunc(kind, func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		cfg, err := config.Load(a.configPath, config.Nothing)
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		return f.choices(cfg), cobra.ShellCompDirectiveNoFileComp
	})
	return f
}

func (f *nameFlag) choices(cfg *config.Config) (names []string) {
	if f.kind == "cache" {
		return slices.Sorted(maps.Keys(cfg.Caches))
	}
	for _, r := range cfg.Rules {
		if f.kind == "source" {
			names = append(names, r.Source)
		} else {
			names = append(names, r.Name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// takes reports whether the flag is that name, or was not given.
func (f *nameFlag) takes(name string) bool { return f.value == "" || f.value == name }

// known fails if a flag names something that the configuration lacks.
func known(sys *system.System, flags ...*nameFlag) error {
	for _, f := range flags {
		if names := f.choices(sys.Config); f.value != "" && !slices.Contains(names, f.value) {
			return usage{fmt.Errorf("--%s: %q is not in use%s", f.kind, f.value, nearest.Hint(f.value, names))}
		}
	}
	return nil
}

// oneSource returns the source that f names, or the only one.
func oneSource(sys *system.System, f *nameFlag) (*capture.Source, error) {
	switch {
	case f.value != "":
		return sys.Source(f.value), known(sys, f)
	case len(sys.Sources) > 1:
		return nil, usage{fmt.Errorf("--source is missing; name one of %v", f.choices(sys.Config))}
	}
	return sys.Sources[0], nil
}

func required(cmd *cobra.Command, flags ...string) {
	for _, name := range flags {
		_ = cmd.MarkFlagRequired(name) // fails only if there is no such flag
	}
}
