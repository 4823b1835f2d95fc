package config

import (
	"slices"
	"time"
)

// MaxDelays is how many different delays a cache has at most. The log of deletes is read once for each.
const MaxDelays = 32

// Delays says how long after the first delete of a rule's key each repeat comes, in order.
func (c *Cache) Delays(rule string) []time.Duration {
	if own, ok := c.ruleDelays[rule]; ok {
		return own
	}
	return c.DeleteAgainAfter
}

// AllDelays returns the delays that any rule has in the cache, in order.
func (c *Cache) AllDelays() []time.Duration {
	all := slices.Clone(c.DeleteAgainAfter)
	for _, own := range c.ruleDelays {
		all = append(all, own...)
	}
	return inOrder(all)
}

// LongestDelay is how long after a first delete the last repeat can come.
func (c *Cache) LongestDelay() time.Duration { return slices.Max(append(c.AllDelays(), 0)) }

// inheritDelays gives a cache without delays those of the cache in After, or else the top level's.
// An Unlisted cache is made from others, so its one repeat comes after their last.
func (c *Cache) inheritDelays(from *Config) {
	inherited := from.DeleteAgainAfter
	if leader := from.Caches[c.After]; leader != nil {
		inherited = leader.DeleteAgainAfter
	}
	if c.Kind().Unlisted && len(inherited) > 0 {
		inherited = []time.Duration{slices.Max(inherited) + time.Second}
	}
	if c.DeleteAgainAfter == nil {
		c.DeleteAgainAfter = inherited
	}
	c.DeleteAgainAfter = inOrder(c.DeleteAgainAfter)
}

func inOrder(delays []time.Duration) []time.Duration {
	return slices.Compact(slices.Sorted(slices.Values(delays)))
}

// mergeDelays rounds delays up to others that the cache has, and as little as it takes to leave MaxDelays.
func (c *Cache) mergeDelays() {
	all := c.AllDelays()
	kept := all
	for ratio := 1.01; len(kept) > MaxDelays; ratio *= 1.01 {
		kept = thinned(all, ratio)
	}
	roundUp := func(delays []time.Duration) []time.Duration {
		rounded := slices.Clone(delays)
		for i, delay := range delays {
			place, _ := slices.BinarySearch(kept, delay)
			rounded[i] = kept[place]
		}
		return slices.Compact(rounded)
	}
	c.DeleteAgainAfter = roundUp(c.DeleteAgainAfter)
	for rule, delays := range c.ruleDelays {
		c.ruleDelays[rule] = roundUp(delays)
	}
}

// thinned returns few of some ordered delays, such that each of the others lies below one of them by at most a ratio.
func thinned(all []time.Duration, ratio float64) (kept []time.Duration) {
	var shortest time.Duration // of those that the last one stands for
	for _, delay := range all {
		if len(kept) > 0 && float64(delay) <= ratio*float64(shortest) {
			kept[len(kept)-1] = delay
		} else {
			kept = append(kept, delay)
			shortest = delay
		}
	}
	return kept
}
