package watermark

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheSafeMarkEndsTheRunOfFinishedWork(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	var tracker Tracker[int]
	var open []int // the step at which each unfinished piece was added
	var marks []int
	done := map[int]func(){}
	for step := range 5000 {
		switch r.IntN(3) {
		case 0:
			open, done[step] = append(open, step), tracker.Add()
		case 1:
			marks = append(marks, step)
			tracker.Mark(step)
		default:
			for len(open) > 0 && r.IntN(3) > 0 {
				i := r.IntN(len(open))
				done[open[i]]()
				open = slices.Delete(open, i, i+1)
			}
		}
		var want *int
		if n, _ := slices.BinarySearch(marks, slices.Min(append([]int{step + 1}, open...))); n > 0 {
			want = &marks[n-1]
		}
		require.Equal(t, want, tracker.Safe())
		require.Equal(t, len(open) == 0, tracker.Idle())
	}
}
