// Package queue defines what lies between capture and apply: a queue for the
// deletes, stores for the worker's state, and an election among workers.
// Packages embedded and kafka implement all three. None of them knows a database
// or a cache protocol.
//
// All methods may be called concurrently. Those that take part in running wait
// out any outage, and return only when their context ends.
package queue

import (
	"context"
	"errors"
	"time"

	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A Backend is where a deployment's queue, stores and elections lie.
type Backend interface {
	Queue() Queue
	Checkpoints() state.Store
	DeadLetters() state.Store
	// BesideLog returns a store that is lost whenever the log is, or nil if the queue itself tells of that loss.
	BesideLog() state.Store
	Election() Election

	// Open prepares for running.
	Open(ctx context.Context, start Start) error
	// Check reports what stands in the way of running, and changes nothing.
	Check(ctx context.Context) ([]sources.Problem, error)
	Close() error
}

// A Handover is a Backend whose work passes more quickly to a worker that it expects.
type Handover interface {
	// ExpectSuccessor says that another worker starts as soon as this one has stopped.
	ExpectSuccessor()
}

// A Messenger is a Backend that can carry short messages between processes, within milliseconds. A message may be lost.
type Messenger interface {
	Send(ctx context.Context, message []byte) error
	// Listen passes on the messages of every process until ctx ends. It calls ready once it misses no later one.
	Listen(ctx context.Context, ready func(), heard func(message []byte)) error
}

// A Start is what a Backend needs to open.
type Start struct {
	// Formerly lists the earlier names of each cache. Their records are its own.
	Formerly map[string][]string
	// Lost is told that records of an earlier run are gone, and returns once the gap is
	// stored. Until then the Backend keeps the evidence.
	Lost func(ctx context.Context, reason string) error
	// Dropped is told that a cache's backlog is being given up for the sake of the other caches.
	// It must not block. That cache also finds the records lost when it reads on.
	Dropped func(cache, reason string)
}

// A Queue is a durable log of deletes, in one partition or several. Capture appends to it,
// and each cache has its own place in it.
type Queue interface {
	// Run does the queue's own work.
	Run(ctx context.Context) error

	// Publish takes a batch, and blocks while the queue is full. It must not keep the slices of deletes.
	Publish(ctx context.Context, b Batch) error
	// Blocked says why batches cannot be made durable, if a person must see to that.
	Blocked() error

	// Consume calls serve with each share of a cache's work that this worker is given,
	// one at a time. The context of serve ends when the share does.
	Consume(ctx context.Context, cache string, serve func(context.Context, Share)) error

	// Reader returns the whole log as one cache reads it, for a worker that runs the queue.
	Reader(cache string) Reader

	// Backlog returns what a cache has yet to finish. A process that does not run the queue may call it.
	Backlog(ctx context.Context, cache string) (Backlog, error)

	// Ends returns, by partition, an offset past all that is durable. Any process may call it.
	Ends(ctx context.Context) (map[int]int64, error)
	// Saved returns a cache's stored progress, by partition. Any process may call it.
	Saved(ctx context.Context, cache string) (map[int]Progress, error)
	// Hurry has the batches that wait made durable at once.
	Hurry()
}

// Settle waits until a cache has finished all that is durable.
func Settle(ctx context.Context, q Queue, cache string) error {
	ends, err := q.Ends(ctx)
	if err != nil {
		return err
	}
	return wait.Until(ctx, 100*time.Millisecond, func() (bool, error) {
		saved, err := q.Saved(ctx, cache)
		for partition, end := range ends {
			if saved[partition].Done < end {
				return false, err
			}
		}
		return true, err
	})
}

// A History is a Queue whose log any process can read, finished records too.
type History interface {
	// Since visits the records of a cache that were appended at a time or later, and reports whether the log has them all.
	Since(ctx context.Context, cache string, since time.Time, visit func(Record) error) (whole bool, err error)
	// Backwards visits all the records of a cache, about from the newest to the oldest, and one at a time.
	Backwards(ctx context.Context, cache string, visit func(partition int, r Record)) error
}

// A Backlog is the unfinished records of one cache.
type Backlog struct {
	Records int64
	// Stalled is how long, by the calls to Backlog, some part of the queue has had records and finished none.
	Stalled time.Duration
}

// A Batch is deletes by cache.
type Batch struct {
	Deletes   map[string][]sinks.Delete
	Committed time.Time
	// Done is called once a crash can no longer lose any of them.
	Done func()
}

// ErrRunning says that a worker is doing a job.
var ErrRunning = errors.New("a worker is running")

// An Election chooses one worker as the leader of each named job.
type Election interface {
	// Stand enters this worker for a job. Two leaders may overlap for a while.
	Stand(ctx context.Context, job string, c Candidate) error

	// Exclude fails with ErrRunning if a worker is doing the job.
	Exclude(ctx context.Context, job string) error
}

// A Candidate is one worker's part in an election. Lead and Standby never overlap,
// and an error from either, before its context ends, ends the candidacy.
type Candidate struct {
	// Lead runs while this worker is the leader, and Standby, if set, while another is.
	Lead, Standby func(context.Context) error
	// Fit, if set, says whether it could do the job now. A leader that could not
	// gives way to a worker that could.
	Fit func() bool
}
