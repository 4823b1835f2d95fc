// Package audit compares cached values with the rows that they were made from.
//
// A difference is usually a delete on its way. It counts as stale only if neither
// side changes while the worker twice finishes all that was committed.
package audit

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A Report is what an audit found.
type Report struct {
	// Compared counts, by rule, the cached values that could be judged.
	Compared map[string]int `json:"compared"`
	// PassedOver counts the others, by rule and reason.
	PassedOver map[string]map[string]int `json:"passed_over"`
	Stale      []Finding                 `json:"stale"`
	Orphans    []Orphan                  `json:"orphans,omitempty"`
}

// NewReport returns an empty one.
func NewReport() Report {
	return Report{Compared: map[string]int{}, PassedOver: map[string]map[string]int{}, Stale: []Finding{}}
}

func (r Report) count(rule string, v verdict) {
	if v >= equal {
		r.Compared[rule]++
		return
	}
	if r.PassedOver[rule] == nil {
		r.PassedOver[rule] = map[string]int{}
	}
	r.PassedOver[rule][v.why()]++
}

// A Finding is one stale copy.
type Finding struct {
	Rule  string `json:"rule"`
	Cache string `json:"cache"`
	Node  string `json:"node"`
	Key   string `json:"key"`
}

// StaleOf counts the findings of a rule.
func (r Report) StaleOf(rule string) (n int) {
	for _, f := range r.Stale {
		if f.Rule == rule {
			n++
		}
	}
	return n
}

// An auditor compares the keys of one source's rules.
type auditor struct {
	sys    *system.System
	source *capture.Source
}

// A subject is one key, and how to find its row.
type subject struct {
	template *keymap.Template
	identity []sources.Value
	cache    string
	key      string
}

// templates returns those of t that are audited, and whose rows can be found again.
func (a auditor) templates(t sources.Table) []*keymap.Template {
	return slices.DeleteFunc(a.source.Settings.Map.Templates(t), func(t *keymap.Template) bool {
		inJSON := func(i int) bool { return a.source.Settings.Kind().SQL && strings.Contains(t.Fields[i], ".") }
		return len(t.Audit)+len(t.Contains) == 0 || len(t.Identity) == 0 || slices.ContainsFunc(t.Identity, inJSON)
	})
}

// subjects returns the keys of a row in the order of t.Fields.
func subjects(t *keymap.Template, row []sources.Value) (all []subject) {
	identity := make([]sources.Value, len(t.Identity))
	for i, field := range t.Identity {
		identity[i] = row[field]
		if row[field].Kind == sources.List {
			return nil
		}
	}
	for _, c := range t.Caches {
		keys, _ := t.Render(row, c) // what has no key is the worker's gap
		for _, key := range keys {
			all = append(all, subject{t, identity, c.Name, key})
		}
	}
	return all
}

// judge compares a copy with its row, which is nil if there is none.
func (a auditor) judge(s subject, item sinks.Item, row []sources.Value) (v verdict, who suspect) {
	return compare(s.template, item, row, a.source.Settings.Location), suspect{s, copyOf(s.cache, item), fmt.Sprint(row)}
}

// queryOf returns the query for the row of a key, which also shows whether there are several.
func queryOf(t *keymap.Template) sources.Query {
	q := sources.Query{Table: t.Table, Fields: t.Fields, Limit: 2}
	for _, field := range t.Identity {
		q.Match = append(q.Match, t.Fields[field])
	}
	return q
}

// look reads the copies of a key and then its row, on the primary, and counts them in r.
func (a auditor) look(ctx context.Context, s subject, r Report) (suspects []suspect, err error) {
	items, err := a.sys.Cache(s.cache).Sink.Read(ctx, []string{s.key})
	if err != nil || len(items) == 0 {
		return nil, err
	}
	t := s.template
	rows, err := sources.Collect(ctx, a.source.Reader(), queryOf(t), s.identity)
	if err != nil {
		return nil, err
	}
	var row []sources.Value
	switch {
	case len(rows) > 1: // a key that several rows share has no one row to equal
		return nil, nil
	case len(rows) == 1:
		row = rows[0]
	case strings.Contains(t.Text, "|"): // a filter, such as lower, may give the key to a row that the query does not find
		return nil, nil
	}
	for _, item := range items {
		v, who := a.judge(s, item, row)
		if len(rows) > 0 || v >= equal {
			r.count(t.Rule, v)
		}
		if v == different {
			suspects = append(suspects, who)
		}
	}
	return suspects, nil
}
