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
	"github.com/invalidator/invalidator/sinks"
)

// A queueContract holds the checks that every queue.Backend must pass. Its caches are a and b.
type queueContract struct{ config *config.Config }

func TestEveryQueueKeepsTheContract(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		if kafka, ok := queue["kafka"].(lab.Map); ok {
			queue["kafka"] = kafka.With(lab.Map{"partitions": 1})
		}
		nowhere := lab.Map{"type": "redis", "addresses": "127.0.0.1:1"}
		c := queueContract{loadConfig(t, queue.With(lab.Map{
			"sources": lab.Map{"db": lab.Map{"type": "mongodb", "uri": "mongodb://127.0.0.1:1"}}, "caches": lab.Map{"a": nowhere, "b": nowhere},
			"rules": parse(`[{name: r, collection: t.u, cache: [a, b], keys: [k]}]`), "shutdown_timeout": "100ms",
		}))}
		t.Run("a value of any size outlives its process", c.stores)
		t.Run("each cache gets its own deletes, whole", c.delivers)
		t.Run("records and progress outlive their process", c.keeps)
		t.Run("a sole candidate leads", c.elects)
	})
}

// open starts a process, which ends with the test or at stop.
func (c queueContract) open(t *testing.T) (_ queue.Backend, consume func(cache string) queue.Share, stop func()) {
	sys, err := system.Open(c.config, io.Discard, false)
	require.NoError(t, err)
	require.NoError(t, sys.Backend.Open(t.Context(), queue.Start{Lost: func(_ context.Context, reason string) error { return errors.New(reason) }}))
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = sys.Queue.Run(ctx) })
	stop = sync.OnceFunc(func() { cancel(); running.Wait(); assert.NoError(t, sys.Close()) })
	t.Cleanup(stop)
	return sys.Backend, func(cache string) queue.Share {
		shares := make(chan queue.Share, 1)
		running.Go(func() {
			_ = sys.Queue.Consume(ctx, cache, func(ctx context.Context, s queue.Share) { shares <- s; <-ctx.Done() })
		})
		return <-shares
	}, stop
}

func publish(t *testing.T, to queue.Queue, b queue.Batch) {
	var done atomic.Int32
	b.Done = func() { done.Add(1) }
	require.NoError(t, to.Publish(t.Context(), b))
	lab.Await(t, "the batch to be done", func() error { return unless(done.Load() == 1, "it is done %d times", done.Load()) })
}

// next returns the records of a share's one partition that follow its saved progress.
func next(t *testing.T, s queue.Share) (queue.Progress, queue.Page) {
	require.Equal(t, []int{0}, s.Partitions())
	saved, lost, err := s.Resume(t.Context(), 0)
	require.NoError(t, err)
	require.Empty(t, lost)
	page, err := s.Read(t.Context(), 0, saved.Done)
	require.NoError(t, err)
	require.Empty(t, page.Lost)
	return saved, page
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
	b := queue.Batch{Committed: time.Now().Truncate(time.Millisecond), Deletes: map[string][]sinks.Delete{
		"a": {{Rule: "r", Key: "k\xff\x00"}, {Rule: "r", Op: sinks.OpField, Key: "h", Field: "f"}, {Rule: "r", Op: sinks.OpBump, Key: "g"}},
		"b": {{Rule: "r", Op: sinks.OpPattern, Key: "p:*"}},
	}}
	publish(t, backend.Queue(), b)
	for cache, deletes := range b.Deletes {
		share := consume(cache)
		_, page := next(t, share)
		require.Len(t, page.Records, 1)
		require.ElementsMatch(t, deletes, page.Records[0].Deletes.Unpack(nil))
		require.True(t, b.Committed.Equal(page.Records[0].Committed))
		backlog, err := backend.Queue().Backlog(t.Context(), cache)
		require.NoError(t, err)
		require.Positive(t, backlog.Records)

		require.NoError(t, share.Save(t.Context(), map[int]queue.Progress{0: {Done: page.Next, First: page.Next}}))
		require.NoError(t, queue.Settle(t.Context(), backend.Queue(), cache))
		backlog, err = backend.Queue().Backlog(t.Context(), cache)
		require.NoError(t, err)
		require.Zero(t, backlog.Records)
	}
}

func (c queueContract) keeps(t *testing.T) {
	backend, consume, stop := c.open(t)
	since, deletes := time.Now(), deletesOf("r", "unfinished")
	publish(t, backend.Queue(), queue.Batch{Deletes: map[string][]sinks.Delete{"a": deletes}})
	share := consume("a")
	progress, page := next(t, share)
	progress.First, progress.Marker, progress.Nodes = page.Next, "m", []string{"n"}
	require.NoError(t, share.Save(t.Context(), map[int]queue.Progress{0: progress}))
	stop()

	_, consume, _ = c.open(t)
	share = consume("a")
	saved, page := next(t, share)
	require.Equal(t, progress, saved)
	require.Equal(t, deletes, page.Records[0].Deletes.Unpack(nil))
	for at, want := range map[time.Time]int64{{}: 0, since: saved.Done, time.Now().Add(time.Second): page.Next} {
		offset, whole, err := share.Seek(t.Context(), 0, at)
		require.NoError(t, err)
		require.Equal(t, []any{want, true}, []any{offset, whole})
	}
}

func (c queueContract) elects(t *testing.T) {
	backend, _, _ := c.open(t)
	require.NoError(t, backend.Election().Exclude(t.Context(), "job"))
	require.ErrorIs(t, backend.Election().Stand(t.Context(), "job", queue.Candidate{Lead: func(context.Context) error { return errEnough }}), errEnough)
}
