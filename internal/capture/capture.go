// Package capture takes a source's changes to the queue: through the rules and
// their lookups, and once more when read replicas have them. It keeps the source's
// checkpoint behind all of that. It knows no cache protocol.
//
// This file takes one batch through. Around it, leader.go and standby.go are the two
// parts that a replica can have, and behind.go goes back for rules that were missed.
package capture

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/invalidator/invalidator/internal/capture/mapping"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/queue/checkpoint"
	"github.com/invalidator/invalidator/internal/queue/watermark"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A Source is a database and its settings.
type Source struct {
	Name string
	*config.Source
	// DB is nil in a process that opens no database.
	DB config.Database
	// OnError receives each failure after which a stream reconnects.
	OnError func(error)
}

// Options are what capture works with.
type Options struct {
	Config      *config.Config
	Queue       queue.Queue
	Election    queue.Election
	Checkpoints queue.Store
	DeadLetters *deadletter.Writer
	Board       *status.Board
	Logger      *slog.Logger
	// Observer may be nil.
	Observer Observer
}

// An Observer sees changes after they are queued, as the audit does.
type Observer interface {
	// Offer must not block, or keep the changes.
	Offer(changes []sources.Change)
	// Run works for as long as this replica captures.
	Run(ctx context.Context)
}

// job names the election for a source.
func job(source string) string { return "capture." + source }

// Run captures the source whenever this replica is its leader, until ctx ends.
func Run(ctx context.Context, source *Source, opts Options) error {
	opts.Logger = opts.Logger.With("source", source.Name)
	r := &replica{Source: source, Options: opts, rules: opts.Config.RulesOf(source.Name)}
	r.ruleSet = checkpoint.NewRuleSet(r.rules)
	log := source.OnError
	source.OnError = func(err error) {
		log(err)
		r.failed(err)
	}
	err := opts.Election.Stand(ctx, job(source.Name), queue.Candidate{Lead: r.lead, Standby: r.standBy, Fit: r.fit.Load})
	if err != nil {
		return fmt.Errorf("source %q: %w", source.Name, err)
	}
	return nil
}

// A flow takes the batches of one stream to the queue.
type flow struct {
	*replica
	mapper *keymap.Mapper
	// lookups is set by run.
	lookups atomic.Pointer[mapping.Lookups]
	// safe is how far the checkpoint may move, and read how far the log has been
	// read with all its gaps stored.
	safe     watermark.Tracker[checkpoint.Checkpoint]
	read     watermark.Tracker[sources.Position]
	latest   checkpoint.Checkpoint
	shelf    sources.Shelf
	replicas *replicaWait // nil without read replicas
}

func (r *replica) newFlow(from checkpoint.Checkpoint) *flow {
	f := &flow{replica: r, mapper: r.Map.NewMapper(), latest: from, shelf: checkpoint.Shelf{Store: r.Checkpoints, Source: r.Name}}
	if r.WaitsForReplicas() {
		f.replicas = newReplicaWait(f)
	}
	return f
}

// run streams up to a position, if there is one, or else until ctx ends. It returns
// once all that was read is finished, or finishing has ended. Handle must call f.handle.
func (f *flow) run(ctx, finishing context.Context, until sources.Position, handle func(context.Context, sources.Batch) error) error {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	finishing, finished := context.WithCancel(finishing)
	shelf := newLateShelf(finishing, f.shelf, &f.safe, f.Logger)
	defer shelf.wait()
	defer finished()
	lookups := mapping.NewLookups(finishing, f.Map, f.DB)
	f.lookups.Store(lookups)
	defer lookups.Close()
	if f.replicas != nil {
		helpers.Go(func() { _ = f.replicas.run(finishing) }) // it holds the checkpoint back if it stops
	}
	err := f.DB.Stream(ctx, sources.Range{From: f.latest.Position, Until: until, Shelf: shelf}, func(b sources.Batch) error { return handle(finishing, b) })
	if err != nil && ctx.Err() == nil {
		return err
	}
	if err := lookups.Wait(); err != nil && finishing.Err() == nil {
		return err
	}
	if wait.Until(finishing, 5*time.Millisecond, func() (bool, error) { return f.safe.Idle(), nil }) != nil {
		f.Logger.Warn("stopping with deletes still due; the next start repeats them")
	}
	return ctx.Err()
}

// handle takes one batch to the queue. Its position is marked last, so that it
// is safe only after all that the batch gave.
func (f *flow) handle(ctx context.Context, b sources.Batch) error {
	if f.replicas != nil {
		f.replicas.beginBatch(b)
	}
	now := origin{flow: f, committed: b.Committed, position: f.latest.Position.Text, hold: f.safe.Add}
	err := f.lookups.Load().Run(ctx, f.mapper, b, now.emitter(ctx), func() mapping.Hold {
		later := now
		release, split := f.safe.AddSplit()
		later.hold, later.late = split, true
		return mapping.Hold{Emit: later.emitter(ctx), Release: release}
	})
	if err != nil {
		return err
	}

	if !b.Position.IsZero() {
		f.latest.Position = b.Position
		f.read.Mark(b.Position)
	}
	f.latest.AsOf = cmp.Or(b.AsOf, f.latest.AsOf)
	if f.replicas != nil {
		f.replicas.endBatch(b, f.latest.Position)
	}
	if !f.latest.Position.IsZero() {
		f.safe.Mark(f.latest)
	}
	return nil
}

// An origin is the place in the log from which deletes and gaps come.
type origin struct {
	*flow
	committed time.Time
	position  string
	// hold keeps the checkpoint before that place, and late says that the stream has gone on.
	hold func() (done func())
	late bool
}

func (o origin) emitter(ctx context.Context) mapping.Emit {
	return func(deletes map[string][]sinks.Delete, gaps []keymap.Gap) error {
		if o.replicas != nil {
			o.replicas.hold(o, deletes, gaps)
		}
		if len(gaps) > 0 {
			safe, read := o.hold(), o.read.Add()
			o.DeadLetters.Raise(gaps, o.position, func() {
				safe()
				read()
			})
		}
		if len(deletes) == 0 {
			return nil
		}
		return o.Queue.Publish(ctx, queue.Batch{Deletes: deletes, Committed: o.committed, Done: o.hold()})
	}
}

// lostHistory returns the gaps of a mapper's rules for changes that will never be read.
func lostHistory(mapper *keymap.Mapper, reason string) []keymap.Gap {
	mapper.AddGap(sources.Gap{Kind: sources.GapHistory, Reason: reason})
	_, gaps := mapper.Take()
	return gaps
}
