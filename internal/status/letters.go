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
	oftenHealed = 3
	ofLate      = 15 * time.Minute
	// maxNamedLetters is how many a command names. Past that, it is for all.
	maxNamedLetters = 50
	// maxCauses is how many are told apart. The letters of any others are grouped by their kinds.
	maxCauses = 10
)

// A likeness is what the letters of one problem have in common.
type likeness struct {
	cause, reason, verb, advice string
	healing                     bool
}

// deadLetters gives one problem for all that are alike.
func (v *verdict) deadLetters() {
	var order []likeness
	groups := map[likeness][]*Letter{}
	letters := v.Advised()
	for i, l := range letters {
		like := likeness{l.Cause, l.Reason, l.Verb, l.Advice, l.Healing && len(v.Workers) > 0}
		if groups[like] == nil && len(order) >= maxCauses {
			like.reason = ""
		}
		if groups[like] == nil {
			order = append(order, like)
		}
		groups[like] = append(groups[like], &letters[i])
	}
	for _, like := range order {
		v.letters(like, groups[like])
	}
}

// letters adds one problem for a group of letters that are alike, with the command that resolves them.
func (v *verdict) letters(like likeness, group []*Letter) {
	var ids, caches, rules []string
	first := group[0].First
	last := group[len(group)-1]
	for _, l := range group {
		ids = append(ids, " "+l.ID)
		caches = append(caches, cmp.Or(l.Cache, "unknown"))
		if l.Rule != "" {
			rules = append(rules, l.Rule)
		}
		if l.First.Before(first) {
			first = l.First
		}
	}
	v.subject = group[0].ID
	if len(ids) > maxNamedLetters && like.verb == "retry" {
		ids = nil
	}
	where := some("cache", slices.Compact(slices.Sorted(slices.Values(caches))))
	if rules != nil {
		where = some("rule", slices.Compact(slices.Sorted(slices.Values(rules)))) + " in " + where
	}
	what := fmt.Sprintf("For %s, %s: %s.", where, like.cause, last.Reason)
	if like.reason == "" && len(group) > 1 {
		what += fmt.Sprintf(" There are %d more of that kind.", len(group)-1)
	}
	kind := letterOpen
	command := "invalidator dead-letters " + like.verb + strings.Join(ids, "")
	if last.Type == deadletter.Gap {
		kind = gapOpen
	}
	switch {
	case like.advice == finishRollout:
		kind = rollout
		what += " " + like.advice
		command = last.Command
	case like.healing:
		kind = healing
		what += " " + cmp.Or(like.advice, "A worker is purging the keys.")
		command = "invalidator dead-letters list"
	case like.verb == "drop":
		what += " But " + last.Obstacle + ". This command gives up on the keys:"
	case last.Obstacle != "":
		what += " The last purge failed: " + last.Obstacle + "."
	}
	v.add(kind, command, "%s", what).Since = first
}

// recurring names the causes that make a rule's keys go again and again. While each of those gaps heals, that is only worth knowing.
func (v *verdict) recurring() {
	rules := map[string][]string{} // by reason
	for _, l := range v.DeadLetters {
		if l.Healing && l.Last.Sub(l.First) > steadyFor {
			rules[l.Reason] = append(rules[l.Reason], l.Rule)
		}
	}
	steady := maps.Clone(rules)
	healed := v.State.Healed()
	counts := map[string]int{}
	latest := map[string]int{}
	for i, h := range healed {
		counts[h.ID]++
		if counts[h.ID] == 1 {
			latest[h.ID] = i
		}
		last := healed[latest[h.ID]]
		often := counts[h.ID] == oftenHealed && v.Now.Sub(h.At) < time.Hour
		if often && v.Now.Sub(last.At) < ofLate {
			rules[last.Reason] = append(rules[last.Reason], h.Rule)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(rules)) {
		slices.Sort(rules[reason])
		v.subject = reason
		p := v.add(recurring, check, "The keys of %s are purged again and again: %s.", some("rule", slices.Compact(rules[reason])), reason)
		if steady[reason] == nil {
			p.Urgency = Note
		}
	}
}
