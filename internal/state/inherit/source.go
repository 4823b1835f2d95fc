package inherit

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/sources"
)

// Source gives a source without a checkpoint the earliest unclaimed one, and all
// that is stored with it. If that belongs to another server, the stream says so
// in a gap. With none that it can use, it returns the zero Checkpoint.
func Source(ctx context.Context, store state.Store, stored state.Snapshot, cfg *config.Config, name string, db sources.Source) (state.Checkpoint, error) {
	var earliest state.Checkpoint
	for _, former := range Sources(stored, cfg) {
		c, err := stored.Checkpoint(former)
		fits := err == nil && db.Reached(c.Position, c.Position)
		if fits && (earliest.Position.IsZero() || c.AsOf.Before(earliest.AsOf)) {
			earliest = c
			earliest.Formerly = former
		}
	}
	if earliest.Position.IsZero() {
		return earliest, nil
	}

	copies := map[string][]byte{}
	for _, key := range sourceKeys(stored, earliest.Formerly) {
		if prefix, rest, _ := strings.Cut(key, "."); prefix+"." != state.SourceKey {
			copies[prefix+"."+name+strings.TrimPrefix(rest, earliest.Formerly)] = stored[key]
		}
	}
	if err := store.Write(ctx, copies); err != nil {
		return earliest, err
	}
	return earliest, state.SaveCheckpoint(ctx, store, name, earliest)
}

// Retire forgets the name that a source had before, once the source has passed
// that checkpoint and no other source can want it.
func Retire(ctx context.Context, store state.Store, stored state.Snapshot, cfg *config.Config, name string, db sources.Source) error {
	own, _ := stored.Checkpoint(name) // one that cannot be read has passed nothing
	if own.Formerly == "" {
		return nil
	}
	former, _ := stored.Checkpoint(own.Formerly)
	waiting := slices.ContainsFunc(cfg.Rules, func(r *config.Rule) bool { return stored[state.SourceKey+r.Source] == nil })
	if waiting || !slices.Contains(Sources(stored, cfg), own.Formerly) || !db.Reached(own.Position, former.Position) {
		return nil
	}
	if holder, holds := db.(sources.Holder); holds {
		if bytes.Equal(own.Position.State, former.Position.State) { // it has yet to carry on from that hold
			return nil
		}
		if err := holder.ReleaseFormer(ctx, former.Position); err != nil {
			return err
		}
	}
	return remove(ctx, store, sourceKeys(stored, own.Formerly))
}
