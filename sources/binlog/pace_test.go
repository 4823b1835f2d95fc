package binlog

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAPaceSparesTheServerAndForgivesOneSlowQuery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pace
		callsInAnHour := func(first, others time.Duration) (calls int) {
			for end, takes := time.Now().Add(time.Hour), first; time.Now().Before(end); time.Sleep(time.Second) {
				p.run(func() {
					time.Sleep(takes)
					calls, takes = calls+1, others
				})
			}
			return calls
		}
		require.InDelta(t, 36, callsInAnHour(time.Second, time.Second), 1)
		require.InDelta(t, 36, callsInAnHour(time.Minute, time.Second), 1)
	})
}
