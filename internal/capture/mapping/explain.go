package mapping

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// An Explanation is what the rules make of one change or gap.
type Explanation struct {
	Time  time.Time `json:"time"`
	Op    string    `json:"op"`
	Table string    `json:"table"`
	Keys  []Key     `json:"keys"`
	Notes []Note    `json:"notes,omitempty"`
}

// A Key is a delete as commands show it.
type Key struct {
	Rule    string `json:"rule"`
	Cache   string `json:"cache"`
	Key     string `json:"key"`
	Field   string `json:"field,omitempty"`
	Pattern bool   `json:"pattern,omitempty"`
	// Members says that the members of the key go, each behind MemberPrefix, and Bump that it is a counter.
	Members      bool   `json:"members,omitempty"`
	MemberPrefix string `json:"member_prefix,omitempty"`
	Bump         bool   `json:"bump,omitempty"`
	// Draft says that cached values are yet to be put in.
	Draft bool `json:"draft,omitempty"`
}

// KeyOf returns the Key of a delete.
func KeyOf(cache string, d sinks.Delete) Key {
	op := d.Op.Base()
	k := Key{Rule: d.Rule, Cache: cache, Key: d.Key, Pattern: op == sinks.OpPattern, Bump: op == sinks.OpBump, Draft: op != d.Op}
	if op == sinks.OpMembers {
		k.Members = true
		k.MemberPrefix = d.Field
	}
	if op == sinks.OpField {
		k.Field = d.Field
	}
	return k
}

// Expected returns k as the test of a rule lists it.
func (k Key) Expected() string {
	switch {
	case k.Members:
		return "members_of " + k.Key
	case k.Bump:
		return "bump " + k.Key
	case k.Field != "":
		return k.Key + " " + k.Field
	}
	return k.Key
}

// A Note says why a rule gave no key.
type Note struct {
	Rule string `json:"rule"`
	Text string `json:"text"`
}

// Explain maps one change at a time, and waits for its lookups. It skips those that no rule covers.
func Explain(ctx context.Context, mp *keymap.Mapper, db sources.Reader, b sources.Batch, show func(Explanation) error) error {
	mp.UseSchema(b.Schema)
	explain := func(op string, table sources.Table, add func()) error {
		e := Explanation{Time: b.Committed, Op: op, Table: table.String(), Keys: []Key{}}
		mp.Explain = func(rule, why string) { e.Notes = append(e.Notes, Note{rule, why}) }
		add()
		Resolve(ctx, mp, db)
		deletes, gaps := mp.Take()
		for _, cache := range slices.Sorted(maps.Keys(deletes)) {
			for _, d := range deletes[cache] {
				e.Keys = append(e.Keys, KeyOf(cache, d))
			}
		}
		for _, g := range gaps {
			mp.Explain(g.Rule, fmt.Sprintf("%s gap: %s", g.Kind, g.Reason))
		}
		if ctx.Err() != nil || len(e.Keys)+len(e.Notes) == 0 {
			return ctx.Err()
		}
		return show(e)
	}
	for i, c := range b.Changes {
		op := "update"
		if c.Before == nil {
			op = "insert"
		} else if c.After == nil {
			op = "delete"
		}
		if err := explain(op, c.Table, func() { mp.Add(&b.Changes[i]) }); err != nil {
			return err
		}
	}
	for _, g := range b.Gaps {
		if err := explain("gap", g.Table, func() { mp.AddGap(g) }); err != nil {
			return err
		}
	}
	return nil
}

// Resolve runs each of a mapper's lookups once, and those that they call for.
func Resolve(ctx context.Context, mp *keymap.Mapper, db sources.Reader) {
	for joins := mp.Joins(); len(joins) > 0; joins = mp.Joins() {
		for _, j := range joins {
			sets := j.Any
			if sets == nil {
				sets = [][]sources.Value{j.Args}
			}
			for part := range slices.Chunk(sets, maxSets) {
				r := ask(ctx, db, j, j.Any != nil, part).resolution([][]*keymap.Join{{j}})
				for last := false; !last; {
					last = r.next(mp, func() {})
				}
				r.close()
			}
		}
	}
}
