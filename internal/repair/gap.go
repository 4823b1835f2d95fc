package repair

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/keymap"
)

// A gap is one occurrence of a dead letter, and the scopes that hold its keys.
type gap struct {
	id, letter string
	rule       string
	keymap.Scope
	// node is the only one that it concerns, if it is set.
	node      string
	unhurried bool
	// noticed is when its passes began to count. From lastRepeat on, no reader can store an old value any more.
	noticed, lastRepeat time.Time

	scopes []*scope
	// unplaced is why its scopes are not known.
	unplaced error
	// healed stays true, whatever later gaps do to its scopes.
	healed bool
}

// newGap returns a gap that one pass heals.
func newGap(l *deadletter.Letter, o deadletter.Occurrence, noticed time.Time) *gap {
	return &gap{id: o.ID, letter: l.ID, rule: l.Rule, Scope: o.Scope, node: l.Node, noticed: noticed, lastRepeat: noticed}
}

// served reports whether all the scopes of a gap have had their last pass for it, and have no key left.
func (g *gap) served() bool {
	return g.unplaced == nil && !slices.ContainsFunc(g.scopes, func(s *scope) bool { return !s.serves(g) })
}

// purgedOnce reports whether all its scopes have had a pass for it that left no key.
func (g *gap) purgedOnce() bool {
	return g.unplaced == nil && !slices.ContainsFunc(g.scopes, func(s *scope) bool { return s.inDoubt > 0 || s.whole.Before(g.noticed) })
}

var errAmbiguousKeys = errors.New("they may belong to another program")

// failureOf returns what holds up some gaps, or nil if they only wait for their time.
func failureOf(gaps []*gap) error {
	doubtful := map[*scope]bool{}
	for _, g := range gaps {
		if g.healed {
			continue
		}
		if g.unplaced != nil {
			return g.unplaced
		}
		passed := !slices.ContainsFunc(g.scopes, func(s *scope) bool { return s.whole.Before(g.lastRepeat) })
		for _, s := range g.scopes {
			switch {
			case s.serves(g):
			case s.failure != nil:
				return s.failure
			case passed && s.advice != "":
				doubtful[s] = true
			}
		}
	}
	keys := 0
	advice := map[string]bool{}
	for s := range doubtful {
		keys += s.inDoubt
		advice[s.advice] = true
	}
	if keys == 0 {
		return nil
	}
	return obstacle(fmt.Errorf("%d keys fit a template with free text and were left, since no row spells them and %w; if all such keys are the rule's, %s",
		keys, errAmbiguousKeys, strings.Join(slices.Sorted(maps.Keys(advice)), ", and ")))
}
