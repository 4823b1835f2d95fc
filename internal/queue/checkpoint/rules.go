package checkpoint

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/queue"
)

// RulesKey and BehindKey are followed by a source's name, a dot and an id.
const (
	RulesKey  = "rules."
	BehindKey = "behind."
)

// A RuleSet is the digests of the rules that a replica has for a source, in order.
type RuleSet []string

// NewRuleSet returns the set of some rules.
func NewRuleSet(rules []*config.Rule) RuleSet {
	set := make(RuleSet, len(rules))
	for i, r := range rules {
		set[i] = r.Digest
	}
	slices.Sort(set)
	return set
}

// ID depends only on the digests.
func (s RuleSet) ID() string {
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(strings.Join(s, " "))))
}

// Has reports whether s holds a digest.
func (s RuleSet) Has(digest string) bool {
	_, found := slices.BinarySearch(s, digest)
	return found
}

// Without returns the digests that other lacks.
func (s RuleSet) Without(other RuleSet) RuleSet { return slices.DeleteFunc(slices.Clone(s), other.Has) }

// Meets reports whether the sets share a digest.
func (s RuleSet) Meets(other RuleSet) bool { return slices.ContainsFunc(s, other.Has) }

type storedRules struct {
	Version int     `json:"v"`
	Rules   RuleSet `json:"rules"`
}

// RuleSet returns the set that a checkpoint names. It is empty if that is not known.
func (s State) RuleSet(source, id string) RuleSet {
	var stored storedRules
	if json.Unmarshal(s[RulesKey+source+"."+id], &stored) != nil || stored.Version != version {
		return nil
	}
	return stored.Rules
}

// SaveRuleSet stores a set, and removes those of the source but it and keep.
func SaveRuleSet(ctx context.Context, store queue.Store, s State, source string, set RuleSet, keep string) error {
	values := map[string][]byte{}
	for _, key := range s.KeysOf(RulesKey, source) {
		if !strings.HasSuffix(key, "."+keep) {
			values[key] = nil
		}
	}
	values[RulesKey+source+"."+set.ID()], _ = json.Marshal(storedRules{version, set}) // cannot fail
	return store.Write(ctx, values)
}

// KeysOf returns a source's keys under RulesKey or BehindKey.
func (s State) KeysOf(prefix, source string) (keys []string) {
	prefix += source + "."
	for _, id := range s.Names(prefix) {
		if !strings.Contains(id, ".") { // else it is of a source with a longer name
			keys = append(keys, prefix+id)
		}
	}
	return keys
}

// A Behind says that some rules have not been applied to a source's log from a
// checkpoint on, since the replica that captured lacked them.
type Behind struct {
	Rules RuleSet
	From  Checkpoint
	// Wanted is when a replica was last known to have one of the rules.
	Wanted time.Time

	key string
}

type storedBehind struct {
	Version int       `json:"v"`
	Rules   RuleSet   `json:"rules"`
	From    stored    `json:"from"`
	Wanted  time.Time `json:"wanted"`
}

// NewBehind returns a Behind that is not stored yet.
func NewBehind(source string, rules RuleSet, from Checkpoint) Behind {
	return Behind{Rules: rules, From: from, Wanted: time.Now(), key: BehindKey + source + "." + rand.Text()[:12]}
}

// Behind returns those of a source. One of a later version is left to that version.
func (s State) Behind(source string) (all []Behind) {
	for _, key := range s.KeysOf(BehindKey, source) {
		var b storedBehind
		if json.Unmarshal(s[key], &b) == nil && b.Version == version {
			all = append(all, Behind{b.Rules, b.From.checkpoint(), b.Wanted, key})
		}
	}
	return all
}

// RulesBehind returns the names of those rules of a source that are behind.
func (s State) RulesBehind(source string, rules []*config.Rule) (names []string) {
	all := s.Behind(source)
	for _, r := range rules {
		if slices.ContainsFunc(all, func(b Behind) bool { return b.Rules.Has(r.Digest) }) {
			names = append(names, r.Name)
		}
	}
	return names
}

// Save stores b or, if it has no rules left, removes it.
func (b Behind) Save(ctx context.Context, store queue.Store) error {
	if len(b.Rules) == 0 {
		return store.Write(ctx, map[string][]byte{b.key: nil})
	}
	return write(ctx, store, b.key, storedBehind{version, b.Rules, b.From.stored(), b.Wanted.UTC()})
}
