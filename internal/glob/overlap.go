package glob

import "strings"

// Overlap reports whether some key fits both patterns.
func Overlap(a, b string) bool { return overlaps{}.from(a, b) }

// overlaps holds the pairs of rests that have been tried, by their lengths.
type overlaps map[[2]int]bool

// from reports whether some key fits the rests of two globs. It tries each pair of rests only once.
func (tried overlaps) from(a, b string) bool {
	at := [2]int{len(a), len(b)}
	if tried[at] {
		return false
	}
	tried[at] = true
	switch {
	case a == "" || b == "":
		return strings.Trim(a+b, "*") == ""
	case a[0] == '*':
		return tried.from(a[1:], b) || tried.from(a, afterFirst(b))
	case b[0] == '*':
		return tried.from(a, b[1:]) || tried.from(afterFirst(a), b)
	}
	for c := range 256 {
		restA, okA := matchByte(a, byte(c))
		restB, okB := matchByte(b, byte(c))
		if okA && okB {
			return tried.from(restA, restB)
		}
	}
	return false
}

// afterFirst returns pattern without its first element.
func afterFirst(pattern string) string {
	rest, _ := matchByte(pattern, 0)
	return rest
}
