package redis

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAFewPrefixesCoverAnyNumberOfPatterns(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, count := range []int{1, 7, 8, 500} {
		var globs []string
		for i := range count {
			globs = append(globs, fmt.Sprintf("%s:%x:*", []string{"page", "list", "p"}[i%3], random.Uint32()>>random.IntN(32)))
		}
		prefixes := trackedPrefixes(globs, encoding{})
		require.LessOrEqual(t, len(prefixes), maxPrefixes)
		starting := func(key string) int {
			return len(slices.DeleteFunc(slices.Clone(prefixes), func(p string) bool { return !strings.HasPrefix(key, p) }))
		}
		for _, key := range append(globs, trialKey) {
			require.Equal(t, 1, starting(key), key)
		}
		require.Zero(t, starting("session:1"))
	}
}
