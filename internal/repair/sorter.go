package repair

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/sinks"
)

// A sorter gives the keys that one scan finds to the passes whose scopes hold them.
type sorter struct {
	cache *apply.Cache
	// passes has, for each of the targets, those that look for it, by node.
	targets []scan.Target
	passes  []map[string]*pass
	index   scan.Index
	// others are the closed targets of all the cache's rules. A key that one of them describes is not in doubt.
	others     []scan.Target
	otherIndex scan.Index
	// found has the keys of this scan for each pass.
	found map[*pass]*keySet
}

// A claim is a pass, and a target of its own that a key fits.
type claim struct {
	*pass
	target *scan.Target
}

// newSorter returns one for some passes. Those that differ only in their node share their targets.
func newSorter(cache *apply.Cache, passes []*pass) *sorter {
	s := &sorter{cache: cache, found: map[*pass]*keySet{}}
	byNode := map[string]map[string]*pass{} // by id
	for _, p := range passes {
		if byNode[p.id] == nil {
			byNode[p.id] = map[string]*pass{}
			for _, t := range p.targets {
				s.targets = append(s.targets, t)
				s.passes = append(s.passes, byNode[p.id])
			}
		}
		byNode[p.id][p.node] = p
		s.found[p] = &keySet{}
	}
	s.index = scan.NewIndex(s.targets)
	return s
}

func (s *sorter) knowOthers(ctx context.Context, closed []scan.Target) (err error) {
	s.others, err = s.cache.Scanner.Bind(ctx, closed)
	s.otherIndex = scan.NewIndex(s.others)
	return err
}

func (s *sorter) nodes() []string {
	nodes := map[string]bool{}
	for p := range s.found {
		nodes[p.node] = true
	}
	return slices.Sorted(maps.Keys(nodes))
}

// sort takes a page of the scan.
func (s *sorter) sort(page []sinks.Entry) error {
	var sure, loose []claim
	for _, e := range page {
		sure = sure[:0]
		loose = loose[:0]
		for i := range s.index.Fitting(e.Key) {
			c := claim{s.passes[i][e.Node], &s.targets[i]}
			switch {
			case c.pass == nil, c.target.Follow == nil && s.cache.Excludes(e.Key):
			case c.target.Loose != nil:
				loose = append(loose, c)
			case c.purpose == toPurge:
				sure = append(sure, c)
			}
		}
		if len(sure) > 0 {
			s.giveSure(e.Key, sure, loose)
		} else if len(loose) > 0 {
			s.giveLoose(e.Key, loose)
		}
	}
	return nil
}

// giveSure has one pass delete a key for all that claim it. There are two exceptions:
//   - A counter or a set is followed by each pass that knows it for one, and deleted by none.
//   - If no pass deletes a hash whole, each deletes its own fields.
func (s *sorter) giveSure(key string, sure, loose []claim) {
	follows := slices.ContainsFunc(sure, func(c claim) bool { return c.target.Follow != nil })
	var owner claim
	for _, c := range sure {
		if !follows && c.target.Fields == nil && (owner.pass == nil || c.isQuickerThan(owner.pass)) {
			owner = c
		}
	}
	if owner.pass != nil {
		s.list(owner.pass, item{key: key})
		s.share(owner.pass, slices.Concat(sure, loose))
		return
	}
	for _, c := range sure {
		switch {
		case c.target.Follow != nil:
			s.list(c.pass, item{op: c.target.Follow.Op, key: key, field: c.target.Follow.Field})
		case !follows:
			s.list(c.pass, item{key: key, hash: true})
		}
	}
}

// giveLoose takes a key that fits only templates with free text.
func (s *sorter) giveLoose(key string, loose []claim) {
	// A key that a closed template describes is some rule's, and may go if that would delete it whole.
	other := s.otherIndex.Find(key)
	described := other >= 0
	mayGo := described && s.others[other].Follow == nil && s.others[other].Fields == nil
	var owner *pass
	for _, c := range loose {
		switch {
		case c.purpose == toCheck, !described && (c.earlier == nil || c.earlier.mayHave(key)):
			c.scanned = true
			c.doubts.add(key)
		case !mayGo, c.purpose != toPurge:
		case owner == nil || c.isQuickerThan(owner):
			owner = c.pass
		}
	}
	if owner != nil {
		s.list(owner, item{key: key})
		s.share(owner, loose)
	}
}

// list passes over a key that an earlier scan for the same pass has found.
func (s *sorter) list(p *pass, it item) {
	p.scanned = true
	if p.listFailure != nil || p.seen.has(it.key) {
		return
	}
	p.listFailure = p.sure.items.push(it)
	if p.listFailure == nil {
		s.found[p].addIfRoomy(it.key)
	}
}

func (s *sorter) share(owner *pass, claims []claim) {
	for _, c := range claims {
		if c.pass == owner || c.purpose != toPurge {
			continue
		}
		c.scanned = true
		c.listFailure = cmp.Or(c.listFailure, owner.listFailure)
		if !slices.Contains(c.sharers, owner) {
			c.sharers = append(c.sharers, owner)
		}
	}
}

// end tells each pass how the scan of its node went.
func (s *sorter) end(err error) {
	failed, byNode := errors.AsType[sinks.NodeErrors](err)
	changed := slices.DeleteFunc(slices.Sorted(maps.Keys(failed)), func(node string) bool { return !errors.Is(failed[node], sinks.ErrChanged) })
	for p, found := range s.found {
		if byNode {
			p.listFailure = cmp.Or(p.listFailure, failed[p.node])
		} else {
			p.listFailure = cmp.Or(p.listFailure, err)
		}
		if errors.Is(p.listFailure, sinks.ErrChanged) {
			p.strayed = changed
		}
		p.doubts.seal()
		found.addAll(p.seen)
		p.seen = found
		if p.listFailure == nil {
			p.scanned = true
			p.seen.release()
		} else {
			p.seen.seal()
		}
	}
}
