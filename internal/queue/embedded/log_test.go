package embedded

import (
	"context"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/testbed/golden"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/packed"
)

type running struct {
	share
	t *testing.T
	// lost is what Open said.
	lost string
	stop func()
}

func run(t *testing.T, dir string) *running {
	r := &running{share: share{NewLog(dir, []string{"c"}, 8<<20), []string{"c"}}, t: t}
	require.NoError(t, r.Open(t.Context(), queue.Start{Lost: func(_ context.Context, reason string) error { r.lost = reason; return nil }}))
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() { _ = r.Run(ctx) })
	r.stop = func() { cancel(); wg.Wait(); r.Close() }
	return r
}

func (r *running) append(keys ...string) {
	for _, key := range keys {
		require.NoError(r.t, wait.Callback(r.t.Context(), func(done func()) {
			require.NoError(r.t, r.Publish(r.t.Context(), queue.Batch{Deletes: map[string][]sinks.Delete{"c": {{Key: key}}}, Done: done}))
		}))
	}
}

// keys returns the first byte of each key, and a ? where some are lost.
func (r *running) keys() (all string) {
	for from := int64(0); from < r.outbox.Peek().First; {
		page, err := r.Read(r.t.Context(), 0, from)
		require.NoError(r.t, err)
		for _, record := range page.Records {
			all += record.Deletes.Unpack(nil)[0].Key[:1]
		}
		if from = page.Next; page.Lost != "" && !strings.HasSuffix(all, "?") {
			all += "?"
		}
	}
	return all
}

// large keys take half a segment each.
func large(letters string) (keys []string) {
	for _, letter := range letters {
		keys = append(keys, strings.Repeat(string(letter), segmentBytes/2))
	}
	return keys
}

func TestDamageIsCutOffOrReportedAndTheRestIsRead(t *testing.T) {
	edit := func(file int, change func([]byte) []byte) func([]string) error {
		return func(files []string) error {
			data, _ := os.ReadFile(files[file])
			return os.WriteFile(files[file], change(data), 0o600)
		}
	}
	for name, c := range map[string]struct {
		harm func(files []string) error
		keys string
		lost bool
	}{
		"half a record at the end":   {edit(2, func(b []byte) []byte { return append(b, b[:100]...) }), "abcdez", false},
		"zeros at the end":           {edit(2, func(b []byte) []byte { return append(b, make([]byte, 4096)...) }), "abcdez", false},
		"an acknowledged end is cut": {edit(2, func(b []byte) []byte { return b[:len(b)-1] }), "abcdz", true},
		"a byte is changed":          {edit(0, func(b []byte) []byte { b[99]++; return b }), "?bcdez", false},
		"a file is cut":              {edit(1, func(b []byte) []byte { return b[:9] }), "ab?ez", false},
		"a file is gone":             {func(files []string) error { return os.Remove(files[1]) }, "ab?ez", false},
	} {
		synctest.Test(t, func(t *testing.T) {
			dir := t.TempDir()
			r := run(t, dir)
			r.append(large("abcde")...)
			r.stop()
			files, _ := filepath.Glob(dir + "/0*")
			require.NoError(t, c.harm(files))
			r = run(t, dir)
			defer r.stop()
			r.append("z")
			require.Equal(t, []any{c.keys, c.lost}, []any{r.keys(), r.lost != ""}, name)
		})
	}
}

func TestFinishedEntriesAreKeptWithinAQuarterOfTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, t.TempDir())
		defer r.stop()
		r.append(large("abcdefghijkl")...)
		require.Equal(t, "abcdefghijkl", r.keys())
		require.NoError(t, r.Save(t.Context(), map[int]queue.Progress{0: {Done: 8, First: 8}}))
		r.append("z")
		require.Equal(t, "?ghijklz", r.keys())
		_, whole, err := r.Seek(t.Context(), 0, time.Time{})
		require.NoError(t, err)
		require.False(t, whole)
	})
}

func TestProgressThatWasAheadOfTheDiskIsTakenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		r := run(t, dir)
		r.append("a")
		require.NoError(t, r.Save(t.Context(), map[int]queue.Progress{0: {Done: 2, First: 3}}))
		r.stop()
		r = run(t, dir)
		defer r.stop()
		p, _, err := r.Resume(t.Context(), 0)
		require.NoError(t, err)
		require.Equal(t, queue.Progress{Done: 1, First: 1}, p)
	})
}

func TestVersion1OfAnEntryAndOfTheCursorsIsReadAndWritten(t *testing.T) {
	deletes := []sinks.Delete{{Rule: "r", Key: "k"}, {Rule: "r", Op: sinks.OpField, Key: "h", Field: "f", Node: "n"}}
	want := entry{time.UnixMicro(2_000_000), time.UnixMicro(1_000_000), "c", packed.Pack(deletes)}
	require.Equal(t, string(golden.Read(t, "entry.v1.hex")), hex.EncodeToString(want.encode(nil)))
	got, ok := decode(want.encode(nil))
	require.True(t, ok)
	require.Equal(t, want, got)

	c := cursors{files: newFiles(t.TempDir())}
	require.NoError(t, os.WriteFile(c.files.path(cursorsKey), golden.Read(t, "cursors.v1.json"), 0o600))
	stored, err := c.load(t.Context())
	require.NoError(t, err)
	require.Equal(t, storedCursors{1, 9, map[string]queue.Progress{"c": {Done: 5, First: 8, Marker: "invalidator:a", Nodes: []string{"b"}}}}, stored)
}

func TestAFullLogGivesUpOnlyTheBacklogOfACacheThatStandsStill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, dropped := NewLog(t.TempDir(), []string{"c", "sick"}, 4<<20), make(chan string, 10)
		require.NoError(t, log.Open(t.Context(), queue.Start{Dropped: func(cache, _ string) { dropped <- cache }}))
		defer log.Close()
		var runner sync.WaitGroup
		defer runner.Wait()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		runner.Go(func() { _ = log.Run(ctx) })
		r := &running{share: log.shareOf("c"), t: t}
		r.append(large("abcdefgh")...)
		require.NoError(t, r.Save(ctx, map[int]queue.Progress{0: {Done: 6, First: 8}}))
		require.NoError(t, r.Publish(ctx, queue.Batch{Deletes: map[string][]sinks.Delete{"c": {{Key: "y"}}}, Done: func() {}}))
		time.Sleep(time.Minute)
		require.ErrorContains(t, log.Blocked(), "waits for cache sick", "which may only be waiting for a repeat")

		require.NoError(t, log.shareOf("sick").Save(ctx, map[int]queue.Progress{0: {Stalled: true}}))
		r.append("z")
		require.Equal(t, "?ghyz", r.keys())
		require.Equal(t, "sick", <-dropped)
		require.Empty(t, dropped)
	})
}
