package inherit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/queue/embedded"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A StateDir is the directory of the embedded backend, whichever backend runs.
type StateDir struct {
	config *config.Config
	files  *embedded.Backend
}

// NewStateDir returns that of a configuration.
func NewStateDir(cfg *config.Config) StateDir {
	return StateDir{cfg, embedded.New(cfg.StateDir, nil, 0)}
}

// Lock keeps embedded workers out while one on Kafka takes their state. It reports
// false if one runs there, or another worker is at it.
func (d StateDir) Lock(ctx context.Context) (unlock func(), ok bool) {
	if d.config.Kafka == nil { // which holds the lock itself
		return func() {}, true
	}
	err := d.files.Election().Exclude(ctx, "") // with Kafka, there need be no directory
	return func() { _ = d.files.Close() }, !errors.Is(err, queue.ErrRunning)
}

// load returns what an embedded worker has left for one on Kafka.
func (d StateDir) load(ctx context.Context) (stored state.Snapshot, letters map[string][]byte, err error) {
	if info, err := os.Stat(d.config.StateDir); d.config.Kafka == nil || err != nil || !info.IsDir() {
		return nil, nil, nil
	}
	stored, err = d.files.Checkpoints().Load(ctx)
	if err == nil {
		letters, err = d.files.DeadLetters().Load(ctx)
	}
	return stored, letters, err
}

// Unclaimed returns a warning for what the directory holds, and the
// configured backend does not have.
func (d StateDir) Unclaimed(ctx context.Context) (found []sources.Problem) {
	if stored, letters, err := d.load(ctx); err != nil || len(stored)+len(letters) > 0 {
		found = append(found, sources.Problem{
			Warning: true,
			What:    "state_dir holds positions or dead letters of the embedded queue",
			Remedy:  "start a worker that can read it, which takes them into Kafka",
		})
	}
	return found
}

// CopyTo takes what an embedded worker has left into Kafka. Another worker may have
// begun there at the present, so the rules of each source also go back to its position.
// Lost is as that of a queue.Start.
func (d StateDir) CopyTo(ctx context.Context, to queue.Backend, lost func(context.Context, string) error) error {
	found, letters, err := d.load(ctx)
	if err != nil || len(found)+len(letters) == 0 {
		return err
	}
	err = d.copyLog(ctx, FindRenames(found, d.config), to.Queue())
	if err == nil {
		err = d.checkWhole(ctx)
	}
	if errors.Is(err, embedded.ErrDamaged) {
		err = lost(ctx, err.Error())
	}
	if err != nil {
		return err
	}
	present, err := to.Checkpoints().Load(ctx)
	if err != nil {
		return err
	}
	absent := maps.Clone(found)
	maps.DeleteFunc(absent, func(key string, _ []byte) bool { return present[key] != nil })
	for _, own := range []string{state.DeploymentKey, state.WitnessKey} { // these tell of the directory alone
		delete(absent, own)
		delete(letters, own)
	}
	if err := errors.Join(to.DeadLetters().Write(ctx, letters), to.Checkpoints().Write(ctx, absent)); err != nil {
		return err
	}
	for _, source := range found.Names(state.SourceKey) {
		from, unreadable := found.Checkpoint(source)
		if rules := d.config.RulesOf(source); len(rules) > 0 && unreadable == nil {
			if err := state.NewBackfill(source, state.NewRuleSet(rules), from).Save(ctx, to.Checkpoints()); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkWhole fails if the dead letters or the log do not belong with the checkpoints.
func (d StateDir) checkWhole(ctx context.Context) error {
	want, err := state.LoadDeployment(ctx, d.files.Checkpoints())
	if err != nil || want == "" {
		return err
	}
	for _, store := range []state.Store{d.files.DeadLetters(), d.files.BesideLog()} {
		if id, err := state.LoadDeployment(ctx, store); err != nil || id != want {
			return cmp.Or(err, fmt.Errorf("%w, or its dead letters are", embedded.ErrDamaged))
		}
	}
	return nil
}

// copyLog returns once the unfinished deletes of the embedded log are durable in another queue.
func (d StateDir) copyLog(ctx context.Context, renames Renames, to queue.Queue) error {
	var open atomic.Int64
	err := d.files.Log().Unfinished(ctx, func(cache string, deletes []sinks.Delete) error {
		open.Add(1)
		return to.Publish(ctx, queue.Batch{Deletes: map[string][]sinks.Delete{renames.Cache(cache): deletes}, Done: func() { open.Add(-1) }})
	})
	if err != nil && !errors.Is(err, embedded.ErrDamaged) {
		return err
	}
	return cmp.Or(wait.Until(ctx, 10*time.Millisecond, func() (bool, error) { return open.Load() == 0, nil }), err)
}

// Clear removes what CopyTo has taken.
func (d StateDir) Clear(ctx context.Context) error {
	found, letters, err := d.load(ctx)
	if err != nil || len(found)+len(letters) == 0 {
		return err
	}
	// The checkpoints go first, so that a stop on the way does not look like the loss of the rest.
	if err := remove(ctx, d.files.Checkpoints(), slices.Collect(maps.Keys(found))); err != nil {
		return err
	}
	return errors.Join(d.files.Log().Remove(), remove(ctx, d.files.DeadLetters(), slices.Collect(maps.Keys(letters))))
}
