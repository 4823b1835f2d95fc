package replicawait

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A watched is a stream with some replicas, each of which has applied the changes up to a number.
type watched struct {
	*Waiter
	mu       sync.Mutex
	applied  map[string]int
	written  int
	repeated []string
	gaps     []keymap.Gap
}

func startWatching(t *testing.T, from int, applied map[string]int) *watched {
	s := &watched{applied: applied, written: from}
	s.Waiter = New(Options{
		Reached: (&testbed.Source{}).Reached,
		Publish: func(_ context.Context, b queue.Batch) error {
			for _, d := range b.Deletes["c"] {
				s.repeated = append(s.repeated, d.Key)
			}
			b.Done()
			return nil
		},
		Raise: func(gaps []keymap.Gap, _ string, stored func()) {
			s.gaps = append(s.gaps, gaps...)
			stored()
		},
	})
	opts := WatchOptions{Replicas: s, LastRepeat: 10 * time.Second, From: testbed.Position(from), ReadAt: time.Now(), Rules: []string{"r"}}
	go func() { _ = s.Watch(t.Context(), opts) }()
	return s
}

func (s *watched) ListReplicas(context.Context) (all []sources.Replica, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, n := range s.applied {
		all = append(all, sources.Replica{Name: name, Has: func(p sources.Position) bool { return s.opts.Reached(testbed.Position(n), p) }})
	}
	return all, nil
}

func (s *watched) write(key string) {
	s.written++
	b := sources.Batch{Position: testbed.Position(s.written)}
	s.BeginBatch(b)
	s.Add(map[string][]sinks.Delete{"c": {{Key: key, Rule: "r"}}}, nil)
	s.EndBatch(b, b.Position)
}

// catchUpAfter lets some time pass, and then has a replica apply all that was written.
func (s *watched) catchUpAfter(d time.Duration, name string) {
	time.Sleep(d)
	s.mu.Lock()
	s.applied[name] = s.written
	s.mu.Unlock()
	time.Sleep(2 * pollInterval)
	synctest.Wait()
}

func TestOnlyWhatAReplicaAppliesLateIsRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startWatching(t, 1, map[string]int{"a": 1, "stuck": 1})
		s.write("in time")
		s.catchUpAfter(5*time.Second, "a")
		s.write("late")
		s.catchUpAfter(11*time.Second, "a")
		s.write("very late")
		s.catchUpAfter(5*time.Hour, "a")
		require.Equal(t, []string{"late", "very late"}, s.repeated)
		require.Empty(t, s.gaps)
	})
}

func TestAReplicaThatIsDelayedOrGoneCostsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startWatching(t, 1, map[string]int{"delayed": 0, "gone": 1})
		s.write("k")
		s.catchUpAfter(time.Second, "gone")
		s.mu.Lock()
		delete(s.applied, "gone")
		s.mu.Unlock()
		for range 3 {
			s.write("k")
			s.catchUpAfter(time.Hour, "delayed")
		}
		require.Empty(t, s.repeated)
		require.Empty(t, s.gaps)
	})
}

func TestDeletesThatAreNoLongerAtHandBecomeAGapOnceTheReplicaHasCaughtUp(t *testing.T) {
	for name, c := range map[string]struct{ applied, megabytes int }{"after a restart": {0, 0}, "past the budget": {1, 40}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := startWatching(t, 1, map[string]int{"a": c.applied})
				for range c.megabytes {
					s.write(strings.Repeat("k", 1<<20))
					time.Sleep(time.Second)
				}
				synctest.Wait()
				require.Empty(t, s.gaps)
				s.catchUpAfter(time.Minute, "a")
				require.Len(t, s.gaps, 1)
				require.Equal(t, "r", s.gaps[0].Rule)
			})
		})
	}
}
