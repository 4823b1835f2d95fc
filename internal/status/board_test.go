package status

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/invalidator/invalidator/internal/config"

	"github.com/stretchr/testify/require"
)

func TestLagIsZeroWhenIdleAndGrowsWhenStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBoard(Status{Sources: []Source{{Name: "db", State: Streaming}}}, &config.Config{})
		lagAfter := func(wait time.Duration, change func(*Source)) float64 {
			b.Source("db", change)
			time.Sleep(wait)
			return b.Snapshot().Sources[0].LagSeconds
		}
		caughtUp := func(s *Source) { s.ReadUpTo(time.Now(), true) }
		require.Zero(t, lagAfter(time.Second, caughtUp))
		require.InDelta(t, 60, lagAfter(time.Minute, caughtUp), 0)
		require.InDelta(t, 3600, lagAfter(0, func(s *Source) { s.ReadUpTo(time.Now().Add(-time.Hour), false) }), 0)
		require.Zero(t, lagAfter(time.Minute, func(s *Source) { s.State = Standby }))
		require.Equal(t, []string{"source db has no saved position yet"}, b.Snapshot().NotReady())
	})
}
