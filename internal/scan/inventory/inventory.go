// Package inventory groups the keys of a cache by their shape.
package inventory

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/murmur3"

	"github.com/invalidator/invalidator/internal/repair"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
)

// The bounds of big, hot and warm.
const (
	BigBytes = 100 << 10
	HotIdle  = time.Minute
	WarmIdle = time.Hour
)

// A Group is the keys of one shape.
type Group struct {
	Cache string `json:"cache"`
	Shape string `json:"shape"`
	// Rule is the one that deletes them, if any does.
	Rule string `json:"rule"`
	// Excluded says that they are never deleted, by exclude_keys.
	Excluded bool  `json:"excluded,omitempty"`
	Keys     int64 `json:"keys"`
	Bytes    int64 `json:"bytes"`
	Big      int64 `json:"big"`
	NoTTL    int64 `json:"no_ttl"`
	// These three are 0 if the server does not tell idle times.
	Hot  int64 `json:"hot"`
	Warm int64 `json:"warm"`
	Cold int64 `json:"cold"`

	Biggest      string `json:"biggest"`
	BiggestBytes int64  `json:"biggest_bytes"`

	// examples are those with the least hashes, and so a sample that is the same each time.
	examples []example
}

// maxExamples are kept of a group, of at most maxExampleBytes each.
const (
	maxExamples     = 16
	maxExampleBytes = 300
)

type example struct {
	hash uint64
	key  string
}

// Examples returns a few of its keys.
func (g Group) Examples() (keys []string) {
	for _, e := range g.examples {
		keys = append(keys, e.key)
	}
	return keys
}

func (g *Group) addExample(e example) {
	i, known := slices.BinarySearchFunc(g.examples, e, func(a, b example) int { return cmp.Compare(a.hash, b.hash) })
	if !known && i < maxExamples {
		g.examples = slices.Insert(g.examples[:min(len(g.examples), maxExamples-1)], i, e)
	}
}

// groupOf returns the group of just one key.
func groupOf(e sinks.Entry) Group {
	g := Group{Keys: 1, Bytes: e.Bytes, Biggest: e.Key, BiggestBytes: e.Bytes}
	if len(e.Key) <= maxExampleBytes {
		g.examples = []example{{murmur3.StringSum64(e.Key), e.Key}}
	}
	if e.Bytes >= BigBytes {
		g.Big++
	}
	if e.TTL < 0 {
		g.NoTTL++
	}
	switch {
	case e.Idle < 0:
	case e.Idle < HotIdle:
		g.Hot++
	case e.Idle < WarmIdle:
		g.Warm++
	default:
		g.Cold++
	}
	return g
}

func (g *Group) add(o Group) {
	for _, e := range o.examples {
		g.addExample(e)
	}
	if o.Keys > 0 && o.BiggestBytes >= g.BiggestBytes {
		g.Biggest = o.Biggest
		g.BiggestBytes = o.BiggestBytes
	}
	g.Keys += o.Keys
	g.Bytes += o.Bytes
	g.Big += o.Big
	g.NoTTL += o.NoTTL
	g.Hot += o.Hot
	g.Warm += o.Warm
	g.Cold += o.Cold
}

// A cover is what accounts for a key.
type cover struct {
	rule     string
	excluded bool
}

// A Census is one scan of a cache.
type Census struct {
	Cache   string
	Scanner *scan.Scanner
	Planner *repair.Planner
	// Details asks for sizes, TTLs and idle times too.
	Details bool
	// Most, if set, is after about how many keys it stops.
	Most int
	// Progress, if set, is told of each page's keys.
	Progress func(keys int)
}

var errEnough = errors.New("enough keys")

// walk visits each key, and what accounts for it.
func (c Census) walk(ctx context.Context, visit func(sinks.Entry, cover)) error {
	covers := coverage(ctx, c.Planner, c.Cache)
	seen := 0
	err := c.Scanner.Walk(ctx, sinks.Listing{Details: c.Details}, func(entries []sinks.Entry) error {
		for _, e := range entries {
			by := cover{excluded: c.Planner.Config.Caches[c.Cache].Excludes(e.Key)}
			if !by.excluded {
				by.rule = covers(e.Key)
			}
			visit(e, by)
		}
		if c.Progress != nil {
			c.Progress(len(entries))
		}
		seen += len(entries)
		if c.Most > 0 && seen >= c.Most {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// Groups returns those of the cache, the largest first.
func (c Census) Groups(ctx context.Context) ([]Group, error) {
	byCover := map[cover]*Shapes{}
	err := c.walk(ctx, func(e sinks.Entry, by cover) {
		if byCover[by] == nil {
			byCover[by] = &Shapes{}
		}
		byCover[by].Add(e)
	})
	var groups []Group
	for by, shapes := range byCover {
		for _, g := range shapes.Groups() {
			g.Cache = c.Cache
			g.Rule = by.rule
			g.Excluded = by.excluded
			groups = append(groups, g)
		}
	}
	slices.SortFunc(groups, func(a, b Group) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), mostKeysFirst(a, b)) })
	return groups, err
}

// Count returns how many keys a rule covers, among all that are not excluded.
func (c Census) Count(ctx context.Context) (covered, all int, err error) {
	err = c.walk(ctx, func(_ sinks.Entry, by cover) {
		if !by.excluded {
			all++
		}
		if by.rule != "" {
			covered++
		}
	})
	return covered, all, err
}

// coverage returns a function that names the rule of a key. Exact shapes come
// first; a template with free text is taken to cover all that it might.
func coverage(ctx context.Context, planner *repair.Planner, cache string) func(key string) string {
	var exact, loose []scan.Target
	for _, r := range planner.Config.RulesFor(cache) {
		targets, err := planner.Targets(ctx, r.Name, cache, keymap.Scope{})
		closed := slices.DeleteFunc(slices.Clone(targets), func(t scan.Target) bool { return t.Loose != nil })
		exact = append(exact, closed...)
		if err != nil || len(closed) < len(targets) {
			for _, shape := range planner.Config.Sources[r.Source].Map.Outlines(r.Name, cache) {
				loose = append(loose, scan.Target{Rule: r.Name, Shape: shape})
			}
		}
	}
	all := slices.Concat(exact, loose)
	index := scan.NewIndex(all)
	return func(key string) string {
		first := len(all)
		for i := range index.Fitting(key) {
			first = min(first, i)
		}
		if first == len(all) {
			return ""
		}
		return all[first].Rule
	}
}
