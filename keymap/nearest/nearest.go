// Package nearest finds what somebody probably meant to type.
package nearest

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/agnivade/levenshtein"
)

// Rank returns up to n of the candidates, the most like word first.
func Rank(word string, candidates []string, n int) []string {
	distances := make(map[string]int, len(candidates))
	for _, c := range candidates {
		distances[c] = levenshtein.ComputeDistance(word, c)
	}
	ranked := slices.SortedFunc(slices.Values(candidates), func(a, b string) int {
		return cmp.Or(cmp.Compare(distances[a], distances[b]), cmp.Compare(a, b))
	})
	ranked = slices.Compact(ranked)
	return ranked[:min(n, len(ranked))]
}

// Hint returns the end of a message that names the nearest candidate.
func Hint(word string, candidates []string) string {
	if len(candidates) == 0 {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", Rank(word, candidates, 1)[0])
}
