package mapping

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A stream changes rows of t.p. Each rule looks up a row of the same id, and keys it by its own name.
type stream struct {
	*Lookups
	t      *testing.T
	mapper *keymap.Mapper
	// queries counts those that began, and held the batches that are unfinished.
	queries, held atomic.Int32

	mu   sync.Mutex
	keys []string
	gaps []string
}

// newStream returns a stream whose queries end as answer says.
func newStream(t *testing.T, answer func(ctx context.Context, rule string, ids []string) error, names ...string) *stream {
	var rules []keymap.Rule
	for _, name := range names {
		rules = append(rules, keymap.Rule{
			Name: name, Tables: []sources.Table{{DB: "t", Name: "p"}}, Caches: []keymap.Cache{{Name: "c"}}, Keys: []keymap.Key{{Key: name + ":{found}"}},
			Lookup: &keymap.Lookup{SQL: "SELECT id AS found FROM t.q WHERE p = {id}", DB: name, MaxRows: 10, Timeout: 10 * time.Second},
		})
	}
	compiled, err := keymap.Compile(rules, keymap.Options{Columns: true})
	require.NoError(t, err)
	s := &stream{t: t, mapper: compiled.NewMapper()}
	s.Lookups = NewLookups(t.Context(), compiled, &testbed.Source{Find: func(ctx context.Context, q sources.Query, sets [][]sources.Value) (found [][][]sources.Value, err error) {
		s.queries.Add(1)
		var ids []string
		for _, args := range sets {
			ids, found = append(ids, args[0].Text), append(found, [][]sources.Value{args})
		}
		if err := answer(ctx, q.Table.DB, ids); err != nil {
			return nil, err
		}
		return found, nil
	}})
	t.Cleanup(s.Close)
	return s
}

func (s *stream) emit(deletes map[string][]sinks.Delete, gaps []keymap.Gap) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range deletes["c"] {
		s.keys = append(s.keys, d.Key)
	}
	for _, g := range gaps {
		s.gaps = append(s.gaps, g.Rule+": "+g.Reason)
	}
	return nil
}

// sofar may be called while lookups run.
func (s *stream) sofar() (keys, gaps []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.keys, s.gaps
}

// insert runs one batch.
func (s *stream) insert(ids ...int) {
	var b sources.Batch
	for _, id := range ids {
		b.Changes = append(b.Changes, sources.Change{Table: sources.Table{DB: "t", Name: "p"}, After: []sources.Value{{Kind: sources.Integer, Text: fmt.Sprint(id)}}})
	}
	require.NoError(s.t, s.Run(s.t.Context(), s.mapper, b, s.emit, func() Hold {
		s.held.Add(1)
		return Hold{Emit: s.emit, Release: func() { s.held.Add(-1) }}
	}))
}

func (s *stream) finish() {
	require.NoError(s.t, s.Wait())
	require.Zero(s.t, s.held.Load())
}

func TestASlowLookupHoldsBackItsBatchAndNoOtherRule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStream(t, func(ctx context.Context, rule string, _ []string) error {
			if rule == "slow" {
				return wait.For(ctx, 5*time.Second)
			}
			return nil
		}, "slow", "quick")
		s.insert(1)
		synctest.Wait()
		keys, _ := s.sofar()
		require.Equal(t, []string{"quick:1"}, keys)
		require.EqualValues(t, 1, s.held.Load())
		s.finish()
		require.Equal(t, []string{"quick:1", "slow:1"}, s.keys)
	})
}

func TestSingleRowTransactionsShareQueries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rows = 2000
		s := newStream(t, func(context.Context, string, []string) error { return nil }, "r")
		for id := range rows {
			s.insert(id)
			time.Sleep(time.Millisecond)
		}
		s.finish()
		require.Len(t, s.keys, rows)
		require.Less(t, int(s.queries.Load()), rows/20)
	})
}

func TestATransientFailureIsAGapOnlyIfItLasts(t *testing.T) {
	for outage, gaps := range map[time.Duration]int{maxOutage / 2: 0, 2 * maxOutage: 1} {
		synctest.Test(t, func(t *testing.T) {
			ends := time.Now().Add(outage)
			s := newStream(t, func(context.Context, string, []string) error {
				if time.Now().Before(ends) {
					return testbed.ErrScripted
				}
				return nil
			}, "r")
			s.insert(1)
			s.finish()
			require.Len(t, s.gaps, gaps)
			require.Len(t, s.keys, 1-gaps)
		})
	}
}

func TestOneBadRowCostsTheOthersOfItsQueryNothing(t *testing.T) {
	for name, fail := range map[string]func(context.Context) error{
		"refused": func(context.Context) error { return errors.New("refused") },
		"timeout": func(ctx context.Context) error { return wait.For(ctx, time.Hour) },
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newStream(t, func(ctx context.Context, _ string, ids []string) error {
				if slices.Contains(ids, "3") {
					return fail(ctx)
				}
				return nil
			}, "r")
			s.insert(1, 2, 3, 4, 5)
			s.finish()
			require.ElementsMatch(t, []string{"r:1", "r:2", "r:4", "r:5"}, s.keys)
			require.Len(t, s.gaps, 1)
			require.Contains(t, s.gaps[0], name)
		})
	}
}

func TestQueriesAtOnceAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var names []string
		for i := range 2 * perSource {
			names = append(names, fmt.Sprint("r", i))
		}
		s := newStream(t, func(ctx context.Context, _ string, _ []string) error { return wait.For(ctx, time.Second) }, names...)
		s.insert(1)
		synctest.Wait()
		require.EqualValues(t, perSource, s.queries.Load())
		s.finish()
		require.Len(t, s.keys, len(names))
	})
}

func TestLookupsThatAreCutShortNeverReleaseTheirBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStream(t, func(ctx context.Context, _ string, _ []string) error { return wait.For(ctx, time.Second) }, "r")
		s.insert(1)
		synctest.Wait()
		s.Close()
		require.EqualValues(t, 1, s.held.Load())
		require.Empty(t, s.gaps)
	})
}
