package state

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"
)

// keptHealed is how many healed gaps stay visible.
const keptHealed = 100

// Healing is what the worker that purges a cache's gaps tells the others.
type Healing struct {
	// Healed are the latest, the newest first.
	Healed []Healed `json:"healed,omitempty"`
	// Stuck says, by the ID of an open gap, why a purge has not resolved it.
	Stuck map[string]string `json:"stuck,omitempty"`
}

// ForGood starts each stored obstacle that no further purge can overcome.
const ForGood = "no retry can resolve it"

// IsForGood reports whether an obstacle is one of those.
func IsForGood(obstacle string) bool { return strings.HasPrefix(obstacle, ForGood) }

// Healed is a gap that a purge has resolved, with nobody's help.
type Healed struct {
	ID     string    `json:"id"`
	Kind   string    `json:"kind"`
	Cache  string    `json:"cache"`
	Rule   string    `json:"rule"`
	Reason string    `json:"reason"`
	At     time.Time `json:"at"`
	// Seconds is how long it was open, and Keys how many its purges deleted.
	Seconds float64 `json:"seconds"`
	Keys    int     `json:"keys"`
}

// Add notes one more.
func (h *Healing) Add(latest Healed) {
	h.Healed = append([]Healed{latest}, h.Healed[:min(len(h.Healed), keptHealed-1)]...)
}

type storedHealing struct {
	Version int `json:"v"`
	Healing
}

// Healing returns that of a cache. What cannot be read says nothing.
func (s Snapshot) Healing(cache string) Healing {
	var stored storedHealing
	if json.Unmarshal(s[HealingKey+cache], &stored) != nil || stored.Version != version {
		return Healing{}
	}
	return stored.Healing
}

// Healed returns the latest healed gaps of all caches, the newest first.
func (s Snapshot) Healed() []Healed {
	all := []Healed{}
	for _, cache := range s.Names(HealingKey) {
		all = append(all, s.Healing(cache).Healed...)
	}
	slices.SortStableFunc(all, func(a, b Healed) int { return b.At.Compare(a.At) })
	return all[:min(len(all), keptHealed)]
}

// SaveHealing stores that of a cache.
func SaveHealing(ctx context.Context, store Store, cache string, h Healing) error {
	return write(ctx, store, HealingKey+cache, storedHealing{version, h})
}

// Tried returns why the last retry by a command left some gaps of a cache open for good. Its keys are the command's own.
func (s Snapshot) Tried(cache string) map[string]string {
	var stored storedHealing
	if json.Unmarshal(s[TriedKey+cache], &stored) != nil || stored.Version != version {
		return nil
	}
	return stored.Stuck
}

// SaveTried stores that.
func SaveTried(ctx context.Context, store Store, cache string, obstacles map[string]string) error {
	return write(ctx, store, TriedKey+cache, storedHealing{version, Healing{Stuck: obstacles}})
}
