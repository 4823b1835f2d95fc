package state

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
)

// A RuleSet is the digests of the rules that a worker has for a source, in order.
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

// Names returns those of the rules that s holds.
func (s RuleSet) Names(rules []*config.Rule) (names []string) {
	for _, r := range rules {
		if s.Has(r.Digest) {
			names = append(names, r.Name)
		}
	}
	return names
}

type storedRules struct {
	Version int     `json:"v"`
	Rules   RuleSet `json:"rules"`
}

// RuleSet returns the set that a checkpoint names, for comparison with some rules. It is empty if that is not known.
func (s Snapshot) RuleSet(source, id string, rules []*config.Rule) RuleSet {
	var stored storedRules
	if json.Unmarshal(s[RulesKey+source+"."+id], &stored) != nil || stored.Version != version {
		return nil
	}
	return stored.Rules.upgraded(rules)
}

// SaveRuleSet stores a set, and removes those of the source but it and keep.
func SaveRuleSet(ctx context.Context, store Store, s Snapshot, source string, set RuleSet, keep string) error {
	values := map[string][]byte{}
	for _, key := range s.KeysOf(RulesKey, source) {
		if !strings.HasSuffix(key, "."+keep) {
			values[key] = nil
		}
	}
	values[RulesKey+source+"."+set.ID()], _ = json.Marshal(storedRules{version, set}) // cannot fail
	return store.Write(ctx, values)
}

// A Backfill says that some rules have not been applied to a source's log from a
// checkpoint on, since the worker that captured lacked them.
type Backfill struct {
	Rules RuleSet
	From  Checkpoint
	// Wanted is when a worker was last known to have one of the rules.
	Wanted time.Time

	key string
}

type storedBackfill struct {
	Version int       `json:"v"`
	Rules   RuleSet   `json:"rules"`
	From    stored    `json:"from"`
	Wanted  time.Time `json:"wanted"`
}

// NewBackfill returns a Backfill that is not stored yet.
func NewBackfill(source string, rules RuleSet, from Checkpoint) Backfill {
	return Backfill{Rules: rules, From: from, Wanted: time.Now(), key: BackfillKey + source + "." + rand.Text()[:12]}
}

// Backfills returns those of a source, for comparison with some rules. One of a later version is left to that version.
func (s Snapshot) Backfills(source string, rules []*config.Rule) (all []Backfill) {
	for _, key := range s.KeysOf(BackfillKey, source) {
		var b storedBackfill
		if json.Unmarshal(s[key], &b) == nil && b.Version == version {
			all = append(all, Backfill{b.Rules.upgraded(rules), b.From.checkpoint(), b.Wanted, key})
		}
	}
	return all
}

// RulesBehind returns the names of those rules of a source that are behind.
func (s Snapshot) RulesBehind(source string, rules []*config.Rule) (names []string) {
	all := s.Backfills(source, rules)
	for _, r := range rules {
		if slices.ContainsFunc(all, func(b Backfill) bool { return b.Rules.Has(r.Digest) }) {
			names = append(names, r.Name)
		}
	}
	return names
}

// Save stores b or, if it has no rules left, removes it.
func (b Backfill) Save(ctx context.Context, store Store) error {
	if len(b.Rules) == 0 {
		return store.Write(ctx, map[string][]byte{b.key: nil})
	}
	return write(ctx, store, b.key, storedBackfill{version, b.Rules, b.From.stored(), b.Wanted.UTC()})
}
