package repair

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

const settings = `version: 1
delete_again_after: 2s
caches: {cache: {type: redis, addresses: "cache:1"}}
sources: {db: {type: mysql, address: "db:1", user: u, database: t}}
rules: [{name: r, table: users, keys: ["user:{id}"]}]`

type fixture struct {
	*Repairer
	t      *testing.T
	cache  *testbed.Cache
	writer *deadletter.Writer
}

func (fixture) Gap(string, sources.GapKind) {}
func (fixture) Unstored(error)              {}

func run(t *testing.T, test func(f fixture)) {
	cfg, logger := testbed.Config(t, settings), slog.New(slog.DiscardHandler)
	synctest.Test(t, func(t *testing.T) {
		f := fixture{t: t, cache: &testbed.Cache{}}
		f.Repairer = &Repairer{
			Config: cfg, Logger: logger, DeadLetters: deadletter.NewStore(&testbed.Store{}), Checkpoints: &testbed.Store{},
			Caches:    map[string]*apply.Cache{"cache": apply.NewCache("cache", cfg.Caches["cache"], f.cache, logger)},
			Databases: map[string]sources.Source{"db": testbed.Database(testbed.Table{Name: "users", Columns: []string{"id"}})},
		}
		f.writer = deadletter.NewWriter(f.DeadLetters, f.Checkpoints, cfg, logger, f)
		go func() { _ = f.writer.Run(t.Context()) }()
		test(f)
	})
}

var (
	truncated = deadletter.Draft{Subject: deadletter.Subject{Type: deadletter.Gap, Kind: sources.GapTruncate, Cache: "cache", Rule: "r"}}
	unmade    = deadletter.Draft{Subject: deadletter.Subject{Type: deadletter.Failed, Cache: "cache", Rule: "r"}, Deletes: []sinks.Delete{{Rule: "r", Key: "user:1"}}}
)

func (f fixture) add(d deadletter.Draft) {
	_ = wait.Callback(context.Background(), func(stored func()) { f.writer.Add([]deadletter.Draft{d}, stored) })
}

func (f fixture) open() []*deadletter.Letter {
	open, err := f.DeadLetters.List(f.t.Context())
	require.NoError(f.t, err)
	return open
}

func (f fixture) resolve() error {
	for _, err := range f.Resolve(f.t.Context(), f.open()[0].Cache, f.open()) {
		return err
	}
	return nil
}

func TestALetterGoesWithItsKeysThoughASlowReaderStoresOneMeanwhile(t *testing.T) {
	for _, draft := range []deadletter.Draft{truncated, unmade} {
		run(t, func(f fixture) {
			f.cache.Store("v", "user:1", "user:1:cart", "user:ann")
			f.add(draft)
			time.AfterFunc(1900*time.Millisecond, func() { f.cache.Store("late", "user:1") })
			require.NoError(f.t, f.resolve())
			time.Sleep(time.Minute)
			require.Equal(f.t, []string{"user:1:cart", "user:ann"}, f.cache.Keys())
			require.Empty(f.t, f.open())
		})
	}
}

func TestALetterStaysWhileItsCacheIsAway(t *testing.T) {
	for _, draft := range []deadletter.Draft{truncated, unmade} {
		run(t, func(f fixture) {
			f.add(draft)
			f.cache.Fail(testbed.ErrScripted)
			require.ErrorIs(f.t, f.resolve(), testbed.ErrScripted)
			require.Len(f.t, f.open(), 1)
		})
	}
}

func TestAGapThatComesDuringAPurgeOutlivesIt(t *testing.T) {
	run(t, func(f fixture) {
		f.add(truncated)
		time.AfterFunc(time.Second, func() { f.add(truncated) })
		require.NoError(f.t, f.resolve())
		require.Len(f.t, f.open(), 1)
	})
}

func TestWhatCannotBeResolvedStaysAndSaysWhy(t *testing.T) {
	for why, draft := range map[string]deadletter.Draft{
		`cache "old" is no longer configured`: {Subject: deadletter.Subject{Type: deadletter.Gap, Cache: "old", Rule: "r"}},
		"a record cannot be read":             {Subject: deadletter.Subject{Type: deadletter.Record, Cache: "cache"}, Record: []byte("?")},
	} {
		run(t, func(f fixture) {
			f.add(draft)
			err := f.resolve()
			require.ErrorIs(f.t, err, ErrObstacle)
			require.ErrorContains(f.t, err, why)
			require.Len(f.t, f.open(), 1)
		})
	}
}
