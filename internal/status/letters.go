package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/internal/deadletter"
)

const (
	// A gap's cause keeps coming back if it has occurred for so long without healing,
	steadyFor = 15 * time.Second
	// or if so many gaps of one rule and kind have healed within an hour, and the last of late.
	oftenHealed, ofLate = 3, 15 * time.Minute
	// maxNamedLetters is how many a command names. Past that, it is for all.
	maxNamedLetters = 50
)

// deadLetters gives one problem for all that are alike.
func (v *verdict) deadLetters() {
	type likeness struct {
		noun, verb string
		healing    bool
	}
	var order []likeness
	groups := map[likeness][]*Letter{}
	for i, l := range v.DeadLetters {
		like := likeness{string(l.Type) + " dead letter", l.Verb, l.Healing && len(v.Workers) > 0}
		if l.Type == deadletter.Gap {
			like.noun = string(l.Kind) + " gap"
		}
		if groups[like] == nil {
			order = append(order, like)
		}
		groups[like] = append(groups[like], &v.DeadLetters[i])
	}
	for _, like := range order {
		group := groups[like]
		var ids, caches []string
		for _, l := range group {
			ids, caches = append(ids, " "+l.ID), append(caches, cmp.Or(l.Cache, "unknown"))
		}
		if len(ids) > maxNamedLetters && like.verb == "retry" {
			ids = nil
		}
		kind, how, command := letterOpen, "open", "invalidator dead-letters "+like.verb+strings.Join(ids, "")
		if like.healing {
			kind, how, command = healing, "being purged", "invalidator dead-letters list"
		} else if group[0].Type == deadletter.Gap {
			kind = gapOpen
		}
		count := "One " + like.noun + " is"
		if len(group) > 1 {
			count = fmt.Sprintf("%d %ss are", len(group), like.noun)
		}
		slices.Sort(caches)
		v.add(kind, command, "%s %s in %s; the latest: %s.", count, how, some("cache", slices.Compact(caches)), group[len(group)-1].Reason)
	}
}

// recurring names the causes that make a rule's keys go again and again.
func (v *verdict) recurring() {
	rules := map[string][]string{} // by reason
	for _, l := range v.DeadLetters {
		if l.Healing && l.Last.Sub(l.First) > steadyFor {
			rules[l.Reason] = append(rules[l.Reason], l.Rule)
		}
	}
	healed := v.State.Healed()
	counts, latest := map[string]int{}, map[string]int{}
	for i, h := range healed {
		counts[h.ID]++
		if counts[h.ID] == 1 {
			latest[h.ID] = i
		}
		if last := healed[latest[h.ID]]; counts[h.ID] == oftenHealed && v.Now.Sub(h.At) < time.Hour && v.Now.Sub(last.At) < ofLate {
			rules[last.Reason] = append(rules[last.Reason], h.Rule)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(rules)) {
		slices.Sort(rules[reason])
		v.add(recurring, check, "The keys of %s are purged again and again: %s.", some("rule", slices.Compact(rules[reason])), reason)
	}
}
