package inherit

import (
	"context"
	"fmt"
	"slices"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/queue/checkpoint"
	"github.com/invalidator/invalidator/sources"
)

// Sources returns the names that have a checkpoint, and are not those of a source with rules.
func Sources(state checkpoint.State, cfg *config.Config) []string {
	return slices.DeleteFunc(state.Names(checkpoint.SourceKey), func(name string) bool { return len(cfg.RulesOf(name)) > 0 })
}

func caches(state checkpoint.State, cfg *config.Config) []string {
	renames := FindRenames(state, cfg)
	return slices.DeleteFunc(cacheNames(state), func(name string) bool { return cfg.Caches[renames.Cache(name)] != nil })
}

// Unclaimed returns a warning for each source and cache of which state is stored,
// and which the configuration lacks.
func Unclaimed(state checkpoint.State, cfg *config.Config) (found []sources.Problem) {
	report := func(what, name, remedy string) {
		found = append(found, sources.Problem{
			Warning: true, What: fmt.Sprintf("no name claims the %s %q", what, name),
			Remedy: remedy + "; if it is gone for good, run `invalidator checkpoint forget " + name + "`",
		})
	}
	for _, name := range Sources(state, cfg) {
		report("checkpoint of source", name, "the next new source carries on from it")
	}
	for _, name := range caches(state, cfg) {
		what := "nodes of cache"
		if state[checkpoint.GroupKey+name] != nil {
			what = "queue of cache"
		}
		report(what, name, "nothing deletes from it")
	}
	return found
}

// Forget removes the unclaimed state of some names. It fails if one has none.
func Forget(ctx context.Context, store queue.Store, cfg *config.Config, names ...string) error {
	state, err := store.Load(ctx)
	if err != nil {
		return err
	}
	var all []string
	for _, name := range names {
		var keys []string
		if slices.Contains(Sources(state, cfg), name) {
			keys = sourceKeys(state, name)
		}
		if slices.Contains(caches(state, cfg), name) {
			keys = append(keys, checkpoint.GroupKey+name, checkpoint.MemoKey+name, checkpoint.DirectKey+name)
		}
		if len(keys) == 0 {
			return fmt.Errorf("%q is in use, or nothing is stored under it; `invalidator status` lists what no name claims", name)
		}
		all = append(all, keys...)
	}
	return remove(ctx, store, all)
}

func remove(ctx context.Context, store queue.Store, keys []string) error {
	removals := map[string][]byte{}
	for _, key := range keys {
		removals[key] = nil
	}
	return store.Write(ctx, removals)
}

// sourceKeys returns the keys of all that may be stored about a source.
func sourceKeys(state checkpoint.State, name string) []string {
	return slices.Concat([]string{checkpoint.SourceKey + name, checkpoint.ColumnsKey + name},
		state.KeysOf(checkpoint.RulesKey, name), state.KeysOf(checkpoint.BehindKey, name), state.KeysOf(checkpoint.ShelfKey, name))
}
