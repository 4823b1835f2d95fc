package apply

import (
	"slices"
	"time"
)

// A pass is one round of deletes over some records.
type pass int

const (
	firstPass pass = iota
	repeatPass
	// redoPass is for a node that has undone deletes. It has no repeats.
	redoPass
)

// An offsetRange is a pass that one lane owes over some records of a partition. It holds
// only their offsets, so that work which waits takes no memory to speak of.
type offsetRange struct {
	state    *partitionState
	from, to int64
	lane     lane
	pass     pass
	// delay is that of a repeat.
	delay time.Duration
	due   time.Time
	// inherited says that another worker may have made this first pass.
	inherited bool
	// reason is why a redo is owed.
	reason string

	// queued says that it waits in its cursor, and so may still grow.
	queued bool
	// met are the delays of the rules that the pass has met.
	met delaySet
}

func (s *offsetRange) slot() slot { return slot{s.lane, s.delay} }

// A delaySet has a bit for each of a pipeline's delays, of which there are at most config.MaxDelays.
type delaySet uint64

const everyDelay = ^delaySet(0)

// covers reports whether the pass is for a rule with some delays. A repeat that is so late
// that the rule's next one is due as well is left to that.
func (s *offsetRange) covers(delays []time.Duration, now time.Time) bool {
	if s.pass != repeatPass {
		return true
	}
	i := slices.Index(delays, s.delay)
	return i >= 0 && (i == len(delays)-1 || now.Before(s.due.Add(delays[i+1]-s.delay)))
}

// absorbs reports whether s can stand for next too, if it grows to its end.
func (s *offsetRange) absorbs(next *offsetRange) bool {
	switch {
	case s == nil || !s.queued || s.pass != next.pass || s.inherited:
		return false
	case s.pass == firstPass: // what lies between them has nothing for the lane
		return true
	}
	dueTogether := s.due.UnixNano() == next.due.UnixNano() // Equal would compare the monotonic clock, which repeatAt cannot round exactly
	return s.pass == repeatPass && s.to == next.from && dueTogether
}

// repeatAt rounds up a little, so that many repeats share one call to the cache.
func repeatAt(first time.Time, delay time.Duration) time.Time {
	due := first.Add(delay)
	step := min(delay/20, 25*time.Millisecond)
	if early := due.Sub(due.Truncate(step)); early > 0 {
		return due.Add(step - early) // unlike Truncate, this keeps the monotonic clock
	}
	return due
}

// A schedule is a heap of ranges, the earliest on top.
type schedule []*offsetRange

func (s schedule) Len() int           { return len(s) }
func (s schedule) Less(i, j int) bool { return s[i].due.Before(s[j].due) }
func (s schedule) Swap(i, j int)      { s[i], s[j] = s[j], s[i] }
func (s *schedule) Push(t any)        { *s = append(*s, t.(*offsetRange)) }

func (s *schedule) Pop() any {
	last := len(*s) - 1
	t := (*s)[last]
	(*s)[last] = nil
	*s = (*s)[:last]
	return t
}
