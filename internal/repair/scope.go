package repair

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
)

const (
	// interval is the least time from one pass over a scope to the next, and from one reading of a table to the next.
	interval = 10 * time.Second
	// worthWaiting is how long a first pass is put off if it can then be the last, too.
	worthWaiting = time.Second
)

// A scope is one template of one rule, on one node, with what is known of its rows. Its progress is two times:
//   - A gap that was noticed after began is due.
//   - One whose last repeat came after whole has been purged at most once.
//   - Any other is done, unless keys are in doubt.
type scope struct {
	// id is the same for the scopes that differ only in their node.
	id   string
	rule string
	keymap.Scope
	node string
	// gaps are those that have not healed, and wanted is when it last had any.
	gaps   []*gap
	wanted time.Time

	// began is when its latest pass did. Whole is the same for the latest that left no key but so many in doubt.
	began, whole time.Time
	inDoubt      int
	// inherited counts the keys that the last worker had listed, and was not known to have deleted.
	inherited int
	// advice says how to end those doubts.
	advice string
	// restsUntil is the earliest time for its next pass, and due the time for which that has been wanted.
	restsUntil, due time.Time

	// pass is the latest, for as long as it has anything left. Working says that its results have not been taken yet.
	pass                *pass
	working, recounting bool
	// failure is the obstacle of that pass, which is taken up again after a backoff.
	failure error
	backoff
}

// serves reports whether the scope needs nothing more for a gap.
func (s *scope) serves(g *gap) bool { return s.inDoubt == 0 && !s.whole.Before(g.lastRepeat) }

// nextPass returns when the gaps want the next pass, or the zero time, and whether all those that want it are unhurried.
func (s *scope) nextPass() (next time.Time, unhurried bool) {
	unhurried = true
	for _, g := range s.gaps {
		if s.began.Before(g.lastRepeat) {
			next = earlier(next, s.timeFor(g))
			unhurried = unhurried && g.unhurried
		}
	}
	if next.IsZero() {
		s.due = next
		return next, false
	}
	// A gap that keeps recurring must not put off its pass for ever.
	s.due = earlier(s.due, next)
	return later(s.due, s.restsUntil), unhurried
}

// timeFor returns when a gap wants its next pass.
func (s *scope) timeFor(g *gap) time.Time {
	first := later(g.noticed, s.restsUntil)
	last := later(g.lastRepeat, s.restsUntil)
	if g.unhurried || !s.began.Before(g.noticed) || last.Sub(first) <= worthWaiting {
		return last
	}
	return first
}

// awaitsRecount reports whether nothing but keys in doubt keeps the gaps open.
func (s *scope) awaitsRecount() bool {
	return s.inDoubt > 0 && s.due.IsZero() && !s.whole.Before(s.began)
}

// end takes the results of a pass that the stages have let go. The cache has some prefix.
func (s *scope) end(prefix string) {
	p := s.pass
	s.working = false
	s.failure = p.failure()
	s.extend()
	if i := slices.IndexFunc(p.targets, isLoose); i >= 0 {
		s.advice = fmt.Sprintf("give %q the purge_match: %q", p.targets[i].Loose, strings.TrimPrefix(p.targets[i].Glob, glob.Escape(prefix)))
	}
	switch {
	case s.recounting:
	case !p.scanned: // it has cost nothing, and so does not count
		s.began = s.whole
		s.restsUntil = time.Time{}
	case !p.unhurried && !p.resumed: // a large scope rests for as long as it took
		took := p.sure.ended.Sub(p.began)
		s.restsUntil = later(s.restsUntil, p.sure.ended.Add(took))
	}
	p.resumed = true
}

var errUnshared = errors.New("the purge of another template, which was to delete some of its keys, has not done so")

// settle calls an ended pass whole once the passes that delete some of its keys have done so, and reports whether it did.
func (s *scope) settle() bool {
	p := s.pass
	if s.working || s.failure != nil || p.settled {
		return false
	}
	p.sharers = slices.DeleteFunc(p.sharers, func(other *pass) bool { return other.sure.done.Load() })
	if slices.ContainsFunc(p.sharers, func(other *pass) bool { return other.abandoned.Load() }) {
		p.sharers = nil
		p.listFailure = errUnshared
		s.failure = p.listFailure
		return false
	}
	if len(p.sharers) > 0 {
		return false
	}
	p.settled = true
	s.whole = later(s.whole, p.began)
	s.inDoubt = p.doubts.len()
	return true
}

// resume takes up what another worker has stored, if that has come further. A pass that was not whole is made again.
// That worker's clock may have been ahead.
func (s *scope) resume(stored state.Purged, loaded time.Time) {
	if stored.Began.IsZero() && stored.Left == 0 {
		return
	}
	s.restsUntil = later(s.restsUntil, earlier(stored.Began, loaded).Add(interval))
	if s.pass == nil {
		s.inherited = stored.Left
	}
	if s.pass == nil && stored.Whole.After(s.whole) {
		s.whole = earlier(stored.Whole, loaded)
		s.inDoubt = stored.InDoubt
		s.began = s.whole
	}
}

// left returns a state.Purged.Left.
func (s *scope) left() int {
	if s.pass == nil || s.pass.listed.Load() == nil {
		return s.inherited
	}
	return max(*s.pass.listed.Load()-s.pass.reported, 0)
}

// earlier returns the earlier of two times. It takes the zero time for none.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if a.Before(b) {
		return b
	}
	return a
}

// A backoff spaces the tries at something that keeps failing. The zero value is over.
type backoff struct {
	failures int
	until    time.Time
}

func (b *backoff) extend() {
	pause := wait.Backoff{First: time.Second, Longest: 30 * time.Second}.After(b.failures)
	b.failures++
	b.until = time.Now().Add(pause)
}

func (b *backoff) over() bool { return !time.Now().Before(b.until) }
