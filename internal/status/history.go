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
	// inherited are the problems that were open when earlier workers ended. They count while this one starts.
	inherited []Problem
}

// inherit takes over from the reports of the workers that are gone, unless those are old. If this one is alone, all others are gone.
func (h *history) inherit(reports []Report, alone bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range reports {
		if age := time.Since(r.At); age < clearedFor && (alone || r.Stopped || age > ReportEvery) {
			h.inherited = append(h.inherited, r.Problems...)
		}
	}
}

// note takes the present problems, and returns those to report. What is amiss only while the worker starts is not kept.
func (h *history) note(problems []Problem, now, started time.Time) []Problem {
	h.mu.Lock()
	h.backdate(problems, now.Sub(started))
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

// backdate gives the outages that earlier workers saw their real beginning. It needs the lock.
func (h *history) backdate(problems []Problem, uptime time.Duration) {
	if uptime > 3*ReportLife {
		h.inherited = nil
	}
	for i, p := range problems {
		for _, old := range h.inherited {
			if old.Outlasts() && old.isLike(p) && old.Since.Before(problems[i].Since) {
				problems[i].Since = old.Since
			}
		}
	}
}

func (h *history) last() []Problem {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Concat(h.open, h.cleared)
}

// Outlasts reports whether a problem is open, lies outside the worker, and has no stored time of its own.
func (p Problem) Outlasts() bool {
	return p.Until.IsZero() && slices.Contains([]Kind{nodeAway, cacheAway, unread, cannotSee}, p.Kind)
}

// isLike reports whether two are the same problem, whose words may have changed. So may the kind, for a node that is away.
func (p Problem) isLike(other Problem) bool {
	return p.Subject == other.Subject && p.Node == other.Node && (p.Kind == other.Kind || p.Node != "")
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
			if !p.Until.IsZero() && !slices.ContainsFunc(all, overlaps) && !goesOn(p, workers) {
				all = append(all, p)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b Problem) int { return b.Until.Compare(a.Until) })
	return all[:min(len(all), maxReported)]
}

// goesOn reports whether a problem that one worker has seen end is still open for another, as when one that was starting has not met it yet.
func goesOn(p Problem, workers []Report) bool {
	return slices.ContainsFunc(workers, func(r Report) bool {
		return slices.ContainsFunc(r.Problems, func(other Problem) bool {
			return other.Until.IsZero() && other.isLike(p) && other.Since.Before(p.Until)
		})
	})
}
