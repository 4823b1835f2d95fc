//go:build e2e

package e2e

import (
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

// untouchedKeys returns, by rule, the keys that it would give for a row that the case never writes.
// A template without a placeholder has no such key.
func (p *play) untouchedKeys() map[string][]string {
	cfg := p.w.load()
	keys := map[string][]string{}
	for _, rule := range cfg.Rules {
		if slices.Contains(p.FreeText, rule.Name) { // a key that no row spells would keep its gap open
			continue
		}
		for i, shape := range cfg.Sources[rule.Source].Map.Outlines(rule.Name, "cache") {
			require.NotEmpty(p.t, shape.Glob)
			key := strings.NewReplacer(`\\`, `\`, `\*`, "*", `\`, "", "*", unwritten).Replace(shape.Glob)
			if strings.Contains(key, unwritten) && strings.Contains(rule.Spec.Keys[i].String(), "{") {
				keys[rule.Name] = append(keys[rule.Name], key)
			}
		}
	}
	return keys
}

// judge waits for the last repeat and the last purge, and then compares the keys and the gaps.
func (p *play) judge(untouched map[string][]string) {
	gone(p.t, p.cache, p.Gone...)
	p.w.settle()
	open := p.w.parked(p.Parked...)

	// A gap that has just closed may take a moment to be listed as healed.
	var healedKinds []string
	lab.Await(p.t, "the gaps to have healed", func() error {
		for _, gap := range p.w.healed() {
			healedKinds = append(healedKinds, gap.Kind)
			delete(untouched, gap.Rule)
		}
		missing := slices.DeleteFunc(slices.Clone(p.Gaps), func(kind string) bool {
			return strings.HasSuffix(kind, "?") || slices.Contains(healedKinds, kind)
		})
		return unless(len(missing) == 0, "none of the kinds %q has", missing)
	})
	for _, kind := range healedKinds {
		expected := slices.Contains(p.Gaps, kind) || slices.Contains(p.Gaps, kind+"?")
		require.True(p.t, expected, "a gap of the kind %s had no cause; all were %q", kind, healedKinds)
	}
	if p.Settings["on_gap"] != "park" {
		for _, gap := range open { // of which a purge has taken what it could
			delete(untouched, gap.Rule)
		}
	}
	if p.hasStep("invalidator purge", "invalidator dead-letters retry") {
		clear(untouched)
	}

	kept(p.t, p.cache, p.Kept...)
	kept(p.t, p.cache, bystander)
	for _, keys := range untouched {
		kept(p.t, p.cache, keys...)
	}
}
