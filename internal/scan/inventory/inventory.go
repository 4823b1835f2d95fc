// Package inventory groups the keys of a cache by their shape.
package inventory

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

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
}

func groupOf(e sinks.Entry) Group {
	g := Group{Keys: 1, Bytes: e.Bytes, Biggest: e.Key, BiggestBytes: e.Bytes}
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
	if o.Keys > 0 && o.BiggestBytes >= g.BiggestBytes {
		g.Biggest, g.BiggestBytes = o.Biggest, o.BiggestBytes
	}
	g.Keys, g.Bytes, g.Big, g.NoTTL = g.Keys+o.Keys, g.Bytes+o.Bytes, g.Big+o.Big, g.NoTTL+o.NoTTL
	g.Hot, g.Warm, g.Cold = g.Hot+o.Hot, g.Warm+o.Warm, g.Cold+o.Cold
}

// A cover is what accounts for a key.
type cover struct {
	rule     string
	excluded bool
}

// Take scans a cache, and returns its groups, the largest first.
func Take(ctx context.Context, cache string, scanner *scan.Scanner, planner *repair.Planner, progress func(keys int)) ([]Group, error) {
	covers := coverage(ctx, planner, cache)
	byCover := map[cover]*tree{}
	err := scanner.Walk(ctx, sinks.Listing{Details: true}, func(entries []sinks.Entry) error {
		for _, e := range entries {
			by := cover{excluded: planner.Config.Caches[cache].Excludes(e.Key)}
			if !by.excluded {
				by.rule = covers(e.Key)
			}
			if byCover[by] == nil {
				byCover[by] = &tree{}
			}
			byCover[by].add(segments(e.Key), groupOf(e), maxFamilies)
		}
		progress(len(entries))
		return nil
	})
	var groups []Group
	for by, t := range byCover {
		t.each("", func(shape string, g Group) {
			g.Cache, g.Shape = cache, shape
			g.Rule, g.Excluded = by.rule, by.excluded
			groups = append(groups, g)
		})
	}
	slices.SortFunc(groups, func(a, b Group) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Shape, b.Shape)) })
	return groups, err
}

// coverage returns a function that names the rule of a key. Exact shapes come
// first; a template with free text is taken to cover all that it might.
func coverage(ctx context.Context, planner *repair.Planner, cache string) func(key string) string {
	var exact, loose []scan.Target
	for _, r := range planner.Config.Rules {
		targets, err := planner.Targets(ctx, r.Name, cache, keymap.Scope{})
		closed := slices.DeleteFunc(slices.Clone(targets), func(t scan.Target) bool { return t.Loose != nil })
		if exact = append(exact, closed...); err != nil || len(closed) < len(targets) {
			for _, shape := range planner.Config.Sources[r.Source].Map.Outlines(r.Name, cache) {
				loose = append(loose, scan.Target{Rule: r.Name, Shape: shape})
			}
		}
	}
	all := slices.Concat(exact, loose)
	return func(key string) string {
		for _, t := range all {
			if strings.HasPrefix(key, t.Prefix) && t.Fits(key) {
				return t.Rule
			}
		}
		return ""
	}
}
