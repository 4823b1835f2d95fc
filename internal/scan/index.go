package scan

import (
	"iter"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/invalidator/invalidator/internal/glob"
)

// An Index spares each key a comparison with thousands of patterns. It files each
// target under one text that its keys must hold: the one that the fewest others share.
type Index struct {
	targets []Target
	filed   map[glob.Literal][]int
	// windows are the parts of a key that are looked up.
	windows []window
	// Prefix is the prefix of all keys that fit.
	Prefix string
	// follows says that some target is a counter or a set.
	follows bool
}

type window struct {
	place  glob.Place
	length int
}

// NewIndex returns the Index of some targets.
func NewIndex(targets []Target) Index {
	if len(targets) == 0 {
		return Index{}
	}
	x := Index{targets: targets, filed: make(map[glob.Literal][]int, len(targets)), Prefix: targets[0].Prefix}
	literals := []glob.Literal(nil)
	shared := make(map[glob.Literal]int32, len(targets))
	for _, t := range targets {
		literals = t.literals(literals[:0])
		for _, l := range literals {
			shared[l]++
		}
		x.follows = x.follows || t.Follow != nil
		for !strings.HasPrefix(t.Prefix, x.Prefix) {
			_, size := utf8.DecodeLastRuneInString(x.Prefix)
			x.Prefix = x.Prefix[:len(x.Prefix)-size]
		}
	}
	for i, t := range targets {
		literals = t.literals(literals[:0])
		rarest := slices.MinFunc(literals, func(a, b glob.Literal) int { return int(shared[a] - shared[b]) })
		// Many changes give the same pattern, and one is enough.
		others := x.filed[rarest]
		isRepeat := t.Pattern != "" && len(others) > 0 && targets[others[len(others)-1]].Pattern == t.Pattern
		if !isRepeat {
			x.filed[rarest] = append(others, i)
		}
		if w := (window{rarest.Place, len(rarest.Text)}); !slices.Contains(x.windows, w) {
			x.windows = append(x.windows, w)
		}
	}
	return x
}

func (t Target) literals(to []glob.Literal) []glob.Literal {
	if t.Pattern == "" {
		return append(to, glob.Literal{Place: glob.Start, Text: t.Prefix})
	}
	return glob.Literals(to, t.Pattern)
}

func (t Target) fits(key string) bool {
	if t.Pattern == "" {
		return t.Fits(key)
	}
	return glob.Match(t.Pattern, key)
}

// Find returns a target that key fits, or -1. A counter or a set is not deleted because another fits it too.
func (x Index) Find(key string) int {
	found := -1
	for i := range x.Fitting(key) {
		if t := &x.targets[i]; !x.follows || t.Follow != nil {
			return i
		}
		found = i
	}
	return found
}

// Fitting yields the targets that key fits.
func (x Index) Fitting(key string) iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, w := range x.windows {
			from, to := 0, len(key)-w.length
			switch {
			case to < 0:
				continue
			case w.place == glob.Start:
				to = 0
			case w.place == glob.End:
				from = to
			}
			for at := from; at <= to; at++ {
				for _, i := range x.filed[glob.Literal{Place: w.place, Text: key[at:][:w.length]}] {
					if x.targets[i].fits(key) && !yield(i) {
						return
					}
				}
			}
		}
	}
}
