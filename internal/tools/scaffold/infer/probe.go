package infer

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

const (
	setsPerQuery = 500
	rowsPerQuery = 2000
	// maxTenants of a family are read.
	maxTenants = 5
	// sweptRows of all tables together are hashed, and at least minSweptRows of each.
	sweptRows    = 1_000_000
	minSweptRows = 2000
)

// A prober looks for the rows of one table that spell sampled keys.
type prober struct {
	*Inference
	*table
	sampler *sampler
	// anyAnchor says that all anchors are tried, and not only the unique keys.
	anyAnchor  bool
	candidates map[string]*candidate // by template
	// thorough says that rows count also where their text is not in the value.
	thorough bool
}

// A search is the sets of values to ask for, and the samples that wait for the rows with each, by its setID.
type search struct {
	sets    [][]sources.Value
	samples map[string][]*sample
}

func setID(set []sources.Value) (id string) {
	for _, v := range set {
		id += strings.ToLower(v.Text) + inField
	}
	return id
}

func (s *search) add(one *sample, set ...sources.Value) {
	id := setID(set)
	if s.samples == nil {
		s.samples = map[string][]*sample{}
	}
	if !slices.Contains(s.samples[id], one) {
		s.samples[id] = append(s.samples[id], one)
	}
	if len(s.samples[id]) == 1 {
		s.sets = append(s.sets, set)
	}
}

// run tries the probes, then every sample that fits a template which they gave, and at last the digests.
func (p *prober) run(ctx context.Context, probes []*sample, digests map[string]string) error {
	if len(p.anchors) == 0 {
		return nil
	}
	if err := p.try(ctx, probes); err != nil {
		return err
	}
	var fitting []*sample
	for _, one := range p.sampler.all {
		for _, c := range p.candidates {
			if c.fits(one.text) {
				fitting = append(fitting, one)
				break
			}
		}
	}
	p.thorough = true
	if err := p.try(ctx, fitting); err != nil {
		return err
	}
	for _, member := range p.Members[:min(len(p.Members), maxTenants)] {
		if err := p.sweep(ctx, member.Table, digests); err != nil {
			return err
		}
	}
	return nil
}

func (p *prober) try(ctx context.Context, samples []*sample) error {
	for member, own := range p.byTenant(samples) {
		for _, a := range p.anchors {
			isUniqueKey := a.unique && !a.unindexed
			if isUniqueKey || p.anyAnchor {
				if err := p.fetch(ctx, member, a, p.searchFor(a, own)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// byTenant chooses the members of the family that the most samples name, and returns the samples to try on each.
// A sample that names no member is tried on all that are chosen.
func (p *prober) byTenant(samples []*sample) map[sources.Table][]*sample {
	members := map[string][]sources.Table{}
	named := map[sources.Table][]*sample{}
	var order []sources.Table
	for _, m := range p.Members {
		order = append(order, m.Table)
		for _, place := range p.places(m.Table) {
			members[place.text] = append(members[place.text], m.Table)
		}
	}
	var nameless []*sample
	for _, one := range samples {
		found := false
		for _, token := range one.tokens {
			for _, m := range members[token] {
				named[m] = append(named[m], one)
				found = true
			}
		}
		if !found {
			nameless = append(nameless, one)
		}
	}
	slices.SortStableFunc(order, func(a, b sources.Table) int { return cmp.Compare(len(named[b]), len(named[a])) })
	chosen := map[sources.Table][]*sample{}
	for _, m := range order[:min(len(order), maxTenants)] {
		chosen[m] = slices.Concat(named[m], nameless)
	}
	return chosen
}

// searchFor returns the values of an anchor that the samples may hold.
func (p *prober) searchFor(a anchor, samples []*sample) (s search) {
	// Of two columns each token is paired with each other, so only the likeliest are.
	const paired = 8
	for _, one := range samples {
		tokens := one.tokens
		if len(a.fields) == 2 {
			tokens = tokens[:min(len(tokens), paired)]
		}
		choices := make([][]sources.Value, len(a.fields))
		for i, field := range a.fields {
			for _, token := range tokens {
				choices[i] = append(choices[i], p.values(field, token)...)
			}
		}
		for _, first := range choices[0] {
			if len(choices) == 1 {
				s.add(one, first)
				continue
			}
			for _, second := range choices[1] {
				s.add(one, first, second)
			}
		}
	}
	return s
}

// fetch reads the rows that a search asks for, and credits each to the samples that wait for it.
func (p *prober) fetch(ctx context.Context, member sources.Table, a anchor, s search) error {
	size := setsPerQuery
	if !a.unique { // one value must leave room for the rows of others
		size /= 10
	}
	for sets := range slices.Chunk(s.sets, size) {
		q := sources.Query{Table: member, Match: p.names(a.fields), Fields: p.fields, Limit: rowsPerQuery}
		rows, err := sources.Collect(ctx, p.DB, q, sets...)
		if err != nil && p.DB.Transient(err) { // else the column cannot hold such text
			return err
		}
		for _, r := range rows {
			p.note(r)
			var set []sources.Value
			for _, field := range a.fields {
				set = append(set, r[field])
			}
			for _, one := range s.samples[setID(set)] {
				p.credit(one, member, a, r)
			}
		}
	}
	return nil
}

var errEnough = errors.New("enough rows")

// sweep finds the keys from which no query can be made, by spelling the first rows as they might be.
func (p *prober) sweep(ctx context.Context, member sources.Table, digests map[string]string) error {
	anchors := slices.DeleteFunc(slices.Clone(p.anchors), func(a anchor) bool { return len(a.fields) > 1 || !a.unique || a.unindexed })
	if digests == nil || len(anchors) == 0 {
		return nil
	}
	var fields []int
	for _, a := range anchors {
		fields = append(fields, a.fields[0])
	}
	found := make([]map[string]sources.Value, len(anchors))
	for i := range found {
		found[i] = map[string]sources.Value{}
	}
	left := max(sweptRows/len(p.tables)/min(len(p.Members), maxTenants), minSweptRows)
	if len(digests) == 0 {
		left = minSweptRows
	}
	err := p.DB.Sweep(ctx, member, p.names(fields), func(rows [][]sources.Value) error {
		for _, r := range rows {
			for i, v := range r {
				p.look(v, digests, found[i])
			}
		}
		left -= len(rows)
		if left <= 0 {
			return errEnough
		}
		return nil
	})
	if err != nil && !errors.Is(err, errEnough) {
		return err
	}
	for i, a := range anchors {
		var s search
		if err := p.sampler.read(ctx, slices.Sorted(maps.Keys(found[i]))); err != nil {
			return err
		}
		for key, v := range found[i] {
			for _, one := range p.sampler.byKey[key] {
				s.add(one, v)
			}
		}
		if err := p.fetch(ctx, member, a, s); err != nil {
			return err
		}
	}
	return nil
}

// look adds the keys that hold a digest of v, or v in lower case.
func (p *prober) look(v sources.Value, digests map[string]string, found map[string]sources.Value) {
	if len(found) >= 4*samplesPerShape {
		return
	}
	if lower := strings.ToLower(v.Text); lower != v.Text {
		for _, key := range p.sampler.byToken[lower] {
			found[key] = v
		}
	}
	if len(digests) > 0 {
		for _, s := range digestsOf(v) {
			if key, ok := digests[s.text]; ok {
				found[key] = v
			}
		}
	}
}

// credit counts a row for each template by which it spells a sample.
func (p *prober) credit(one *sample, member sources.Table, a anchor, r row) {
	clues := p.clues(one, a, r)
	byText := a.unique && r[a.fields[0]].Kind != sources.Integer
	isNamed := a.unique && p.namedIn(one.text)
	isLikely := len(clues) > 0 || byText || isNamed
	if !isLikely && !p.thorough {
		return
	}
	for _, parts := range spell(one.text, p.spellings(one.text, member, r), a.fields) {
		c := newCandidate(p.table, a, parts)
		if p.candidates[c.template] == nil {
			c.member = member
			p.candidates[c.template] = c
		}
		c = p.candidates[c.template]
		c.unique = c.unique || a.unique
		c.byText = c.byText || byText
		if member == c.member && len(c.rows[one]) < maxRelated {
			c.rows[one] = append(c.rows[one], r)
		}
		c.evidence[one] = append(c.evidence[one], clues...)
		for _, s := range parts {
			if c.spelt[s.placeholder] == nil {
				c.spelt[s.placeholder] = map[string]bool{}
			}
			c.spelt[s.placeholder][s.text] = true
		}
	}
}

// clues returns what a value holds of a row, beyond what its key does.
func (p *prober) clues(one *sample, a anchor, r row) (all []clue) {
	key := strings.ToLower(one.text)
	for i, v := range r {
		w := clue{column: p.fields[i], text: v.Text, number: v.Kind == sources.Integer}
		// The key of a unique text often holds just the row's id.
		isID := a.unique && slices.Equal(p.anchors[0].fields, []int{i}) && r[a.fields[0]].Kind == sources.Text
		telling := v.Kind == sources.Text && len(v.Text) >= shortestText && !strings.Contains(key, strings.ToLower(v.Text))
		if !slices.Contains(a.fields, i) && (telling || isID) && w.in(one) {
			all = append(all, w)
		}
	}
	return all
}
