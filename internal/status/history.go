package status

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

// clearedFor is how long a problem that has ended stays visible.
const clearedFor = 15 * time.Minute

// A history is the problems that one worker sees, and those that it has seen end.
type history struct {
	mu            sync.Mutex
	open, cleared []Problem
}

// note takes the present problems, and returns those to report. What is amiss only while the worker starts is not kept.
func (h *history) note(problems []Problem, now, started time.Time) []Problem {
	h.mu.Lock()
	for _, p := range h.open {
		starting := now.Sub(started) < ReportLife && slices.Contains([]Kind{unknown, unread, unapplied}, p.Kind)
		if !starting && !slices.ContainsFunc(problems, p.isLike) {
			p.Until = now
			h.cleared = slices.Insert(h.cleared, 0, p)
		}
	}
	h.open = slices.Clone(problems[:min(len(problems), maxReported)])
	h.cleared = slices.DeleteFunc(h.cleared[:min(len(h.cleared), maxReported)], func(p Problem) bool { return now.Sub(p.Until) > clearedFor })
	h.mu.Unlock()
	return h.last()
}

func (h *history) last() []Problem {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Concat(h.open, h.cleared)
}

// isLike reports whether two are the same problem, whose words may have changed.
func (p Problem) isLike(other Problem) bool {
	return p.Kind == other.Kind && p.Subject == other.Subject
}

// since returns the earliest time from which some worker has seen a problem without a break.
func (d Deployment) since(p Problem) time.Time {
	earliest := cmp.Or(p.Since, d.Now)
	for _, r := range d.Workers {
		for _, seen := range r.Problems {
			if seen.Until.IsZero() && seen.isLike(p) && seen.Since.Before(earliest) {
				earliest = seen.Since
			}
		}
	}
	return earliest
}

// Cleared returns the problems that some workers have seen end, each once, the newest first.
func Cleared(workers []Report) []Problem {
	all := []Problem{}
	for _, r := range workers {
		for _, p := range r.Problems {
			overlaps := func(other Problem) bool {
				return p.isLike(other) && !p.Since.After(other.Until) && !other.Since.After(p.Until)
			}
			if !p.Until.IsZero() && !slices.ContainsFunc(all, overlaps) {
				all = append(all, p)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b Problem) int { return b.Until.Compare(a.Until) })
	return all[:min(len(all), maxReported)]
}
