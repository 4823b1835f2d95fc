package worker

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/repair"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/internal/testbed/cluster"
	"github.com/invalidator/invalidator/internal/testbed/golden"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

func edited(t *testing.T, old, replacement string) *config.Config {
	require.Contains(t, settings, old)
	return testbed.Config(t, strings.Replace(settings, old, replacement, 1))
}

func TestAPositionNeverPassesAGapThatIsNotStored(t *testing.T) {
	cfg := testbed.Config(t, "on_gap: park\n"+settings) // so that a gap which is stored stays to be seen
	for seed := range uint64(8) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, cfg, seed, 3)
			w.db.Log[1].Changes, w.db.Log[1].Gaps = nil, []sources.Gap{{Kind: sources.GapTruncate, Table: sources.Table{DB: "t", Name: "g"}}}
			w.checkpoints.OnWrite = func() {
				gaps, _ := w.open()
				assert.True(t, w.passed() < 2 || slices.ContainsFunc(gaps, func(l *deadletter.Letter) bool { return l.Kind == sources.GapTruncate }))
			}
			w.finish()
		})
	}
}

func TestColumnTypesAreLearntThoughTheFirstAttemptsFail(t *testing.T) {
	cfg := testbed.Config(t, settings)
	synctest.Test(t, func(t *testing.T) {
		w, answers := newWorld(t, cfg, 1, 1), time.Now().Add(20*time.Second)
		w.db.Catalogue = func() ([]sources.TableInfo, error) {
			if time.Now().Before(answers) {
				return nil, testbed.ErrScripted
			}
			return []sources.TableInfo{testbed.Table{Name: "p", Columns: []string{"id"}}.Info()}, nil
		}
		defer w.start().stop()
		time.Sleep(5 * time.Minute)
		targets, err := (&repair.Planner{Config: cfg, Checkpoints: w.checkpoints}).Targets(t.Context(), "p", "cache", keymap.Scope{})
		require.NoError(t, err)
		require.Nil(t, targets[0].Loose)
	})
}

func TestGoingBackForARuleLosesNothingWhereverItStops(t *testing.T) {
	with, without := testbed.Config(t, settings), edited(t, `"p:{id}"`, `"other:{id}"`)
	for seed := range uint64(8) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, with, seed, 30)
			w.read()
			first := w.start()
			time.Sleep(time.Minute)
			first.kill()
			for range 8 {
				w.config = []*config.Config{with, without}[w.dice.N(2)]
				p := w.start()
				time.Sleep(w.dice.Span(time.Minute))
				p.kill()
			}
			w.config = with
			w.finish()
			require.Empty(t, w.cache.Keys(), "seed %d", seed)
		})
	}
}

func TestARuleCountsThoughItsWorkerIsKilledBeforeItsFirstCheckpoint(t *testing.T) {
	with, without := testbed.Config(t, settings), edited(t, `"p:{id}"`, `"other:{id}"`)
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, without, 1, 3)
		w.read()
		first := w.start()
		time.Sleep(30 * time.Second)
		first.stop()

		w.config = with
		p := w.start()
		for s, _ := p.Board.Own(); len(s.NotReady()) > 0; s, _ = p.Board.Own() {
			time.Sleep(time.Millisecond)
		}
		p.kill()
		w.config = without
		w.finish()
		require.NotEmpty(t, w.cache.Keys())
		w.config = with
		w.finish()
		require.Empty(t, w.cache.Keys())
	})
}

func TestAMovedCacheLeavesNoRuleBehind(t *testing.T) {
	before, moved := testbed.Config(t, settings), edited(t, "cache:1", "elsewhere:1")
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, before, 1, 1)
		w.finish()
		w.config = moved
		defer w.start().stop()
		time.Sleep(time.Minute)
		require.Empty(t, w.stored().Names(state.BackfillKey))
	})
}

func TestAStopLeavesTheRepeatsToTheNextWorker(t *testing.T) {
	cfg := testbed.Config(t, "delete_again_after: 1m\n"+settings)
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, cfg, 1, 1)
		p := w.start()
		time.Sleep(time.Until(w.db.Log[0].Committed) + 20*time.Second)
		asked := time.Now()
		p.stop()
		require.Less(t, time.Since(asked), 3*time.Second, "of which the scripted servers take up to two")
		w.cache.Store("p:0", "old")
		w.finish()
		require.False(t, slices.Contains(w.cache.Keys(), "p:0"))
	})
}

func TestANodeWhoseMissedDeletesHaveExpiredIsPurgedAlone(t *testing.T) {
	cfg := testbed.Config(t, settings)
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{world: newWorld(t, cfg, 1, 21)}
		s.broker = &cluster.Broker{}
		s.writeBulkDuringAnOutage()
		s.ledger = newLedger(s.world)
		s.read()
		p := s.start()
		time.Sleep(time.Until(s.db.Log[20].Committed) + 50*time.Second)
		s.cache.Heat(residents()...)
		s.broker.Expire()
		s.settle(p)
		p.stop()
		require.Empty(t, s.cache.Keys())
		for _, key := range residents() {
			require.Equal(t, s.cache.Home(key).Name == "a", len(s.cache.Deleted(key)) > 0, key)
		}
		time.Sleep(time.Minute)
	})
}

func TestWhatTheLastReleaseStoredOpensAndIsNoGapUnlessItsDeadLettersAreGone(t *testing.T) {
	cfg, mark := testbed.Config(t, "on_gap: park\n"+settings), []byte(`{"v":1}`)
	for _, lettersGone := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, cfg, 1, 2)
			w.read()
			w.cache.Heat("session:1")
			require.NoError(t, state.SaveCheckpoint(t.Context(), w.checkpoints, "db", state.Checkpoint{Position: testbed.Position(0)}))
			require.NoError(t, w.checkpoints.Write(t.Context(), map[string][]byte{"witness": mark, "started.db": mark}))
			require.NoError(t, os.WriteFile(filepath.Join(w.dir, "kafka.json"), golden.Read(t, "kafka.v1.json"), 0o600))
			if !lettersGone {
				require.NoError(t, w.deadLetters.Write(t.Context(), map[string][]byte{"witness": mark}))
			}
			w.finish()
			w.finish()
			gaps, others := w.open()
			require.Equal(t, lettersGone, len(gaps) > 0)
			require.Empty(t, others)
			require.Empty(t, w.cache.Keys())
			require.NotContains(t, w.stored(), "witness")
			require.NotContains(t, w.stored(), "started.db")
			require.Contains(t, w.stored(), state.DeploymentKey)
		})
	}
}

func TestAGapIsPurgedTwiceAndNoMoreThoughItIsStoredOnlyLater(t *testing.T) {
	cfg := testbed.Config(t, settings)
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, cfg, 1, 2)
		w.db.Log[1].Gaps = []sources.Gap{{Kind: sources.GapTruncate, Table: tableOf("g")}}
		p := w.start()
		time.Sleep(50 * time.Second)
		p.stop()
		w.cache.Heat("g")
		w.full.Store(true)
		p = w.start()
		defer p.stop()
		time.Sleep(2 * time.Minute)
		require.Len(t, w.cache.Deleted("g"), 2)
		require.Less(t, w.passed(), 2)
		w.full.Store(false)
		w.settle(p)
		require.Len(t, w.cache.Deleted("g"), 2)
	})
}
