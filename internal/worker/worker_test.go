package worker

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/queue/embedded"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

const (
	seeds        = 8
	transactions = 30
	delay        = 2 * time.Second
)

// A world is what outlives a worker: the database, the cache and the stores.
// Transaction n changes the rows 2n and 2n+1, whose lookups find rows of the same
// ids, or else truncates the table gN.
type world struct {
	t                        *testing.T
	dice                     *testbed.Dice
	config                   *config.Config
	db                       *testbed.Source
	cache                    *testbed.Sink
	checkpoints, deadLetters *testbed.Store
}

func configText(replicas bool) string {
	text := fmt.Sprintf(`version: 1
delete_again_after: %v
retry: {max_retries: 1}
caches: {cache: {type: redis, addresses: "cache:1"}}
sources: {db: {type: mysql, address: "db:1", user: u, database: t%s}}
rules:
  - {name: p, table: p, keys: ["p:{id}"]}
  - {name: l, table: p, lookup: {sql: "SELECT id AS other FROM t.q WHERE p = {id}"}, keys: ["q:{other}"]}
`, delay, map[bool]string{true: `, wait_for_replicas: "replica:1"`}[replicas])
	for n := range transactions {
		text += fmt.Sprintf("  - {name: g%d, table: g%[1]d, keys: [g]}\n", n)
	}
	return text
}

func newWorld(t *testing.T, cfg *config.Config, seed uint64) *world {
	dice := testbed.NewDice(seed)
	w := &world{
		t: t, dice: dice, config: cfg, db: &testbed.Source{}, cache: &testbed.Sink{Dice: dice},
		checkpoints: &testbed.Store{Dice: dice}, deadLetters: &testbed.Store{Dice: dice},
	}
	w.db.Find = func(ctx context.Context, _ sources.Query, sets [][]sources.Value) (found [][][]sources.Value, err error) {
		for _, args := range sets {
			found = append(found, [][]sources.Value{args})
		}
		return found, dice.Call(ctx)
	}
	var tx testbed.Transaction
	for n := range transactions {
		committed := cmp.Or(tx.Committed, time.Now()).Add(dice.Span(10 * time.Second))
		replicated := slices.MaxFunc([]time.Time{tx.Replicated, committed.Add(dice.Span(time.Minute))}, time.Time.Compare)
		tx = testbed.Transaction{Committed: committed, Replicated: replicated}
		if dice.OneIn(4) {
			tx.Gaps = []sources.Gap{{Kind: sources.GapTruncate, Table: sources.Table{DB: "t", Name: fmt.Sprint("g", n)}}}
		} else {
			tx.Changes = []sources.Change{inserted(2 * n), inserted(2*n + 1)}
		}
		w.db.Log = append(w.db.Log, tx)
	}
	return w
}

func inserted(id int) sources.Change {
	return sources.Change{Table: sources.Table{DB: "t", Name: "p"}, After: []sources.Value{{Kind: sources.Integer, Text: fmt.Sprint(id)}}}
}

func eachSeed(t *testing.T, test func(*world)) {
	for _, replicas := range []bool{false, true} {
		cfg := testbed.Config(t, configText(replicas))
		for seed := range uint64(seeds) {
			t.Run(fmt.Sprintf("replicas %v seed %d", replicas, seed), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { test(newWorld(t, cfg, seed)) })
			})
		}
	}
}

// A life is the queue.Backend of one process, and its way to the cache. Once it
// is killed, nothing that the process does has an effect.
type life struct {
	queue.Backend
	sinks.Sink
	world *world
	alive context.Context
}

func (l life) Checkpoints() state.Store { return mortalStore{l.world.checkpoints, l.alive} }
func (l life) DeadLetters() state.Store { return mortalStore{l.world.deadLetters, l.alive} }
func (l life) Close() error             { return l.Backend.Close() }

func (l life) Delete(ctx context.Context, batch []sinks.Delete) (sinks.Result, error) {
	return l.Sink.Delete(within(ctx, l.alive), batch)
}

type mortalStore struct {
	state.Store
	alive context.Context
}

func (s mortalStore) Write(ctx context.Context, values map[string][]byte) error {
	return s.Store.Write(within(ctx, s.alive), values)
}

// within returns a context that ends with either.
func within(ctx, alive context.Context) context.Context {
	both, cancel := context.WithCancel(alive)
	context.AfterFunc(ctx, cancel)
	return both
}

// A process is a running worker.
type process struct {
	*Worker
	stop, kill func()
}

func (w *world) start() process {
	alive, die := context.WithCancel(context.Background())
	l := life{embedded.New(w.t.TempDir(), slices.Collect(maps.Keys(w.config.Caches))), w.cache, w, alive}
	sys := system.New(w.config, slog.New(slog.DiscardHandler), l)
	for name, s := range w.config.Sources {
		sys.Sources = append(sys.Sources, &capture.Source{Name: name, Settings: s, DB: w.db, OnError: func(error) {}})
	}
	for name, c := range w.config.Caches {
		sys.Caches = append(sys.Caches, apply.NewCache(name, c, l, sys.Logger))
	}

	p := process{Worker: New(sys, All, "")}
	ctx, cancel := context.WithCancel(alive)
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(w.t, p.Run(ctx)) })
	p.stop = func() {
		cancel()
		running.Wait()
		die()
		assert.NoError(w.t, l.Close())
	}
	p.kill = func() {
		die()
		p.stop()
	}
	return p
}

// passed counts the transactions before the saved position.
func (w *world) passed() int {
	saved, err := state.LoadCheckpoint(context.Background(), w.checkpoints, slices.Collect(maps.Keys(w.config.Sources))[0])
	assert.NoError(w.t, err)
	return testbed.Count(saved.Position)
}

// finish runs a worker until its position is at the end of the log.
func (w *world) finish() {
	p := w.start()
	defer p.stop()
	for deadline := time.Now().Add(time.Hour); w.passed() < transactions; time.Sleep(time.Second) {
		require.True(w.t, time.Now().Before(deadline), "the position stays at %d", w.passed())
	}
}

func keysOf(tx testbed.Transaction) (keys []string) {
	for _, c := range tx.Changes {
		keys = append(keys, "p:"+c.After[0].Text, "q:"+c.After[0].Text)
	}
	return keys
}

// owed lists what is unfinished of the first n transactions.
func (w *world) owed(n int) (owed []string) {
	open, err := deadletter.NewStore(w.deadLetters).List(context.Background())
	assert.NoError(w.t, err)
	parked := map[string]bool{}
	for _, l := range open {
		deletes, _ := l.Contents()
		for _, d := range deletes {
			parked[d.Key] = true
		}
		parked[l.Rule] = true
	}
	for i, tx := range w.db.Log[:n] {
		if len(tx.Gaps) > 0 && !parked[fmt.Sprint("g", i)] {
			owed = append(owed, fmt.Sprint("the gap of transaction ", i))
		}
		for _, key := range keysOf(tx) {
			switch times := w.cache.Deleted(key); {
			case parked[key]:
			case len(times) == 0 || times[len(times)-1].Sub(times[0]) < delay:
				owed = append(owed, "a pass over "+key)
			case w.config.Sources[w.config.Rules[0].Source].WaitsForReplicas() && times[len(times)-1].Before(tx.Replicated):
				owed = append(owed, "the delete of "+key+" after its replicas")
			}
		}
	}
	return owed
}

func TestAPositionNeverPassesUnfinishedWork(t *testing.T) {
	eachSeed(t, func(w *world) {
		w.checkpoints.OnWrite = func() { assert.Empty(w.t, w.owed(w.passed()), "at position %d", w.passed()) }
		w.finish()
	})
}

func TestAStopOrAKillAtAnyPointLosesNothing(t *testing.T) {
	eachSeed(t, func(w *world) {
		for range 8 {
			p := w.start()
			time.Sleep(w.dice.Span(40 * time.Second))
			if w.dice.OneIn(2) {
				p.stop()
			} else {
				p.kill()
			}
		}
		w.finish()
		require.Empty(w.t, w.owed(transactions))
	})
}

func TestColumnTypesAreLearntThoughTheFirstAttemptsFail(t *testing.T) {
	cfg := testbed.Config(t, configText(false))
	synctest.Test(t, func(t *testing.T) {
		w, answers := newWorld(t, cfg, 1), time.Now().Add(20*time.Second)
		w.db.Catalogue = func() ([]sources.TableInfo, error) {
			if time.Now().Before(answers) {
				return nil, testbed.ErrScripted
			}
			return []sources.TableInfo{{Table: sources.Table{DB: "t", Name: "p"}, Columns: []sources.Column{{Name: "id", Kind: sources.Integer}}}}, nil
		}
		defer w.start().stop()
		time.Sleep(5 * time.Minute)
		_, err := (&scan.Planner{Config: cfg, Checkpoints: w.checkpoints}).Targets(t.Context(), "p", "cache")
		require.NoError(t, err)
	})
}

func TestGoingBackForARuleLosesNothingWhereverItStops(t *testing.T) {
	for _, replicas := range []bool{false, true} {
		with := testbed.Config(t, configText(replicas))
		without := testbed.Config(t, strings.Replace(configText(replicas), `"p:{id}"`, `"other:{id}"`, 1))
		for seed := range uint64(seeds) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, with, seed)
				behind := func() []string {
					stored, _ := w.checkpoints.Load(t.Context())
					return state.Snapshot(stored).RulesBehind("db", with.Rules)
				}
				first := w.start()
				for w.passed() == 0 {
					time.Sleep(100 * time.Millisecond)
				}
				first.kill()
				for range 8 {
					w.config = []*config.Config{with, without}[w.dice.N(2)]
					p := w.start()
					time.Sleep(w.dice.Span(time.Minute))
					p.kill()
				}
				w.config = with
				defer w.start().stop()
				for deadline := time.Now().Add(time.Hour); len(behind()) > 0 || w.passed() < transactions; time.Sleep(time.Second) {
					require.True(t, time.Now().Before(deadline), "seed %d: behind are %v, at %d", seed, behind(), w.passed())
				}
				require.Empty(t, w.owed(transactions), "seed %d", seed)
			})
		}
	}
}

func TestARuleCountsThoughItsWorkerIsKilledBeforeItsFirstCheckpoint(t *testing.T) {
	with := testbed.Config(t, configText(false))
	without := testbed.Config(t, strings.Replace(configText(false), `"p:{id}"`, `"other:{id}"`, 1))
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, without, 1)
		w.checkpoints.Dice = nil
		for i := range w.db.Log {
			w.db.Log[i].Committed = time.Now().Add(time.Minute + 100*time.Millisecond)
		}
		first := w.start()
		time.Sleep(time.Minute)
		first.stop()

		w.config = with
		ready := w.start()
		time.Sleep(200 * time.Millisecond)
		require.Empty(t, ready.NotReady())
		ready.kill()
		w.config = without
		w.finish()
		w.config = with
		defer w.start().stop()
		time.Sleep(10 * time.Minute)
		require.Empty(t, w.owed(transactions))
	})
}

func TestAMovedCacheLeavesNoRuleBehind(t *testing.T) {
	before, moved := testbed.Config(t, configText(false)), testbed.Config(t, strings.Replace(configText(false), "cache:1", "elsewhere:1", 1))
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, before, 1)
		w.finish()
		w.config = moved
		defer w.start().stop()
		time.Sleep(time.Minute)
		stored, _ := w.checkpoints.Load(t.Context())
		require.Empty(t, state.Snapshot(stored).Names(state.BackfillKey))
	})
}
