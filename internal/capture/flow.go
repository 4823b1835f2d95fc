package capture

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/invalidator/invalidator/internal/capture/mapping"
	"github.com/invalidator/invalidator/internal/capture/replicawait"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/queue/watermark"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// FlowOptions say what a Flow reads, and where that goes.
type FlowOptions struct {
	Source *Source
	Mapper *keymap.Mapper
	From   state.Checkpoint
	// Until is zero for no end.
	Until sources.Position
	// These three are those of a sources.Range, and may be zero.
	Schemas   sources.SchemaStore
	Saved     func() sources.Position
	Remainder bool

	// Publish and Raise are as queue.Queue's and deadletter.Writer's. They are called from several goroutines.
	Publish func(context.Context, queue.Batch) error
	Raise   func(gaps []keymap.Gap, position string, stored func())
	// WaitForReplicas has deletes published once more when the read replicas have their changes.
	WaitForReplicas bool
	// UnlistedReplicas, if set, has them published once more for other replicas that were late. The checkpoint does not wait for that.
	UnlistedReplicas *replicawait.WatchOptions
	// Before and After, if set, are called around each batch.
	Before, After func(context.Context, sources.Batch)
	// Started, if set, is called at the first position of the stream, which is not safe until release has been called.
	Started func(ctx context.Context, release func())
	Logger  *slog.Logger
}

// A Flow takes the batches of one stream through the rules, and knows how far all their work is done.
type Flow struct {
	opts FlowOptions
	// lookups is set by Run.
	lookups atomic.Pointer[mapping.Lookups]
	// listed and unlisted hold deletes for the two kinds of read replica, and may be nil. waiters has those that are not.
	listed, unlisted *replicawait.Waiter
	waiters          []*replicawait.Waiter

	// safe is how far the checkpoint may move, and read how far the log has been
	// read with all its gaps stored.
	safe   watermark.Tracker[mark]
	read   watermark.Tracker[sources.Position]
	latest state.Checkpoint
	// begun counts the batches that it has taken, and brokenAt is that count when the stream last failed.
	begun, brokenAt atomic.Int64
	// storing counts the batches and gaps that have been handed on, and are not durable yet.
	storing atomic.Int64
	// raising bounds the gaps among those.
	raising *semaphore.Weighted
}

// A mark is a checkpoint, and the number of the batch that gave it.
type mark struct {
	state.Checkpoint
	batch int64
}

// maxUnstored is how many batches may have gaps that are not stored. Past it the stream waits, as on a full disk.
const maxUnstored = 5000

// NewFlow returns a Flow, which may be run once.
func NewFlow(opts FlowOptions) *Flow {
	f := &Flow{opts: opts, latest: opts.From, raising: semaphore.NewWeighted(maxUnstored)}
	waiting := replicawait.Options{Reached: opts.Source.DB.Reached, Publish: opts.Publish, Raise: opts.Raise}
	if opts.UnlistedReplicas != nil {
		f.unlisted = replicawait.New(waiting)
		f.waiters = append(f.waiters, f.unlisted)
	}
	if _, ok := opts.Source.DB.(sources.ReplicaWaiter); ok && opts.WaitForReplicas {
		waiting.Hold = f.safe.Add
		f.listed = replicawait.New(waiting)
		f.waiters = append(f.waiters, f.listed)
	}
	return f
}

// lastCall is how long a stop waits for lookups, read replicas and room in the queue. The next start reads their changes again.
const lastCall = 400 * time.Millisecond

// Run streams to the end of the range, if it has one, or else until ctx ends. It returns once all that
// was read is finished or, after a stop, once what it has handed on is durable or finishing has ended.
func (f *Flow) Run(ctx, finishing context.Context) error {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	finishing, finished := context.WithCancel(finishing)
	r := sources.Range{From: f.opts.From.Position, Until: f.opts.Until, Saved: f.opts.Saved, Remainder: f.opts.Remainder}
	if f.opts.Schemas != nil {
		schemas := newLateSchemas(finishing, f.opts.Schemas, &f.safe, f.opts.Logger)
		defer schemas.wait()
		r.Schemas = schemas
	}
	defer finished()
	beside, stop := wait.Linger(ctx, lastCall)
	defer stop()
	lookups := mapping.NewLookups(beside, f.opts.Source.Settings.Map, f.opts.Source.Reader())
	f.lookups.Store(lookups)
	defer lookups.Close()
	streaming, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	if f.listed != nil {
		helpers.Go(func() { fail(f.listed.Await(beside, f.opts.Source.DB.(sources.ReplicaWaiter))) })
	}
	if f.unlisted != nil {
		helpers.Go(func() { fail(f.unlisted.Watch(beside, *f.opts.UnlistedReplicas)) })
	}
	// waiterFailure is why deletes can no longer be repeated for the replicas.
	waiterFailure := func() error {
		if ctx.Err() != nil || streaming.Err() == nil {
			return nil
		}
		return fmt.Errorf("wait for the read replicas: %w", context.Cause(streaming))
	}

	err := f.opts.Source.DB.Stream(streaming, r, func(b sources.Batch) error { return f.handle(beside, b) })
	if err != nil && ctx.Err() == nil {
		return cmp.Or(waiterFailure(), err)
	}
	if err := lookups.Wait(); err != nil && beside.Err() == nil {
		return err
	}
	over := func() (bool, error) {
		canDoNoMore := beside.Err() != nil && f.storing.Load() == 0
		return f.safe.Idle() || canDoNoMore, waiterFailure()
	}
	err = wait.Until(finishing, 5*time.Millisecond, over)
	if failure := waiterFailure(); failure != nil {
		return failure
	}
	if err != nil || !f.safe.Idle() {
		f.opts.Logger.Warn("stopping with deletes still due; the next start repeats them")
	}
	return ctx.Err()
}

// handle takes one batch to the queue. Its position is marked last, so that it
// is safe only after all that the batch gave.
func (f *Flow) handle(ctx context.Context, b sources.Batch) error {
	number := f.begun.Add(1)
	if f.opts.Before != nil {
		f.opts.Before(ctx, b)
	}
	if f.opts.Started != nil && !b.Position.IsZero() {
		f.opts.Started(ctx, f.safe.Add())
		f.opts.Started = nil
	}
	for _, w := range f.waiters {
		w.BeginBatch(b)
	}
	now := origin{committed: b.Committed, position: f.latest.Position.Text, hold: f.safe.Add}
	err := f.lookups.Load().Run(ctx, f.opts.Mapper, b, f.emitter(ctx, now), func() mapping.Hold {
		later := now
		release, split := f.safe.AddSplit()
		later.hold = split
		later.late = true
		return mapping.Hold{Emit: f.emitter(ctx, later), Release: release}
	})
	if err != nil {
		return err
	}
	if !b.Position.IsZero() {
		f.latest.Position = b.Position
		f.latest.ReadAt = time.Now()
		f.read.Mark(b.Position)
	}
	f.latest.AsOf = cmp.Or(b.AsOf, f.latest.AsOf)
	for _, w := range f.waiters {
		w.EndBatch(b, f.latest.Position)
	}
	if !f.latest.Position.IsZero() {
		f.safe.Mark(mark{f.latest, number})
	}
	if f.opts.After != nil {
		f.opts.After(ctx, b)
	}
	return nil
}

// An origin is the place in the log from which deletes and gaps come.
type origin struct {
	committed time.Time
	position  string
	// hold keeps the checkpoint before that place, and late says that the stream has gone on.
	hold func() (done func())
	late bool
}

// emitter returns the function that passes on the deletes and gaps of one batch. Each keeps the checkpoint back until it is durable.
func (f *Flow) emitter(ctx context.Context, o origin) mapping.Emit {
	return func(deletes map[string][]sinks.Delete, gaps []keymap.Gap) error {
		for _, w := range f.waiters {
			if o.late {
				w.AddLate(deletes, gaps, o.hold)
			} else {
				w.Add(deletes, gaps)
			}
		}
		if len(gaps) > 0 {
			safe, read := o.hold(), f.read.Add()
			if err := wait.Acquire(ctx, f.raising, 1); err != nil {
				return err
			}
			f.storing.Add(1)
			f.opts.Raise(gaps, o.position, func() {
				safe()
				read()
				f.raising.Release(1)
				f.storing.Add(-1)
			})
		}
		if len(deletes) == 0 {
			return nil
		}
		safe := o.hold()
		f.storing.Add(1)
		err := f.opts.Publish(ctx, queue.Batch{Deletes: deletes, Committed: o.committed, Done: func() {
			safe()
			f.storing.Add(-1)
		}})
		if err != nil {
			f.storing.Add(-1)
		}
		return err
	}
}

// checkpoint returns the one that could be saved now, given the last that was.
func (f *Flow) checkpoint(saved state.Checkpoint) state.Checkpoint {
	next := saved
	if safe := f.safe.Safe(); safe != nil {
		next = safe.Checkpoint
	}
	source, remembers := f.opts.Source.DB.(sources.Rememberer)
	if read := f.read.Safe(); remembers && read != nil && !next.Position.IsZero() {
		next.Position = source.Remember(next.Position, *read)
	}
	return next
}

// waits returns for how many seconds the lookups of each slow rule, and the read replicas, have been waited for.
func (f *Flow) waits() (lookups map[string]float64, replicas float64) {
	lookups = map[string]float64{}
	if running := f.lookups.Load(); running != nil {
		for rule, since := range running.Oldest() {
			if waited := time.Since(since); waited > time.Second {
				lookups[rule] = waited.Seconds()
			}
		}
	}
	if f.listed != nil {
		replicas = f.listed.Waited().Seconds()
	}
	return lookups, replicas
}
