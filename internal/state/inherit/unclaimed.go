package inherit

import (
	"context"
	"fmt"
	"slices"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/sources"
)

// Sources returns the names that have a checkpoint, and are not those of a source with rules.
func Sources(stored state.Snapshot, cfg *config.Config) []string {
	return slices.DeleteFunc(stored.Names(state.SourceKey), func(name string) bool { return len(cfg.RulesOf(name)) > 0 })
}

func caches(stored state.Snapshot, cfg *config.Config) []string {
	renames := FindRenames(stored, cfg)
	return slices.DeleteFunc(cacheNames(stored), func(name string) bool { return cfg.Caches[renames.Cache(name)] != nil })
}

// Unclaimed returns a warning for each source and cache of which state is stored,
// and which the configuration lacks.
func Unclaimed(stored state.Snapshot, cfg *config.Config) (found []sources.Problem) {
	report := func(what, name, remedy string) {
		found = append(found, sources.Problem{
			Warning: true,
			What:    fmt.Sprintf("the %s %q is stored, but no longer configured", what, name),
			Remedy:  remedy + "; if it is gone for good, run `invalidator checkpoint forget " + name + "`",
		})
	}
	for _, name := range Sources(stored, cfg) {
		report("checkpoint of source", name, "the next new source carries on from it")
	}
	for _, name := range caches(stored, cfg) {
		what := "record of cache"
		if stored[state.GroupKey+name] != nil {
			what = "queue of cache"
		}
		report(what, name, "nothing deletes from it")
	}
	return found
}

// Forget removes the unclaimed state of some names, and fails if one has none. Holders are the configured sources for which
// a server keeps its log. One of those may be forgotten while it is stopped, since its settings are needed to end that.
func Forget(ctx context.Context, store state.Store, cfg *config.Config, holders map[string]sources.Holder, names ...string) error {
	stored, err := store.Load(ctx)
	if err != nil {
		return err
	}
	var all []string
	for _, name := range names {
		var keys []string
		if holder := holders[name]; holder != nil {
			if err := holder.Release(ctx); err != nil {
				return fmt.Errorf("source %q: %w; stop its workers first", name, err)
			}
			keys = sourceKeys(stored, name)
		} else if slices.Contains(Sources(stored, cfg), name) {
			keys = sourceKeys(stored, name)
			former, _ := state.Snapshot(stored).Checkpoint(name) // one that cannot be read holds nothing
			for _, holder := range holders {
				if err := holder.ReleaseFormer(ctx, former.Position); err != nil {
					return fmt.Errorf("source %q: %w", name, err)
				}
			}
		}
		if slices.Contains(caches(stored, cfg), name) {
			keys = append(keys, cacheKeys(name)...)
		}
		if len(keys) == 0 {
			return fmt.Errorf("%q is in use, or nothing is stored under it; `invalidator status` lists what can be forgotten", name)
		}
		all = append(all, keys...)
	}
	return remove(ctx, store, all)
}

func remove(ctx context.Context, store state.Store, keys []string) error {
	removals := map[string][]byte{}
	for _, key := range keys {
		removals[key] = nil
	}
	return store.Write(ctx, removals)
}

// sourceKeys returns the keys of all that may be stored about a source.
func sourceKeys(stored state.Snapshot, name string) []string {
	return slices.Concat([]string{state.SourceKey + name, state.ColumnsKey + name},
		stored.KeysOf(state.RulesKey, name), stored.KeysOf(state.BackfillKey, name), stored.KeysOf(state.SchemaKey, name))
}

// cacheKeys returns the keys of all that may be stored about a cache.
func cacheKeys(name string) (keys []string) {
	for _, prefix := range []string{state.GroupKey, state.NodesKey, state.DirectKey, state.HealingKey, state.TriedKey, state.RepairKey, state.ReachedKey} {
		keys = append(keys, prefix+name)
	}
	return keys
}
