package worker

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/internal/testbed/cluster"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

// A radio is the listeners to the messages of a world.
type radio struct{ listeners sync.Map }

// talkative is a life that carries messages, and loses some.
type talkative struct{ life }

func (l talkative) Send(ctx context.Context, message []byte) error {
	if err := l.dice.Call(testbed.Within(ctx, l.alive), "send"); err != nil {
		return err
	}
	for inbox := range l.world.radio.listeners.Range {
		select {
		case inbox.(chan []byte) <- message:
		default:
		}
	}
	return nil
}

func (l talkative) Listen(ctx context.Context, ready func(), heard func([]byte)) error {
	inbox := make(chan []byte, 100)
	l.world.radio.listeners.Store(inbox, nil)
	defer l.world.radio.listeners.Delete(inbox)
	ready()
	for {
		select {
		case message := <-inbox:
			heard(message)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// undeleted returns the keys of the transactions before some time that have had no delete since their commit.
func (s *simulation) undeleted(before time.Time) (keys []string) {
	cached := s.cache.Keys()
	for n, tx := range s.db.Log {
		if tx.Committed.After(before) {
			break
		}
		for _, key := range append(keysOf(tx), truncatedKey(n), patternKey(n)) {
			named := strings.HasPrefix(key, "p:") || strings.HasPrefix(key, "q:")
			scanned := (key == truncatedKey(n) || key == patternKey(n)) && slices.Contains(cached, key)
			if (named || scanned) && !slices.ContainsFunc(s.cache.Deleted(key), func(at time.Time) bool { return !at.Before(tx.Committed) }) {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

func truncatedKey(n int) string { return fmt.Sprint("order:a:", 5000+n) }
func patternKey(n int) string   { return fmt.Sprint("pages:", 2*n, ":early") }

func TestAWaitNeverReturnsEarlyWhateverFails(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			cfg := testbed.Config(t, strings.Replace(settings, `["user:{name}"]`, `["user:{id}"]`, 1)) // whose gaps would stay open
			synctest.Test(t, func(t *testing.T) {
				s := &simulation{world: newWorld(t, cfg, seed, 6*faultsPerSeed), workers: make([]process, 1), began: time.Now()}
				if seed%2 == 0 {
					s.broker, s.workers = &cluster.Broker{}, make([]process, 3)
				}
				for n := range s.db.Log {
					tx := &s.db.Log[n]
					early := []string{patternKey(n)}
					if n%5 == 4 {
						tx.Gaps = []sources.Gap{{Kind: sources.GapTruncate, Table: tableOf("o_a"), Reason: "scripted"}}
						early = append(early, truncatedKey(n))
					}
					for _, key := range early {
						time.AfterFunc(time.Until(tx.Committed)-time.Millisecond, func() { s.cache.Store(key, "old") })
					}
				}
				var answered atomic.Int64
				last := s.db.Log[len(s.db.Log)-1].Committed
				s.beside = func(ctx context.Context, w *Worker) {
					for wait.For(ctx, 3*time.Second) == nil && time.Since(last) < time.Minute {
						called := time.Now()
						if w.Await(ctx) == nil && called.After(s.db.Log[0].Committed) {
							answered.Add(1)
							assert.Empty(t, s.undeleted(called), "called at %v, and answered at %v", called.Sub(s.began), time.Since(s.began))
						}
					}
				}
				s.run(false, false)
				require.Greater(t, answered.Load(), int64(5))
			})
		})
	}
}
