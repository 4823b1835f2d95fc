// Package inherit finds the stored work that a changed configuration would leave
// behind: under another name, or in another backend.
package inherit

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/state"
)

const (
	namesKey = "names"
	version  = 1
)

// names is the stored form of what the worker that started last was configured with.
type names struct {
	Version int      `json:"v"`
	Caches  []string `json:"caches"`
	// Renamed maps the earlier names of caches to the later.
	Renamed map[string]string `json:"renamed,omitempty"`
	// Rules holds the KeysDigest of every name that a rule has had.
	Rules map[string]string `json:"rules"`
}

// Renames say what has become of the names that a configuration lacks.
type Renames struct {
	// InDoubt are the new caches, if several came or went at once. Any of them may
	// be one that had work queued.
	InDoubt []string

	config *config.Config
	names  names
}

// FindRenames compares a configuration with the stored one. A cache was renamed if
// it alone came while one other went; a rule, if another has its tables and keys.
func FindRenames(stored state.Snapshot, cfg *config.Config) Renames {
	r := Renames{config: cfg, names: names{Renamed: map[string]string{}, Rules: map[string]string{}}}
	if json.Unmarshal(stored[namesKey], &r.names) != nil {
		r.names.Caches = cacheNames(stored)
	}
	current := slices.Sorted(maps.Keys(cfg.Caches))
	went := without(r.names.Caches, current)
	came := without(current, r.names.Caches)
	switch {
	case len(went) == 1 && len(came) == 1:
		for earlier, later := range r.names.Renamed {
			if later == went[0] {
				r.names.Renamed[earlier] = came[0]
			}
		}
		r.names.Renamed[went[0]] = came[0]
	case len(went) > 0:
		r.InDoubt = came
	}
	maps.DeleteFunc(r.names.Renamed, func(earlier, _ string) bool { return cfg.Caches[earlier] != nil })
	r.names.Version = version
	r.names.Caches = current
	for _, rule := range cfg.Rules {
		r.names.Rules[rule.Name] = rule.KeysDigest
	}
	return r
}

// cacheNames returns the caches of which anything is stored.
func cacheNames(stored state.Snapshot) []string {
	all := slices.Concat(stored.Names(state.GroupKey), stored.Names(state.NodesKey))
	slices.Sort(all)
	return slices.Compact(all)
}

func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}

// Cache returns today's name for that of a cache, which is as a rule the same.
func (r Renames) Cache(name string) string { return cmp.Or(r.names.Renamed[name], name) }

// Rule returns today's name for that of a rule.
func (r Renames) Rule(name string) string {
	if r.config.Rule(name) == nil {
		for _, rule := range r.config.Rules {
			if rule.KeysDigest == r.names.Rules[name] {
				return rule.Name
			}
		}
	}
	return name
}

// Formerly returns the earlier names of each cache.
func (r Renames) Formerly() map[string][]string {
	formerly := map[string][]string{}
	for _, earlier := range slices.Sorted(maps.Keys(r.names.Renamed)) {
		later := r.names.Renamed[earlier]
		formerly[later] = append(formerly[later], earlier)
	}
	return formerly
}

// Save stores the configuration's names, for the next one to be compared with. If they are
// as they were it writes nothing, so that a worker starts on a full disk.
func (r Renames) Save(ctx context.Context, store state.Store) error {
	value, _ := json.Marshal(r.names) // cannot fail
	if stored, err := store.Get(ctx, namesKey); err != nil || bytes.Equal(stored, value) {
		return err
	}
	return store.Write(ctx, map[string][]byte{namesKey: value})
}

// Rename gives dead letters today's names of their caches and rules.
func Rename(ctx context.Context, store state.Store, cfg *config.Config, open []*deadletter.Letter) error {
	if !slices.ContainsFunc(open, func(l *deadletter.Letter) bool { return Orphaned(l, cfg) }) {
		return nil
	}
	stored, err := store.Load(ctx)
	if err != nil {
		return err
	}
	r := FindRenames(stored, cfg)
	for _, l := range open {
		l.Cache = r.Cache(l.Cache)
		l.Rule = r.Rule(l.Rule)
	}
	return nil
}

// Orphaned reports whether a dead letter names a cache or a rule that is not configured.
func Orphaned(l *deadletter.Letter, cfg *config.Config) bool {
	cacheIsGone := l.Cache != "" && cfg.Caches[l.Cache] == nil
	ruleIsGone := l.Rule != "" && cfg.Rule(l.Rule) == nil
	return cacheIsGone || ruleIsGone
}
