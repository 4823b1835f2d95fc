package inherit

import (
	"cmp"
	"context"
	"encoding/json"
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

// A worker on Kafka leaves a note under this key in state_dir, so that one which
// later starts there with other topics, or with none, knows that it is not the first.
const noteKey = "kafka"

type note struct {
	Version int `json:"v"`
	// Names are the values of name under which such workers have run.
	Names []string `json:"names"`
}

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
	return func() { _ = d.files.Close() }, !errors.Is(err, embedded.ErrRunning)
}

func (d StateDir) names(ctx context.Context) []string {
	notes, _ := d.files.Notes().Load(ctx) // what cannot be read says nothing
	var last note
	_ = json.Unmarshal(notes[noteKey], &last)
	return last.Names
}

// Left returns why the state of the last run here is out of reach, or "" if it is not.
func (d StateDir) Left(ctx context.Context) string {
	names := d.names(ctx)
	if len(names) == 0 || d.config.Kafka != nil && slices.Contains(names, d.config.Name) {
		return ""
	}
	return fmt.Sprintf("the last run kept its positions and dead letters in Kafka, under the name %q", names[len(names)-1])
}

// Note records where this run keeps its state.
func (d StateDir) Note(ctx context.Context) error {
	var value []byte
	if d.config.Kafka != nil {
		value, _ = json.Marshal(note{version, append(without(d.names(ctx), []string{d.config.Name}), d.config.Name)}) // cannot fail
	}
	return d.files.Notes().Write(ctx, map[string][]byte{noteKey: value})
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

// Unclaimed returns a warning for what the directory holds or points to, and the
// configured backend does not have.
func (d StateDir) Unclaimed(ctx context.Context) (found []sources.Problem) {
	if reason := d.Left(ctx); reason != "" {
		found = append(found, sources.Problem{Warning: true, What: "state_dir says that " + reason, Remedy: "the next start raises a gap for that"})
	}
	if stored, letters, err := d.load(ctx); err != nil || len(stored)+len(letters) > 0 {
		found = append(found, sources.Problem{
			Warning: true, What: "state_dir holds positions or dead letters of the embedded queue", Remedy: "start a worker that can read it, which takes them into Kafka",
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
	if err = d.copyLog(ctx, FindRenames(found, d.config), to.Queue()); errors.Is(err, embedded.ErrDamaged) {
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
	return errors.Join(
		d.files.Log().Remove(),
		remove(ctx, d.files.DeadLetters(), slices.Collect(maps.Keys(letters))),
		remove(ctx, d.files.Checkpoints(), slices.Collect(maps.Keys(found))))
}
