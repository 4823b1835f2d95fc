package state

import (
	"slices"
	"time"
)

// A Trail is some of a source's past checkpoints, the oldest first. It tells
// where in the log of deletes to look for the changes after a position.
type Trail []Step

// A Step is one of those checkpoints. The deletes of all later changes were appended after ReadAt.
type Step struct {
	Position string    `json:"position"`
	ReadAt   time.Time `json:"read_at"`
	Rules    string    `json:"rules,omitempty"`
}

const (
	// trailFor is longer than a log of deletes is kept by default.
	trailFor = 8 * 24 * time.Hour
	// wholeFor is how long every step stays.
	wholeFor = 20 * time.Second
)

// With returns t with a further step. It thins the older ones out, so that no stretch between two is longer than
// half its age, which leaves a few dozen. The step at which the rules last changed always stays, and so does the one before it.
func (t Trail) With(latest Step) Trail {
	if latest.ReadAt.IsZero() || t.endsAt(latest) {
		return t
	}
	all := append(slices.Clone(t), latest)
	for len(all) > 1 && latest.ReadAt.Sub(all[1].ReadAt) > trailFor {
		all = all[1:]
	}
	sameRules := len(all) - 1
	for sameRules > 0 && all[sameRules-1].Rules == latest.Rules {
		sameRules--
	}
	kept := Trail{all[0]}
	for i := 1; i < len(all)-1; i++ {
		next := all[i+1].ReadAt
		age := latest.ReadAt.Sub(next)
		rulesChanged := i == sameRules || i == sameRules-1
		wouldLeaveHole := next.Sub(kept[len(kept)-1].ReadAt) > age/2
		if rulesChanged || age < wholeFor || wouldLeaveHole {
			kept = append(kept, all[i])
		}
	}
	if len(all) > 1 {
		kept = append(kept, latest)
	}
	return kept
}

// endsAt reports whether the last step has the position and the rules of another.
func (t Trail) endsAt(s Step) bool {
	return len(t) > 0 && t[len(t)-1].Position == s.Position && t[len(t)-1].Rules == s.Rules
}

// HadOtherRules reports whether any change that was read since some time may have been taken through other rules than these.
func (t Trail) HadOtherRules(since time.Time, rules string) bool {
	for i, step := range t {
		if step.Rules != rules && (i == len(t)-1 || step.ReadAt.After(since)) {
			return true
		}
	}
	return false
}
