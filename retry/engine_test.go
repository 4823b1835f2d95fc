package retry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/packed"
)

// A rig is an engine on a cache with nodes a and b, and a record of all that happens.
type rig struct {
	*Engine
	t     *testing.T
	start time.Time
	// fail says how a key fares on a node at a time.
	fail func(key, node string, at time.Duration) error

	mu     sync.Mutex
	events []string
}

var errAway, errFlaky, errUnfit = errors.New("away"), errors.New("flaky"), errors.New("unfit")

func (r *rig) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, fmt.Sprint(time.Since(r.start).Truncate(time.Second), " ", fmt.Sprintf(format, args...)))
}

func (r *rig) Delete(_ context.Context, batch []sinks.Delete) (result sinks.Result, err error) {
	for i, d := range batch {
		for _, node := range []string{"a", "b"} {
			switch err := r.fail(d.Key, node, time.Since(r.start)); {
			case errors.Is(err, errAway):
				return result, err
			case d.Node != "" && d.Node != node:
			case err != nil:
				r.note("%s fails on %s", d.Key, node)
				result.Failures = append(result.Failures, sinks.Failure{Index: i, Node: node, Err: err, Permanent: errors.Is(err, errUnfit)})
			default:
				r.note("%s on %s", d.Key, node)
			}
		}
	}
	return result, nil
}

// scenario submits the key k, and returns what has happened an hour later.
func scenario(t *testing.T, opts Options, fail func(key, node string, at time.Duration) error, more func(*rig)) (events []string) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, start: time.Now(), fail: fail}
		opts.Backoff, opts.MaxBackoff = 100*time.Millisecond, time.Second
		opts.Bury = func(dead []Dead, stored func()) {
			r.note("%s is buried for %s", dead[0].Key, dead[0].Node)
			time.AfterFunc(time.Minute, stored)
		}
		r.Engine = New(r, opts)
		go func() { _ = r.Run(t.Context()) }()
		r.submit("k")
		if more != nil {
			more(r)
		}
		time.Sleep(time.Hour)
		synctest.Wait()
		events = r.events
	})
	return events
}

func (r *rig) submit(key string) {
	require.NoError(r.t, r.Submit(r.t.Context(), Job{Deletes: []packed.Deletes{packed.Pack([]sinks.Delete{{Key: key}})}, Done: func() { r.note("%s is done", key) }}))
}

func TestAnOutageSpendsNoRetry(t *testing.T) {
	events := scenario(t, Options{}, func(_, _ string, at time.Duration) error {
		if at < 10*time.Minute {
			return errAway
		}
		return nil
	}, nil)
	require.Equal(t, []string{"10m0s k on a", "10m0s k on b", "10m0s k is done"}, events)
}

func TestOneNodeIsRetriedAloneAndDoneWaitsForItsDeadLetter(t *testing.T) {
	events := scenario(t, Options{MaxRetries: 2}, func(_, node string, _ time.Duration) error {
		return map[string]error{"b": errFlaky}[node]
	}, nil)
	require.Equal(t, []string{"0s k on a", "0s k fails on b", "0s k fails on b", "0s k fails on b", "0s k is buried for b", "1m0s k is done"}, events)
}

func TestAPermanentFailureIsNotRetried(t *testing.T) {
	events := scenario(t, Options{MaxRetries: 3}, func(string, string, time.Duration) error { return errUnfit }, nil)
	require.Equal(t, []string{"0s k fails on a", "0s k fails on b", "0s k is buried for a", "1m0s k is done"}, events)
}

func TestAFullEngineMakesTheNextJobWait(t *testing.T) {
	events := scenario(t, Options{MaxBytes: 1}, func(key, _ string, _ time.Duration) error {
		return map[string]error{"k": errUnfit}[key]
	}, func(r *rig) { r.submit("next") })
	require.Contains(t, events, "1m0s next on a")
	require.NotContains(t, events, "0s next on a")
}

// A pacedCache takes some time for each delete, and notes the sizes of its batches.
type pacedCache struct {
	perDelete time.Duration
	batches   []int
}

func (c *pacedCache) Delete(_ context.Context, batch []sinks.Delete) (sinks.Result, error) {
	c.batches = append(c.batches, len(batch))
	time.Sleep(c.perDelete * time.Duration(len(batch)))
	return sinks.Result{}, nil
}

func TestOnlyACacheThatHasProvedQuickGetsLargeBatches(t *testing.T) {
	for perDelete, want := range map[time.Duration][]int{
		100 * time.Nanosecond: {4096, 20480, 20480, 4096},
		2 * time.Microsecond:  {4096, 10240, 10240, 10240, 10240, 4096},
		time.Millisecond:      slices.Repeat([]int{4096}, 12),
	} {
		synctest.Test(t, func(t *testing.T) {
			cache := &pacedCache{perDelete: perDelete}
			e := New(cache, Options{})
			for range 48 {
				require.NoError(t, e.Submit(t.Context(), Job{Deletes: []packed.Deletes{packed.Pack(make([]sinks.Delete, 1024))}, Done: func() {}}))
			}
			go func() { _ = e.Run(t.Context()) }()
			time.Sleep(time.Hour)
			synctest.Wait()
			require.Equal(t, want, cache.batches)
		})
	}
}
