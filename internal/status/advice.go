package status

import (
	"slices"

	"github.com/invalidator/invalidator/internal/deadletter"
)

// fewRules is how many a report always names.
const fewRules = 200

const finishRollout = "Finish the rollout: not every worker has its cache and its rule yet. It then heals by itself."

// Advised returns the dead letters, with what only the running workers can tell of them:
//   - One that needs a configuration which only some of them have waits for the rollout. It must not be dropped.
//   - One whose node is away waits for that, and needs nobody itself.
func (d Deployment) Advised() []Letter {
	letters := slices.Clone(d.DeadLetters)
	others := slices.DeleteFunc(slices.Clone(d.Workers), func(r Report) bool { return r.Stopping || r.ConfigDigest == d.ConfigDigest })
	away := map[string]map[string]string{} // by cache
	for i := range letters {
		l := &letters[i]
		if away[l.Cache] == nil {
			away[l.Cache] = d.nodesAway(l.Cache)
		}
		switch {
		case awaitsRollout(l, others):
			l.Advice = finishRollout
			l.Command = "invalidator status"
			l.Verb = ""
			l.Healing = false
			l.Obstacle = ""
		case l.Unattended && l.Verb == "retry" && l.Type == deadletter.Gap && d.isAway(l, away[l.Cache]):
			l.Advice = "It is purged as soon as cache " + l.Cache + " answers."
			l.Healing = true
			l.Obstacle = ""
		}
	}
	return letters
}

// awaitsRollout takes the workers that have another configuration.
func awaitsRollout(l *Letter, others []Report) bool {
	return slices.ContainsFunc(others, func(r Report) bool {
		if l.Foreign {
			return r.MayKnow(l.Summary)
		}
		applies := len(r.Caches) > 0
		return l.Healing && applies && !r.MayKnow(l.Summary)
	})
}

// MayKnow is false only if the worker's configuration is known to lack the cache or the rule of a letter.
func (r Report) MayKnow(l deadletter.Summary) bool {
	_, hasRule := slices.BinarySearch(r.Rules, l.Rule)
	return slices.Contains(r.Expects.Caches, l.Cache) && (hasRule || r.Rules == nil || l.Type != deadletter.Gap)
}

// isAway reports whether a letter's node is among some, or its whole cache fails.
func (d Deployment) isAway(l *Letter, nodes map[string]string) bool {
	fails := slices.ContainsFunc(d.cacheParts(l.Cache), func(p part[Cache]) bool { return p.state.WaitingSeconds > 0 })
	anyNodeCounts := l.Node == "" && len(nodes) > 0
	return fails || nodes[l.Node] != "" || anyNodeCounts
}
