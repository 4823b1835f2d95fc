package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/internal/queue/wire"
	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
)

func TestResumeNoticesLostRecords(t *testing.T) {
	for name, c := range map[string]struct {
		partition       int
		committed, next int64
		held            broker.Span
		lost            bool
	}{
		"at the first":            {0, 5, 5, broker.Span{First: 5, End: 9}, false},
		"at the end":              {0, 9, 9, broker.Span{First: 5, End: 9}, false},
		"expired":                 {0, 4, 5, broker.Span{First: 5, End: 9}, true},
		"truncated":               {0, 10, 5, broker.Span{First: 5, End: 9}, true},
		"recreated":               {0, -1, 0, broker.Span{First: 0, End: 9}, true},
		"added partition":         {7, -1, 0, broker.Span{First: 0, End: 9}, false},
		"added, and then expired": {7, -1, 5, broker.Span{First: 5, End: 9}, true},
	} {
		next, lost := resume(c.partition, c.committed, c.held)
		require.Equal(t, []any{c.next, c.lost}, []any{next, lost != ""}, name)
	}
}

// A script is a feed of two partitions, and the consumer of their records. The
// consumer finishes each in its own time.
type script struct {
	t    *testing.T
	dice *testbed.Dice
	log  [2][]broker.Record

	mu        sync.Mutex
	committed [2]int64
	// finished holds the value of each record that is done or stored, and the
	// word "lost" once a gap is.
	finished map[string]bool
	// alive ends when the replica is killed.
	alive context.Context
}

const scriptedRecords = 40

// newScript has some unreadable records and, in partition 1, some that expired.
func newScript(t *testing.T, seed uint64) *script {
	s := &script{t: t, dice: testbed.NewDice(seed), finished: map[string]bool{}}
	for partition := range s.log {
		for offset := range int64(scriptedRecords) {
			value := fmt.Appendf(nil, "%d/%d", partition, offset)
			r := broker.Record{Offset: offset, Headers: forCache("cache"), Key: value, Value: value}
			if !s.dice.OneIn(5) {
				r.Value = wire.Records([]sinks.Delete{{Key: string(value)}}, time.Time{})[0]
			}
			s.log[partition] = append(s.log[partition], r)
		}
	}
	s.log[1] = s.log[1][3:]
	return s
}

func (s *script) countPartitions(context.Context) (int, error) { return len(s.log), nil }

func (s *script) locate(ctx context.Context, partition int) (int64, broker.Span, error) {
	err := s.dice.Call(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.committed[partition], broker.Span{First: s.log[partition][0].Offset, End: scriptedRecords}, err
}

func (s *script) next(ctx context.Context, partition int, from int64) ([]broker.Record, error) {
	rest := s.log[partition][from-s.log[partition][0].Offset:]
	if len(rest) == 0 {
		return nil, wait.For(ctx, time.Second)
	}
	return rest[:min(len(rest), 1+s.dice.N(20))], s.dice.Call(ctx)
}

func (s *script) save(ctx context.Context, offsets map[int]int64) error {
	if err := s.dice.Call(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.alive.Err(); err != nil {
		return err
	}
	for partition, offset := range offsets {
		s.committed[partition] = offset
		assert.True(s.t, partition == 0 || s.finished["lost"], "offset %d passed a gap that is not stored", offset)
		for _, r := range s.log[partition] {
			assert.True(s.t, r.Offset >= offset || s.finished[string(r.Key)], "offset %d passed record %s", offset, r.Key)
		}
	}
	return nil
}

func (s *script) retry(ctx context.Context, try func() error) error {
	return wait.Retry(ctx, func(error) {}, try)
}

func (s *script) Assigned() {}

func (s *script) Submit(_ context.Context, job retry.Job) error {
	s.finishLater(job.Deletes[0].Key, job.Done)
	return nil
}

func (s *script) Lost(_ string, stored func()) { s.finishLater("lost", stored) }
func (s *script) Unreadable(record []byte, _ error, stored func()) {
	s.finishLater(string(record), stored)
}

func (s *script) finishLater(what string, done func()) {
	alive := s.alive
	time.AfterFunc(s.dice.Span(20*time.Second), func() {
		if alive.Err() == nil {
			s.mu.Lock()
			s.finished[what] = true
			s.mu.Unlock()
			done()
		}
	})
}

// live runs a share for a while, and then stops it, kills it or ends its generation.
func (s *script) live(span time.Duration) {
	alive, kill := context.WithCancel(s.t.Context())
	defer kill()
	ctx, stop := context.WithCancel(alive)
	defer stop()
	membership, rebalance := context.WithCancel(alive)
	defer rebalance()
	s.alive = alive
	time.AfterFunc(span, []func(){stop, kill, rebalance}[s.dice.N(3)])
	share := &share{
		feed: s, cache: "cache", consumer: s, grace: 5 * time.Second, logger: slog.New(slog.DiscardHandler),
		known: new(len(s.log)), readers: map[int]*reader{0: {}, 1: {}},
	}
	share.run(ctx, membership)
}

func TestAnOffsetNeverPassesUnfinishedWorkWhereverAReplicaStops(t *testing.T) {
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			s := newScript(t, seed)
			for range 6 {
				s.live(s.dice.Span(30 * time.Second))
			}
			s.live(10 * time.Minute)
			require.Equal(t, [2]int64{scriptedRecords, scriptedRecords}, s.committed, "seed %d", seed)
		})
	}
}
