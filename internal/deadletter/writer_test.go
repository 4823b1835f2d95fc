package deadletter

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/queue/embedded"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/internal/testbed/golden"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

type flaky struct {
	state.Store
	broken atomic.Bool
}

func (f *flaky) Write(ctx context.Context, values map[string][]byte) error {
	if f.broken.Load() {
		return errors.New("the disk is full")
	}
	return f.Store.Write(ctx, values)
}

type unmonitored struct{}

func (unmonitored) Gap(string, sources.GapKind) {}
func (unmonitored) Unstored(error)              {}

type rig struct {
	*Store
	t           *testing.T
	store       *flaky
	checkpoints state.Store
	writer      *Writer
}

func withRig(t *testing.T, test func(*testing.T, rig)) {
	synctest.Test(t, func(t *testing.T) {
		store := &flaky{Store: embedded.New(t.TempDir(), nil, 0).DeadLetters()}
		letters, checkpoints := NewStore(store), &testbed.Store{}
		r := rig{letters, t, store, checkpoints, NewWriter(letters, checkpoints, testbed.Config(t, twoRules), slog.New(slog.DiscardHandler), unmonitored{})}
		go func() { _ = r.writer.Run(t.Context()) }()
		test(t, r)
	})
}

func (r rig) add(d Draft) {
	stored := make(chan bool)
	r.writer.Add([]Draft{d}, func() { close(stored) })
	<-stored
}

func (r rig) list() []*Letter {
	open, err := r.List(r.t.Context())
	require.NoError(r.t, err)
	return open
}

var gap = Draft{Subject: Subject{Type: Gap, Kind: sources.GapAlter, Cache: "cache", Rule: "r"}, Reason: "again"}

func TestVersion1IsReadAndARepeatJoinsIt(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		require.NoError(t, r.store.Write(t.Context(), map[string][]byte{
			"7b21462bcb.A": golden.Read(t, "gap.v1.json"), "0a1b2c3d4e.A": golden.Read(t, "failed.v1.json"), "5f6a7b8c9d.A": golden.Read(t, "record.v1.json"),
			"torn.A": []byte(`{"v":1,`),
		}))
		open := r.list()
		require.Len(t, open, 4)
		require.Equal(t, Damaged, open[0].Type)
		deletes, _ := open[2].Contents()
		require.Equal(t, []sinks.Delete{{Rule: "r", Key: "p:1", Node: "mc-1:11211"}, {Rule: "r", Key: "p:\xff", Node: "mc-1:11211"}}, deletes)
		_, records := open[3].Contents()
		require.Equal(t, [][]byte{[]byte("junk")}, records)

		r.add(gap)
		open = r.list()
		require.Equal(t, []any{4, 3, 1}, []any{len(open), open[1].Count, len(open[1].Revisions)})
	})
}

func TestAGapRecordedDuringItsPurgeStaysOpen(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		r.add(gap)
		beforePurge := r.list()
		r.add(gap)
		require.NoError(t, r.Remove(t.Context(), beforePurge...))
		require.Len(t, r.list(), 1)
		require.NoError(t, r.Remove(t.Context(), r.list()...))
		require.Empty(t, r.list())
	})
}

func TestNothingCountsAsStoredUntilItIs(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		var stored atomic.Bool
		r.store.broken.Store(true)
		r.writer.Add([]Draft{gap}, func() { stored.Store(true) })
		time.Sleep(time.Minute)
		require.False(t, stored.Load())
		r.store.broken.Store(false)
		time.Sleep(time.Minute)
		require.True(t, stored.Load())
	})
}

func TestFailedDeletesPastTheCapBecomeOneRecordOfWhatTheirNodeHasMissed(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		for i, rule := range []string{"r", "r", "r", "s"} {
			from := int64(10 * i)
			r.add(Draft{Subject: Subject{Type: Failed, Cache: "cache", Rule: rule, Node: "n"}, Deletes: make([]sinks.Delete, maxDeletes/2), Missed: Missed{3: {from, from + 5}}})
		}
		open := r.list()
		require.Len(t, open, 2)
		deletes, _ := open[0].Contents()
		require.Len(t, deletes, maxDeletes)
		require.Empty(t, open[0].Missed())
		require.Equal(t, Subject{Type: Failed, Cache: "cache", Node: "n"}, open[1].Subject)
		require.Equal(t, maxDeletes, open[1].Count)
		require.Equal(t, Missed{3: {20, 35}}, open[1].Missed())
		require.Len(t, open[1].Revisions, 1)
	})
}

func TestKeysThatTheCacheCannotHoldAreOnlyCountedPastTheCap(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		for range 4 {
			r.add(Draft{Subject: Subject{Type: Refused, Cache: "cache", Rule: "r"}, Deletes: make([]sinks.Delete, maxDeletes/2)})
		}
		r.add(Draft{Subject: Subject{Type: Record, Cache: "cache"}, Record: []byte("junk")})
		open := r.list()
		require.Len(t, open, 2)
		require.Equal(t, 2*maxDeletes, open[0].Count)
		require.Empty(t, open[0].Missed())
		require.Equal(t, Record, open[1].Type, "which has a cap of its own")
	})
}

func TestVersion2OfDeletesThatAreNotListedIsReadAndWritten(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		r.add(Draft{Subject: Subject{Type: Failed, Cache: "cache", Rule: "r", Node: "n"}, Reason: "away", Deletes: make([]sinks.Delete, maxDeletes+1), Missed: Missed{3: {20, 35}}})
		l := r.list()[0]
		require.Equal(t, string(golden.Read(t, "missed.v2.json")), string(l.values[0]))
		require.Equal(t, Missed{3: {20, 35}}, l.Missed())
	})
}

func TestAGapThatCannotBeStoredIsShownUntilItIs(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		r.store.broken.Store(true)
		r.writer.Add([]Draft{gap}, func() {})
		time.Sleep(time.Second)
		require.Empty(t, r.writer.Unstored(time.Minute))
		unstored := r.writer.Unstored(time.Second)
		require.Len(t, unstored, 1)
		r.store.broken.Store(false)
		time.Sleep(time.Minute)
		require.Empty(t, r.writer.Unstored(0))
		require.Equal(t, unstored[0].Occurrences(), r.list()[0].Occurrences(), "so that its passes count")
	})
}

func TestNoListingMissesAGapThatIsBeingWrittenAnew(t *testing.T) {
	store := NewStore(embedded.New(t.TempDir(), nil, 0).DeadLetters())
	w := NewWriter(store, &testbed.Store{}, testbed.Config(t, twoRules), slog.New(slog.DiscardHandler), unmonitored{})
	again := drafts{}
	again.add(Summary{Subject: gap.Subject, Count: 1}).take(gap)
	require.NoError(t, w.write(t.Context(), again))
	var writing sync.WaitGroup
	var done atomic.Bool
	writing.Go(func() {
		defer done.Store(true)
		for range 500 {
			assert.NoError(t, w.write(t.Context(), again))
		}
	})
	defer writing.Wait()
	for !done.Load() {
		open, err := store.List(t.Context())
		require.NoError(t, err)
		require.Len(t, open, 1)
	}
}

func TestRecordsPastTheCapBecomeAGapForEachRuleAndNoneVanishes(t *testing.T) {
	for _, lot := range []int{3000, 500} {
		withRig(t, func(t *testing.T, r rig) {
			for range 3000 / lot {
				stored := make(chan bool)
				r.writer.Add(slices.Repeat([]Draft{{Subject: Subject{Type: Record, Cache: "cache"}, Record: []byte("junk")}}, lot), func() { close(stored) })
				<-stored
			}
			counts := map[string]int{}
			for _, l := range r.list() {
				counts[string(l.Type)+" "+l.Rule] = l.Count
			}
			require.Positive(t, counts["gap r"])
			require.Equal(t, []int{3000, 3000}, []int{counts["record "] + counts["gap r"], counts["record "] + counts["gap s"]})
		})
	}
}

const twoRules = `version: 1
caches: {cache: {type: redis, addresses: "cache:1"}}
sources: {db: {type: mysql, address: "db:1", user: u}}
rules: [{name: r, table: t.p, keys: [r]}, {name: s, table: t.p, keys: [s]}]`
