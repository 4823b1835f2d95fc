//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
)

// A queueContract holds the checks that every queue.Backend must pass. Its caches are a and b.
type queueContract struct{ config *config.Config }

func TestEveryQueueKeepsTheContract(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		nowhere := lab.Map{"type": "redis", "addresses": "127.0.0.1:1"}
		c := queueContract{loadConfig(t, queue.With(lab.Map{
			"sources": lab.Map{"db": lab.Map{"type": "mongodb", "uri": "mongodb://127.0.0.1:1"}}, "caches": lab.Map{"a": nowhere, "b": nowhere},
			"rules": parse(`[{name: r, collection: t.u, cache: [a, b], keys: [k]}]`), "shutdown_timeout": "100ms",
		}))}
		t.Run("a value of any size outlives its process", c.stores)
		t.Run("each cache gets its own deletes, whole", c.delivers)
		t.Run("what is done for the source and not for the cache comes again", c.keeps)
		t.Run("a sole candidate leads", c.elects)
	})
}

// open starts a process, which ends with the test or at stop.
func (c queueContract) open(t *testing.T) (_ queue.Backend, consume func(cache string) *consumer, stop func()) {
	sys, err := system.Open(c.config, io.Discard, false)
	require.NoError(t, err)
	require.NoError(t, sys.Backend.Open(t.Context(), queue.Start{Lost: func(_ context.Context, reason string) error { return errors.New(reason) }}))
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = sys.Queue.Run(ctx) })
	stop = sync.OnceFunc(func() { cancel(); running.Wait(); assert.NoError(t, sys.Close()) })
	t.Cleanup(stop)
	return sys.Backend, func(cache string) *consumer {
		to := &consumer{t: t, jobs: make(chan retry.Job, 100)}
		running.Go(func() { _ = sys.Queue.Consume(ctx, cache, to) })
		return to
	}, stop
}

type consumer struct {
	t    *testing.T
	jobs chan retry.Job
}

func (*consumer) Assigned()                                  {}
func (c *consumer) Lost(reason string, _ func())             { c.t.Error("lost:", reason) }
func (c *consumer) Unreadable(_ []byte, why error, _ func()) { c.t.Error(why) }

func (c *consumer) Submit(_ context.Context, job retry.Job) error {
	job.Deletes = slices.Clone(job.Deletes)
	c.jobs <- job
	return nil
}

func (c *consumer) next() retry.Job {
	lab.Await(c.t, "a job", func() error { return unless(len(c.jobs) > 0, "there is none") })
	return <-c.jobs
}

func (c queueContract) stores(t *testing.T) {
	large := func(seed byte) []byte {
		value := make([]byte, 3<<20)
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(value)
		return value
	}
	first, _, stop := c.open(t)
	before, err := first.Checkpoints().Load(t.Context())
	require.NoError(t, err)
	for _, values := range []map[string][]byte{
		{"small": []byte("1"), "large": large(1), "shrunk": large(2), "removed": large(3)},
		{"large": large(4), "shrunk": []byte("2"), "removed": nil, "never": nil},
	} {
		require.NoError(t, first.Checkpoints().Write(t.Context(), values))
		value, err := first.Checkpoints().Get(t.Context(), "large")
		require.NoError(t, err)
		require.True(t, bytes.Equal(values["large"], value))
	}
	stop()

	second, _, _ := c.open(t)
	all, err := second.Checkpoints().Load(t.Context())
	require.NoError(t, err)
	maps.Copy(before, map[string][]byte{"small": []byte("1"), "large": large(4), "shrunk": []byte("2")})
	require.Equal(t, slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(all)))
	require.True(t, maps.EqualFunc(before, all, bytes.Equal))
	value, err := second.DeadLetters().Get(t.Context(), "small")
	require.NoError(t, err)
	require.Nil(t, value)
}

func (c queueContract) delivers(t *testing.T) {
	backend, consume, _ := c.open(t)
	consumers := map[string]*consumer{"a": consume("a"), "b": consume("b")}
	var done atomic.Int32
	b := queue.Batch{Committed: time.Now().Truncate(time.Millisecond), Done: func() { done.Add(1) }, Deletes: map[string][]sinks.Delete{
		"a": {{Rule: "r", Key: "k\xff\x00"}, {Rule: "r", Op: sinks.OpField, Key: "h", Field: "f"}, {Rule: "r", Op: sinks.OpBump, Key: "g"}},
		"b": {{Rule: "r", Op: sinks.OpPattern, Key: "p:*"}},
	}}
	require.NoError(t, backend.Queue().Publish(t.Context(), b))
	for cache, to := range consumers {
		job := to.next()
		require.ElementsMatch(t, b.Deletes[cache], job.Deletes)
		require.True(t, b.Committed.Equal(job.Committed))
		backlog, err := backend.Queue().Backlog(t.Context(), cache)
		require.NoError(t, err)
		require.Positive(t, backlog.Records)
		job.Done()
	}
	for cache := range consumers {
		require.NoError(t, backend.Queue().Settle(t.Context(), cache))
		backlog, err := backend.Queue().Backlog(t.Context(), cache)
		require.NoError(t, err)
		require.Zero(t, backlog.Records)
	}
	lab.Await(t, "the batch to be done", func() error { return unless(done.Load() == 1, "it is done %d times", done.Load()) })
}

func (c queueContract) keeps(t *testing.T) {
	backend, consume, stop := c.open(t)
	to := consume("a")
	var done atomic.Bool
	b := queue.Batch{Deletes: map[string][]sinks.Delete{"a": deletesOf("r", "unfinished")}, Done: func() { done.Store(true) }}
	require.NoError(t, backend.Queue().Publish(t.Context(), b))
	to.next()
	stop()

	backend, consume, _ = c.open(t)
	to = consume("a")
	if !done.Load() { // so the source would give it again
		require.NoError(t, backend.Queue().Publish(t.Context(), b))
	}
	require.Equal(t, b.Deletes["a"], to.next().Deletes)
}

func (c queueContract) elects(t *testing.T) {
	backend, _, _ := c.open(t)
	require.NoError(t, backend.Election().Exclude(t.Context(), "job"))
	require.ErrorIs(t, backend.Election().Stand(t.Context(), "job", queue.Candidate{Lead: func(context.Context) error { return errEnough }}), errEnough)
}
