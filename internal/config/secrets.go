package config

import (
	"cmp"
	"slices"
	"strings"
)

func newHider(secrets []string) *strings.Replacer {
	var pairs []string
	longestFirst := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	for _, secret := range slices.SortedFunc(slices.Values(secrets), longestFirst) {
		// Hiding a letter or two wherever they occur would give them away.
		if len(secret) > 3 {
			pairs = append(pairs, secret, "[hidden]")
		}
	}
	return strings.NewReplacer(pairs...)
}

// Redact hides the configuration's secrets. Libraries quote what they cannot
// parse, so all text from them passes through it.
func (c *Config) Redact(text string) string {
	if c.hider == nil {
		return text
	}
	return c.hider.Replace(text)
}
