package redis

import (
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/internal/javatext"
)

// maxPrefixes is how many a server is asked to track. It compares every key that anyone writes with each of them.
const maxPrefixes = 8

// trackedPrefixes returns a few stored prefixes, of which one starts every key that fits some globs.
func trackedPrefixes(globs []string, e encoding) []string {
	prefixes := []string{trialKey}
	for _, g := range globs {
		prefixes = append(prefixes, glob.Prefix(g))
	}
	if e.javaKeys { // their length comes before their text
		prefixes = []string{trialKey, javatext.Header}
	}
	slices.Sort(prefixes)
	prefixes = disjoint(prefixes)
	for len(prefixes) > maxPrefixes {
		prefixes = disjoint(mergeClosest(prefixes))
	}
	return prefixes
}

// disjoint drops those of some ordered prefixes that start with another, as the server wants.
func disjoint(ordered []string) (kept []string) {
	for _, prefix := range ordered {
		if len(kept) == 0 || !strings.HasPrefix(prefix, kept[len(kept)-1]) {
			kept = append(kept, prefix)
		}
	}
	return kept
}

// mergeClosest cuts the first of the two neighbours that share the most down to what they share.
func mergeClosest(ordered []string) []string {
	first := 0
	most := -1
	for i := range len(ordered) - 1 {
		a := ordered[i]
		b := ordered[i+1]
		shared := 0
		for shared < min(len(a), len(b)) && a[shared] == b[shared] {
			shared++
		}
		if shared > most {
			first = i
			most = shared
		}
	}
	ordered[first] = ordered[first][:most]
	return ordered
}
