// Package infer works out templates from the keys that a cache holds. It groups the keys by
// shape, looks for the rows that a few of each spell, and believes a template only if the
// cached values hold the text of those rows. It only reads, one query at a time.
package infer

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// rounds is how often the keys that are left are grouped and sampled anew.
const rounds = 3

// A Family is one table, or the tables of that name in the databases of many tenants.
type Family struct {
	// Table is as a rule names it.
	Table   sources.Table
	Members []sources.TableInfo
}

// A Finding is a template that spells some of the keys.
type Finding struct {
	Family *Family
	Key    keymap.Key
	// Glob fits all that the key's template can give, and Columns are those that it and the field's use.
	Glob    string
	Columns []string
	// Alone says that Glob fits no other key of the cache.
	Alone bool
	// Keys counts those that fit. Of Tried whose rows were found, Confirmed held the text of one of Witnesses.
	Keys, Tried, Confirmed int
	Witnesses              []string
	// Doubt, if set, is why it must not become a rule.
	Doubt string
}

// A Result holds no text of any row.
type Result struct {
	Findings []Finding
	// Unexplained counts the other keys by their shape.
	Unexplained map[string]int
}

// An Inference is the work on one cache.
type Inference struct {
	DB       sources.Reader
	Cache    sinks.Follower
	Families []*Family
	// Progress is told of each step, and of how many a stage has.
	Progress func(stage string, done, all int)

	// texts are the short ones that rows were seen to hold, in lower case.
	texts  map[string]bool
	tables []*table
}

// Run explains what it can of some keys.
func (n *Inference) Run(ctx context.Context, keys []string) (r Result, err error) {
	n.texts, n.tables = map[string]bool{}, nil
	for i, f := range n.Families {
		n.Progress("reading tables", i, len(n.Families))
		t, err := n.describe(ctx, f)
		if err != nil {
			return r, err
		}
		n.tables = append(n.tables, t)
	}
	all, keys := keys, slices.Clone(keys)
	var doubts []*candidate
	for round := 0; round < rounds && len(keys) > 0; round++ {
		// Keys that name one row are sought first, so that an index on a mere reference cannot claim them.
		candidates, err := n.round(ctx, keys, round)
		if err != nil {
			return r, err
		}
		var sure []*candidate
		sure, doubts = judge(candidates)
		for _, c := range sure {
			f := c.finding()
			keys, f.Keys = c.without(keys)
			if f.Keys > 0 || c.key.Field != "" {
				f.Alone = !slices.ContainsFunc(all, func(key string) bool {
					return strings.Contains(key, c.longest) && glob.Match(f.Glob, key) && !c.ofKey.MatchString(key)
				})
				r.Findings = append(r.Findings, f)
			}
		}
		if len(sure) == 0 && round > 0 {
			break
		}
	}
	for _, c := range doubts {
		f := c.finding()
		keys, f.Keys = c.without(keys)
		if f.Keys > 0 {
			r.Findings = append(r.Findings, f)
		}
	}
	r.Unexplained = n.outline(keys)
	return r, nil
}

// round tries a few keys of each shape on every table, and then all that were sampled on the tables that they fit.
func (n *Inference) round(ctx context.Context, keys []string, round int) (all []*candidate, err error) {
	s := &sampler{cache: n.Cache, random: rand.New(rand.NewPCG(1, uint64(round))), byKey: map[string][]*sample{}, byToken: map[string][]string{}}
	probes, err := s.sample(ctx, group(keys))
	if err != nil {
		return nil, err
	}
	var digests map[string]string
	if round == 0 {
		digests = digestsIn(keys)
	}
	for i, t := range n.tables {
		n.Progress(fmt.Sprint("matching, round ", round+1), i, len(n.tables))
		p := &prober{Inference: n, table: t, sampler: s, shared: round > 0, candidates: map[string]*candidate{}}
		if err := p.run(ctx, probes, digests); err != nil {
			return nil, fmt.Errorf("read %s: %w", t.Table, err)
		}
		all = slices.AppendSeq(all, maps.Values(p.candidates))
	}
	return all, nil
}
