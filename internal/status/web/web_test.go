package web

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestThePageNeedsNothingThatSafari15Lacks(t *testing.T) {
	for _, name := range []string{"page.css", "page.js"} {
		text, err := page.ReadFile(name)
		require.NoError(t, err)
		require.NotRegexp(t, `light-dark\(|color-mix\(|:has\(|@container|(?m:^\s*&)|groupBy|AbortSignal\.|\.at\(|toSorted|findLast|structuredClone|(?m:^await )`, string(text), name)
	}
}
