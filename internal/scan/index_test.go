package scan

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/keymap"
)

func patternTarget(pattern string) Target {
	return Target{Pattern: pattern, Shape: keymap.Shape{Prefix: glob.Prefix(pattern)}}
}

func TestTheIndexFindsWhatComparingWithEachPatternFinds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	spell := func(parts ...string) (text string) {
		for range 1 + random.IntN(6) {
			text += parts[random.IntN(len(parts))]
		}
		return text
	}
	for range 500 {
		var targets []Target
		for range 1 + random.IntN(8) {
			targets = append(targets, patternTarget(spell("a", "b", ":", "*", "?", "[ab]", "[^a]", `\*`, `\`, "[", "]")))
		}
		x := NewIndex(targets)
		for range 100 {
			key := spell("a", "b", ":", "*", `\`, "]")
			require.Equal(t, slices.ContainsFunc(targets, func(t Target) bool { return t.fits(key) }), x.Find(key) >= 0, "%q in %v", key, targets)
		}
	}
}

func TestPatternsAreToldApartWhereverTheirValueStands(t *testing.T) {
	for _, format := range []string{"feed:%d:*", "feed:*:%d", "feed:*:%d:*", "*%d*"} {
		var targets []Target
		for id := range 1000 {
			targets = append(targets, patternTarget(fmt.Sprintf(format, id)))
		}
		require.Len(t, NewIndex(targets).filed, len(targets), format)
	}
}
