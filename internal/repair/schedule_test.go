package repair

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

const manyRules = `version: 1
caches: {cache: {type: redis, addresses: "cache:1", exclude_keys: "small:0"}}
sources: {db: {type: mysql, address: "db:1", user: u, database: t}}
rules:
  - {name: large, table: users, keys: ["large:{id}"]}
  - {name: small, table: users, keys: ["small:{id}"]}
  - {name: twin, table: users, keys: ["small:{id}"]}
  - {name: names, table: users, keys: ["name:{name}"]}
  - {name: both, table: users, keys: ["large:{id}", "name:{name}"]}
  - {name: cards, table: users, keys: ["card:{name}"]}`

// A bench is a schedule with default settings, on three nodes that are quick and never fail by themselves.
type bench struct {
	*schedule
	*testbed.Fleet
	began time.Time
	// spoilt says that no scan of node a is whole. Sweeps counts the readings of the table.
	spoilt atomic.Bool
	sweeps atomic.Int64
}

type spoiling struct {
	*testbed.Client
	spoilt *atomic.Bool
}

func (s spoiling) Scan(ctx context.Context, of sinks.Listing, page func([]sinks.Entry) error) error {
	err := s.Client.Scan(ctx, of, page)
	if err == nil && s.spoilt.Load() && of.Covers("a") {
		return sinks.NodeErrors{"a": sinks.ErrChanged}
	}
	return err
}

func onBench(t *testing.T, test func(t *testing.T, b *bench)) {
	cfg, logger := testbed.Config(t, manyRules), slog.New(slog.DiscardHandler)
	synctest.Test(t, func(t *testing.T) {
		b := &bench{Fleet: testbed.NewFleet(3), began: time.Now()}
		db := testbed.Database(testbed.Table{Name: "users", Columns: []string{"id", "name"}, Rows: 1, Row: func(int) []string { return []string{"ann"} }})
		find := db.Find
		db.Find = func(ctx context.Context, q sources.Query, sets [][]sources.Value) ([][][]sources.Value, error) {
			b.sweeps.Add(1)
			return find(ctx, q, sets)
		}
		r := &Repairer{Config: cfg, Logger: logger, Checkpoints: &testbed.Store{}, Databases: map[string]sources.Source{"db": db}}
		ctx, stop := context.WithCancel(t.Context())
		var stages errgroup.Group
		speller := r.newSpeller()
		stages.Go(func() error { return speller.run(ctx) })
		cache := apply.NewCache("cache", cfg.Caches["cache"], spoiling{&testbed.Client{Fleet: b.Fleet}, &b.spoilt}, logger)
		b.schedule = r.newSchedule(ctx, &stages, cache, speller, nil)
		b.removed, b.relistAfter = func(*scope, int) {}, interval
		defer func() { stop(); _ = stages.Wait(); b.close() }()
		test(t, b)
	})
}

func (b *bench) raise(rule string, unhurried bool) *gap {
	g := wholeRule(rule, "")
	g.lastRepeat, g.unhurried = g.noticed.Add(10*time.Second), unhurried
	b.want(context.Background(), append(b.gaps, g))
	return g
}

// until runs the schedule up to so many seconds after the start.
func (b *bench) until(seconds float64) {
	for time.Since(b.began).Seconds() < seconds {
		b.step()
		time.Sleep(tick)
	}
}

// seconds returns when a key was deleted, in whole seconds after the start.
func (b *bench) seconds(key string) (all []int) {
	for _, at := range b.Deleted(key) {
		all = append(all, int(at.Sub(b.began).Seconds()))
	}
	return all
}

func keys(prefix string, count int) (all []string) {
	for id := 1; id <= count; id++ {
		all = append(all, fmt.Sprint(prefix, id))
	}
	return all
}

func (b *bench) fill(keys []string) {
	for _, key := range keys {
		b.Store(key, "old")
	}
}

func TestLaterGapsJoinTheNextPassWhichIsTheSecondOfTheEarlierOnes(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.Heat("small:0", "small:1", "large:1")
		first := b.raise("small", false)
		b.raise("twin", false)
		b.until(3)
		second := b.raise("small", false)
		b.until(12)
		require.Equal(t, []bool{true, false}, []bool{first.healed, second.healed})
		b.until(100)
		require.True(t, second.healed)
		require.Equal(t, []int{0, 10, 20}, b.seconds("small:1"), "which two rules name")
		require.Empty(t, slices.Concat(b.seconds("small:0"), b.seconds("large:1")))
	})
}

func TestASmallScopeWaitsNeitherForTheDeletesOfALargeOneNorForItsRest(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.fill(keys("large:", 150_000))
		b.Heat("small:1", "large:0")
		b.raise("large", false)
		b.raise("small", false)
		b.until(20)
		require.Equal(t, []int{1, 10}, b.seconds("small:1")[:2])
		require.Empty(t, b.Keys())
		require.InDelta(t, 16, b.seconds("large:99999")[0], 1, "at purge_rate")
		b.until(40)
		require.InDelta(t, 33, b.seconds("large:0")[1], 2, "after as long a rest")
	})
}

func TestAnUnhurriedGapHasOnePassThatEndsWithinTenMinutes(t *testing.T) {
	for count, seconds := range map[int]float64{3000: 30, 90_000: 590} {
		onBench(t, func(t *testing.T, b *bench) {
			b.fill(keys("large:", count))
			b.Heat("large:0")
			g := b.raise("large", true)
			b.until(10)
			require.Len(t, b.Keys(), count)
			b.until(10 + seconds/2)
			require.InEpsilon(t, count/2, len(b.Keys()), 0.02)
			b.until(12 + seconds)
			require.Empty(t, b.Keys())
			require.True(t, g.healed)
			require.Len(t, b.seconds("large:0"), 1)
		})
	}
}

func TestAnUrgentGapDoesNotWaitForAnUnhurriedPass(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.fill(keys("large:", 20_000))
		unhurried := b.raise("large", true)
		b.until(30)
		b.raise("large", false)
		b.until(34)
		require.Empty(t, b.Keys())
		require.True(t, unhurried.healed)
	})
}

func TestANodeWhoseScansAreSpoiltOrFailCostsNoKeyAThirdDelete(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		hot := keys("small:", 20)
		b.Heat(hot...)
		b.spoilt.Store(true)
		b.Servers[1].SetAway(true)
		g := b.raise("small", false)
		b.until(300)
		require.False(t, g.healed)
		b.spoilt.Store(false)
		b.Servers[1].SetAway(false)
		b.until(400)
		require.True(t, g.healed)
		for _, key := range hot {
			if b.Home(key).Name == "b" {
				require.Len(t, b.seconds(key), 1, "its first pass comes after the last repeat")
			} else {
				require.Equal(t, []int{0, 10}, b.seconds(key))
			}
		}
	})
}

func TestPassesThatFoundNothingDoNotLengthenTheBackoff(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		for n := range 6 {
			b.raise("small", false)
			b.until(float64(10*n + 9))
		}
		b.Store("small:1", "late")
		b.Home("small:1").SetAway(true)
		b.until(60.5)
		require.NotEmpty(t, b.Keys())
		b.Home("small:1").SetAway(false)
		b.until(63)
		require.Empty(t, b.Keys())
	})
}

func TestKeysInDoubtAreNoObstacleUntilTheRestOfTheirGapIsDone(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.fill(append(keys("large:", 3000), "name:lock"))
		b.raise("both", true)
		b.until(20)
		require.NoError(t, failureOf(b.gaps))
		b.until(50)
		require.ErrorIs(t, failureOf(b.gaps), errAmbiguousKeys)
		require.Equal(t, []string{"name:lock"}, b.Keys())
	})
}

func TestATableIsReadOnceInTenSecondsForAllWhoWait(t *testing.T) {
	onBench(t, func(t *testing.T, b *bench) {
		b.Heat("name:ann", "card:ann")
		b.Store("name:lock", "another's")
		var last *gap
		for second := range 30 {
			last = b.raise([]string{"names", "cards"}[second%2], false)
			b.until(float64(second + 1))
		}
		require.EqualValues(t, 3, b.sweeps.Load())
		require.NotEmpty(t, b.seconds("card:ann"))
		b.until(100)
		require.True(t, last.healed)
		require.ErrorIs(t, failureOf(b.gaps), errAmbiguousKeys)
		require.Equal(t, []string{"name:lock"}, b.Keys())

		sweeps, deletes := b.sweeps.Load(), b.seconds("name:ann")
		b.Store("name:new", "fresh")
		_, err := b.lister.cache.Sink.Delete(t.Context(), []sinks.Delete{{Key: "name:lock"}})
		require.NoError(t, err)
		b.until(200)
		require.NoError(t, failureOf(b.gaps))
		require.Equal(t, []any{sweeps, deletes}, []any{b.sweeps.Load(), b.seconds("name:ann")}, "a recount neither reads nor deletes")
	})
}
