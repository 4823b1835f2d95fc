package repair

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
)

const (
	// tick is how often a worker's schedule takes a step.
	tick = 100 * time.Millisecond
	// A pass goes on for so long after its last gap has left the list of dead letters, which lags behind their writing.
	lingering = 2 * time.Second
	// remembered is how long progress is kept that no gap needs, in case one comes back.
	remembered = time.Minute
)

// A schedule gives the scopes of some gaps in one cache their passes. It is for one goroutine.
type schedule struct {
	lister *lister
	// purpose is that of each new pass.
	purpose purpose
	// away reports whether a node is known not to be worth a try.
	away func(node string) bool
	// removed is told of the keys that were deleted in a scope.
	removed func(s *scope, keys int)
	// relistAfter is the least time before a scan is repeated that has found keys, and was not whole.
	relistAfter time.Duration

	gaps []*gap
	// scopes are by their key, and ordered lists them as they came.
	scopes  map[string]*scope
	ordered []*scope
	// stored is the progress that scopes start from, by their key, as it was loaded at some time.
	stored map[string]state.Purged
	loaded time.Time
	// abandoned are passes that a stage may still have.
	abandoned []*pass
	// changed says that there is progress to store.
	changed bool
}

// newSchedule starts the stages that serve a cache, in a group. DryRun may be nil.
func (r *Repairer) newSchedule(ctx context.Context, stages *errgroup.Group, cache *apply.Cache, sp *speller, dryRun func(sinks.Delete) error) *schedule {
	l := &lister{
		Repairer: r,
		cache:    cache,
		stages:   stages,
		inbox:    newInbox[*pass](),
		deleter:  newDeleter(cache, r.Checkpoints, dryRun),
		speller:  sp,
	}
	stages.Go(func() error { return l.run(ctx) })
	stages.Go(func() error { return l.deleter.run(ctx) })
	return &schedule{lister: l, scopes: map[string]*scope{}, away: func(string) bool { return false }}
}

// close frees what the passes hold, once the stages have ended.
func (sc *schedule) close() {
	for _, s := range sc.ordered {
		sc.setPass(s, nil)
	}
	for _, p := range sc.abandoned {
		p.release()
	}
}

// resume takes up the progress that was stored.
func (sc *schedule) resume(stored map[string]state.Purged) {
	sc.stored = stored
	sc.loaded = time.Now()
	for key, s := range sc.scopes {
		s.resume(stored[key], sc.loaded)
	}
}

// progress returns what is to be stored.
func (sc *schedule) progress() map[string]state.Purged {
	progress := map[string]state.Purged{}
	if time.Since(sc.loaded) < remembered { // their gaps may not have been listed yet
		maps.Copy(progress, sc.stored)
	}
	for key, s := range sc.scopes {
		if !s.began.IsZero() || s.inherited > 0 {
			progress[key] = state.Purged{Began: s.began.UTC(), Whole: s.whole.UTC(), InDoubt: s.inDoubt, Left: s.left()}
		}
	}
	return progress
}

// want makes some gaps all that the schedule works for, and finds their scopes on today's nodes.
func (sc *schedule) want(ctx context.Context, gaps []*gap) {
	sc.gaps = gaps
	for _, s := range sc.ordered {
		s.gaps = nil
	}
	type placement struct {
		nodes []string
		err   error
	}
	placed := map[string]placement{} // by the node that a gap names
	for _, g := range gaps {
		if g.healed {
			continue
		}
		at, known := placed[g.node]
		if !known {
			at.nodes, at.err = sc.lister.cache.Sink.Nodes(ctx, g.node)
			placed[g.node] = at
		}
		g.unplaced = at.err
		sc.place(g, at.nodes)
	}
}

func (sc *schedule) place(g *gap, nodes []string) {
	rule := sc.lister.Config.Rule(g.rule)
	split := sc.lister.Config.Sources[rule.Source].Map.Split(g.rule, g.Scope)
	g.scopes = nil
	for _, keys := range slices.Sorted(maps.Keys(split)) {
		id := fmt.Sprintf("%q %s %s", g.rule, rule.KeysDigest, keys)
		for _, node := range nodes {
			s := sc.scopeOf(id, g.rule, split[keys], node)
			s.gaps = append(s.gaps, g)
			g.scopes = append(g.scopes, s)
		}
	}
}

// keyOf returns a short name for a scope, which shows none of its values.
func keyOf(id, node string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(id+"\x00"+node)))
}

func (sc *schedule) scopeOf(id, rule string, known keymap.Scope, node string) *scope {
	key := keyOf(id, node)
	if sc.scopes[key] == nil {
		s := &scope{id: id, rule: rule, Scope: known, node: node}
		s.resume(sc.stored[key], sc.loaded)
		sc.scopes[key] = s
		sc.ordered = append(sc.ordered, s)
	}
	return sc.scopes[key]
}

// step takes the results of the passes that have ended, and starts those that are due.
func (sc *schedule) step() {
	sc.collectAll()
	sc.advanceAll(func(*scope) bool { return true })
}

// collectAll takes in the passes that have ended, marks the gaps that they have healed, and drops what is no longer needed.
func (sc *schedule) collectAll() {
	for _, s := range sc.ordered {
		if s.pass != nil {
			sc.collect(s)
		}
	}
	for _, g := range sc.gaps {
		if !g.healed && g.served() {
			g.healed = true
			g.scopes = nil
			sc.changed = true
		}
	}
	sc.ordered = slices.DeleteFunc(sc.ordered, sc.forget)
	sc.abandoned = slices.DeleteFunc(sc.abandoned, func(p *pass) bool {
		idle := p.idle()
		if idle {
			p.release()
		}
		return idle
	})
}

// collect takes the results of a scope's pass, as far as the stages have come with it.
func (sc *schedule) collect(s *scope) {
	p := s.pass
	idle := p.idle()
	if listed := p.listed.Load(); listed != nil && s.inherited > 0 { // what it no longer finds, the last worker has deleted
		sc.removed(s, max(s.inherited-*listed, 0))
		s.inherited = 0
	}
	if removed := p.removed(); removed > p.reported {
		sc.removed(s, removed-p.reported)
		p.reported = removed
		s.failures = 0 // the obstacle has let some keys through
	}
	if idle && s.working {
		s.end(sc.lister.cache.Prefix)
		if p.scanned && p.needsScan() {
			s.until = later(s.until, time.Now().Add(sc.relistAfter))
		}
		for _, node := range p.strayed {
			sc.spoil(sc.scopes[keyOf(s.id, node)], p)
		}
		p.strayed = nil
	}
	doubtsBefore := s.inDoubt
	if s.settle() {
		if !s.recounting || s.inDoubt != doubtsBefore {
			sc.changed = true
		}
		if s.inDoubt == 0 {
			sc.setPass(s, nil)
			s.backoff = backoff{}
		}
	}
}

// spoil has a scope listed again, since keys that another pass has missed may have moved to its node.
func (sc *schedule) spoil(s *scope, by *pass) {
	if s == nil || s.working || s.failure != nil || s.whole.IsZero() {
		return
	}
	sc.setPass(s, newPass(s, sc.purpose, by.began))
	s.pass.unhurried = by.unhurried
	s.pass.listFailure = by.listFailure
	s.began = by.began
	s.whole = time.Time{}
	s.failure = by.listFailure
	s.until = time.Now().Add(sc.relistAfter)
}

// forget ends the work on a scope that no gap wants, and reports whether its progress has gone too.
func (sc *schedule) forget(s *scope) bool {
	s.gaps = slices.DeleteFunc(s.gaps, func(g *gap) bool { return g.healed })
	if len(s.gaps) > 0 {
		s.wanted = time.Now()
		return false
	}
	s.due = time.Time{}
	if time.Since(s.wanted) > lingering {
		sc.setPass(s, nil)
		s.failure = nil
		s.backoff = backoff{}
		s.began = s.whole
	}
	if time.Since(s.wanted) <= remembered {
		return false
	}
	delete(sc.scopes, keyOf(s.id, s.node))
	sc.changed = true
	return true
}

// setPass gives up the pass of a scope for another, which may be nil.
func (sc *schedule) setPass(s *scope, next *pass) {
	if s.pass != nil {
		s.pass.abandoned.Store(true)
		sc.abandoned = append(sc.abandoned, s.pass)
	}
	s.pass = next
	s.working = false
	s.recounting = false
}

// advanceAll hands the lister the passes that are due in the scopes that are wanted, so that they share a scan.
func (sc *schedule) advanceAll(wanted func(*scope) bool) {
	var listing []*pass
	for _, s := range sc.ordered {
		if len(s.gaps) == 0 || !wanted(s) {
			continue
		}
		if p := sc.advance(s); p != nil {
			sc.setPass(s, p)
			s.working = true
			s.recounting = p.purpose == toRecount
			listing = append(listing, p)
		}
	}
	sc.lister.submit(listing...)
}

// advance returns the next pass over a scope if that is due. Otherwise it takes up what the last has left, which may take a pass too.
func (sc *schedule) advance(s *scope) *pass {
	now := time.Now()
	next, unhurried := s.nextPass()
	due := !next.IsZero() && !now.Before(next)
	if s.working {
		// A pass that is under way gives way only to more urgent work.
		isMoreUrgent := s.recounting || (s.pass.unhurried && !unhurried)
		if !due || !isMoreUrgent {
			return nil
		}
	}
	hasLeftovers := s.failure != nil || s.awaitsRecount()
	neverStarted := s.pass != nil && s.began.Before(s.pass.began)
	switch {
	case !due && !hasLeftovers, (!due || neverStarted) && !s.over():
		return nil
	case sc.away(s.node):
		s.failure = fmt.Errorf("node %s is away", s.node)
		return nil
	case !due:
		return sc.mend(s)
	}
	s.began = now
	s.restsUntil = now.Add(interval)
	s.due = time.Time{}
	sc.changed = true
	p := newPass(s, sc.purpose, now)
	p.unhurried = unhurried
	p.last = slices.ContainsFunc(s.gaps, func(g *gap) bool { return !now.Before(g.lastRepeat) })
	return p
}

// mend goes on with a pass from where it has failed, or counts its keys in doubt again.
func (sc *schedule) mend(s *scope) *pass {
	last := s.pass
	switch {
	case last != nil && last.needsScan():
		return last.again(s)
	case last != nil && last.failure() != nil:
		sc.takeUp(last)
		s.working = true
	case s.awaitsRecount():
		recount := newPass(s, toRecount, s.whole)
		if last != nil {
			recount.earlier = last.doubts
			last.doubts = nil
		}
		return recount
	default: // its node has only been away
		s.failure = nil
	}
	return nil
}

// takeUp hands a pass to the stages that have failed at it.
func (sc *schedule) takeUp(p *pass) {
	unspelt := p.spellFailure != nil
	spelt := p.spelt.failure != nil
	if p.sure.failure != nil {
		sc.lister.deleter.submit(&p.sure)
	}
	if unspelt {
		sc.lister.speller.submit(sc.lister, p)
	} else if spelt {
		sc.lister.deleter.submit(&p.spelt)
	}
}
