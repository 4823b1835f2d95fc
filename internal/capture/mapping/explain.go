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
}

// KeyOf returns the Key of a delete.
func KeyOf(cache string, d sinks.Delete) Key {
	return Key{d.Rule, cache, d.Key, d.Field, d.Op == sinks.OpPattern}
}

// A Note says why a rule gave no key.
type Note struct {
	Rule string `json:"rule"`
	Text string `json:"text"`
}

// Explain is Run for one change at a time. It skips those that no rule covers.
func Explain(ctx context.Context, mp *keymap.Mapper, db sources.Reader, b sources.Batch, show func(Explanation) error) error {
	explain := func(op string, table sources.Table, one sources.Batch) error {
		e := Explanation{Time: b.Committed, Op: op, Table: table.String(), Keys: []Key{}}
		mp.Explain = func(rule, why string) { e.Notes = append(e.Notes, Note{rule, why}) }
		err := Run(ctx, mp, db, one, func(deletes map[string][]sinks.Delete, gaps []keymap.Gap) error {
			for _, cache := range slices.Sorted(maps.Keys(deletes)) {
				for _, d := range deletes[cache] {
					e.Keys = append(e.Keys, KeyOf(cache, d))
				}
			}
			for _, g := range gaps {
				mp.Explain(g.Rule, fmt.Sprintf("%s gap: %s", g.Kind, g.Reason))
			}
			return nil
		})
		if err != nil || len(e.Keys)+len(e.Notes) == 0 {
			return err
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
		if err := explain(op, c.Table, sources.Batch{Changes: b.Changes[i : i+1]}); err != nil {
			return err
		}
	}
	for i, g := range b.Gaps {
		if err := explain("gap", g.Table, sources.Batch{Gaps: b.Gaps[i : i+1]}); err != nil {
			return err
		}
	}
	return nil
}
