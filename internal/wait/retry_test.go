package wait

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPausesDoubleUpToTheLongest(t *testing.T) {
	backoff := Backoff{First: time.Second, Longest: 5 * time.Second}
	for earlier, seconds := range map[int]time.Duration{0: 1, 1: 2, 2: 4, 3: 5, math.MaxInt: 5} {
		require.Equal(t, seconds*time.Second, backoff.After(earlier))
	}
	require.Zero(t, Backoff{Longest: time.Second}.After(math.MaxInt))
}
