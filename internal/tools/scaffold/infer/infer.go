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
	// DependsOn leads to the other rows that its values show. Counts says that some are there since the values hold numbers of unknown origin.
	DependsOn []keymap.Dependency
	Counts    bool
	// Strays are the tables of further rows that they show, and to which no reference leads.
	Strays []string
	// Listed says that no row spells the key, and that its value lists those of the table, or of one beside it.
	Listed bool
	// Glob fits all that the key's template can give, and Columns are those that it uses.
	Glob    string
	Columns []string
	// Alone says that Glob fits no key of the cache that stays unexplained or in doubt.
	Alone bool
	// Keys counts those that fit. Of Tried whose rows were found, Confirmed held the text of one of ColumnsFound.
	Keys, Tried, Confirmed int
	ColumnsFound           []string
	// Doubt, if set, is why it must not become a rule.
	Doubt string
}

// A Result holds no text of any row in its Findings.
type Result struct {
	Findings []Finding
	// Left are the other keys.
	Left []string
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

	references []reference
	known      knownTexts
}

// Prepare reads the tables. It comes before all else.
func (n *Inference) Prepare(ctx context.Context) error {
	n.texts = map[string]bool{}
	n.tables = nil
	for i, f := range n.Families {
		n.Progress("reading tables", i, len(n.Families))
		t, err := n.describe(ctx, f)
		if err != nil {
			return err
		}
		n.tables = append(n.tables, t)
	}
	n.findReferences()
	return n.readTexts(ctx)
}

// Run explains what it can of some keys.
func (n *Inference) Run(ctx context.Context, keys []string) (r Result, err error) {
	keys, spelt, err := n.match(ctx, keys)
	if err != nil {
		return r, err
	}
	for i, m := range spelt {
		n.Progress("following references", i, len(spelt))
		f, err := n.conclude(ctx, m, keys)
		if err != nil {
			return r, err
		}
		r.Findings = append(r.Findings, f)
	}
	lists, keys, err := n.findLists(ctx, keys)
	for i, m := range spelt {
		fits := func(key string) bool { return m.mayFit(key) && glob.Match(r.Findings[i].Glob, key) }
		fitsDoubted := func(other match) bool { return other.doubt != "" && other.example != "" && fits(other.example) }
		r.Findings[i].Alone = !slices.ContainsFunc(keys, fits) && !slices.ContainsFunc(spelt, fitsDoubted)
	}
	r.Findings = append(r.Findings, lists...)
	r.Left = keys
	return r, err
}

// A match is a template, and how many keys it spells, such as example.
type match struct {
	*candidate
	keys    int
	example string
}

// match returns the keys that no template spells, and the templates, those in doubt last.
func (n *Inference) match(ctx context.Context, keys []string) (left []string, all []match, err error) {
	take := func(candidates []*candidate) {
		var counts []int
		counts, keys = divide(keys, candidates)
		for i, c := range candidates {
			isSureField := c.doubt == "" && strings.Contains(c.template, inField) // whose key another field may have taken
			if counts[i] > 0 || isSureField {
				all = append(all, match{candidate: c, keys: counts[i], example: c.example()})
			}
		}
	}
	var doubts []*candidate
	for round := 0; round < rounds && len(keys) > 0; round++ {
		// Keys that name one row are sought first, so that an index on a mere reference cannot claim them.
		candidates, err := n.round(ctx, keys, round)
		if err != nil {
			return nil, nil, err
		}
		var sure []*candidate
		sure, doubts = judge(candidates)
		if len(sure) == 0 && round > 0 {
			break
		}
		take(sure)
	}
	take(doubts)
	return keys, all, nil
}

// conclude makes a match a finding, with the joins that its values show.
// A template that names one row is believed also if its values show only the rows that are joined to that one.
func (n *Inference) conclude(ctx context.Context, m match, unexplained []string) (f Finding, err error) {
	f = m.finding()
	f.Keys = m.keys
	joinsMayConfirm := m.doubt == unconfirmed && m.unique
	if m.doubt != "" && !joinsMayConfirm {
		return f, nil
	}
	joined := f
	showing, err := n.complete(ctx, m.candidate, &joined)
	switch {
	case m.doubt != "" && !m.convinces(showing):
		return f, err
	case m.doubt != "":
		m.doubt = ""
		joined.Doubt = ""
		joined.Confirmed = showing
		joined.ColumnsFound = []string{"joined rows"}
	}
	if f.Key.Pattern != "" && m.overreaches(unexplained) {
		m.doubt = "other keys would fit its pattern too"
		joined.Doubt = m.doubt
	}
	return joined, err
}

// round tries a few keys of each shape on every table, and then all that were sampled on the tables that they fit.
func (n *Inference) round(ctx context.Context, keys []string, round int) (all []*candidate, err error) {
	s := newSampler(n.Cache)
	s.random = rand.New(rand.NewPCG(1, uint64(round)))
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
		p := &prober{Inference: n, table: t, sampler: s, anyAnchor: round > 0, candidates: map[string]*candidate{}}
		if err := p.run(ctx, probes, digests); err != nil {
			return nil, fmt.Errorf("read %s: %w", t.Table, err)
		}
		all = slices.AppendSeq(all, maps.Values(p.candidates))
	}
	// The ids of a small table spell a few of the keys of a large one. So a template must spell a quarter of the samples that it fits.
	return slices.DeleteFunc(all, func(c *candidate) bool {
		if len(c.evidence) < minConfirmed {
			return false
		}
		fitting := 0
		for _, one := range s.all {
			if c.fits(one.text) {
				fitting++
			}
		}
		return 4*len(c.evidence) < fitting
	}), nil
}
