package apply

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sinks"
)

func TestRecentDeletesAreWholeOnlyIfNoneIsMissing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r recent
		r.forget()
		time.Sleep(time.Second)
		start := time.Now()
		want := []sinks.Delete{{Rule: "a", Key: "k\xff"}, {Rule: "a", Op: sinks.OpField, Key: "h", Field: "f"}, {Rule: "b", Op: sinks.OpPattern, Key: "*"}}
		r.add(want)
		got, whole := r.since(start)
		require.Equal(t, want, got[0].Unpack(nil))
		require.True(t, whole)
		for _, before := range []time.Time{{}, start.Add(-time.Hour)} {
			_, whole = r.since(before)
			require.False(t, whole)
		}

		for range 2 * recentBytes / pageBytes {
			time.Sleep(time.Millisecond)
			r.add([]sinks.Delete{{Key: strings.Repeat("x", pageBytes)}})
		}
		got, whole = r.since(start)
		require.Len(t, got, recentBytes/pageBytes-1)
		require.False(t, whole)
		_, whole = r.since(time.Now().Add(-10 * time.Millisecond))
		require.True(t, whole)
	})
}
