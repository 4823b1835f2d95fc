package scan

import (
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// An index spares each key a comparison with thousands of patterns.
type index struct {
	targets  []Target
	byPrefix map[string][]int
	lengths  []int
	common   string
}

func newIndex(targets []Target) index {
	x := index{targets: targets, byPrefix: map[string][]int{}, common: targets[0].Prefix}
	lengths := map[int]bool{}
	for i, t := range targets {
		x.byPrefix[t.Prefix] = append(x.byPrefix[t.Prefix], i)
		lengths[len(t.Prefix)] = true
		for !strings.HasPrefix(t.Prefix, x.common) {
			_, size := utf8.DecodeLastRuneInString(x.common)
			x.common = x.common[:len(x.common)-size]
		}
	}
	x.lengths = slices.Sorted(maps.Keys(lengths))
	return x
}

func (x index) find(key string) int {
	for _, n := range x.lengths {
		if n > len(key) {
			break
		}
		for _, i := range x.byPrefix[key[:n]] {
			if x.targets[i].Fits(key) {
				return i
			}
		}
	}
	return -1
}
