package memory

import (
	"math"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func open(t *testing.T, u *Use, bytes int) *Account {
	a := u.Open()
	a.Add(bytes)
	t.Cleanup(func() { a.Set(0) })
	return a
}

func TestAccountsOfOneUseShareItsPartAndASmallOneIsSpared(t *testing.T) {
	first, small := open(t, Tracked, Tracked.Share()/2), open(t, Tracked, 1000)
	require.False(t, first.Short())
	second := open(t, Tracked, Tracked.Share()/2)
	require.True(t, first.Short())
	require.True(t, second.Short())
	require.False(t, small.Short())
	second.Set(0)
	require.False(t, first.Short())
}

func TestWhatCostsAGapGivesWayLast(t *testing.T) {
	held, window := open(t, Held, Held.Share()), open(t, Windows, Windows.Share())
	require.False(t, window.Short())
	open(t, Tracked, Tracked.Share())
	require.True(t, window.Short())
	require.False(t, held.Short())
	held.Add(1)
	require.True(t, held.Short())
}

func TestAnAccountThatIsDroppedGivesItsBytesBack(t *testing.T) {
	Lists.Open().Add(1000)
	require.Eventually(t, func() bool {
		runtime.GC()
		return Lists.Room() == Lists.Share()
	}, time.Minute, time.Millisecond)
}

func TestTheBudgetGrowsWithTheLimit(t *testing.T) {
	require.EqualValues(t, 96<<20, budgetFor(math.MaxInt64))
	require.EqualValues(t, 96<<20, budgetFor(200<<20))
	require.EqualValues(t, 384<<20, budgetFor(1<<30))
}
