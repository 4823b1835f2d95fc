package check

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/queue/embedded"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/testbed"
)

func check(t *testing.T, keys string, cache *testbed.Cache) Report {
	cfg := testbed.Config(t, fmt.Sprintf(`version: 1
caches: {cache: {type: redis, addresses: "cache:1"}}
sources: {db: {type: mysql, address: "db:1", user: u, database: t}}
rules: [{name: r, table: users, keys: [%s]}]`, keys))
	db := testbed.Database(testbed.Table{Name: "users", Columns: []string{"id", "name"}, Rows: 3, Row: func(int) []string { return []string{"ann"} }})
	sys := system.New(cfg, slog.New(slog.DiscardHandler), embedded.New(t.TempDir(), nil, 0))
	sys.Sources = []*capture.Source{{Name: "db", Settings: cfg.Sources["db"], DB: db}}
	sys.Caches = []*apply.Cache{apply.NewCache("cache", cfg.Caches["cache"], cache, sys.Logger)}
	return Run(t.Context(), sys, func(string, int, int) {})
}

func holding(keys ...string) *testbed.Cache {
	cache := &testbed.Cache{}
	cache.Store("v", keys...)
	return cache
}

func TestARuleIsConfirmedOnlyIfEachOfItsTemplatesIs(t *testing.T) {
	for keys, want := range map[string]Outcome{
		`"user:{id}"`: Confirmed, `"user:{id}", {pattern: "feed:{id}:*"}`: Confirmed, `"user:{id}", "card:{id}"`: Refuted,
	} {
		cache := holding("feed:1:a", "user:2")
		r := check(t, keys, cache)
		require.Equal(t, want, r.Rules["r"], keys)
		require.Empty(t, r.Problems)
		require.Equal(t, []string{"feed:1:a", "user:2"}, cache.Keys(), "it changes nothing")
	}
}

func TestAnEmptyCacheConfirmsAndRefutesNothing(t *testing.T) {
	require.Equal(t, NotTried, check(t, `"user:{id}"`, holding()).Rules["r"])
}

func TestARefutedTemplateComesWithTheNearestKey(t *testing.T) {
	s := check(t, `"user:{id}"`, holding("app:user:1", "something else")).Samples[0]
	require.Equal(t, []any{3, 0, "user:1", "app:user:1"}, []any{s.Keys, s.Cached, s.Example, s.Nearest[0]})
}

func TestAllProblemsAreReportedTogether(t *testing.T) {
	cache := holding("user:1")
	cache.Fail(testbed.ErrScripted)
	r := check(t, `"user:{nick}"`, cache)
	require.Equal(t, 2, r.Errors(), r.Problems)
	require.Equal(t, "cache cache", r.Problems[0].Where)
	require.Contains(t, r.Problems[1].What, "nick")
	require.Equal(t, NotTried, r.Rules["r"])
}
