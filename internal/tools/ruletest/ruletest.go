// Package ruletest runs the tests that rules carry. It needs no server.
package ruletest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/capture/mapping"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/docpath"
)

// A Result is how one test went.
type Result struct {
	Rule     string   `json:"rule"`
	Name     string   `json:"name"`
	Place    string   `json:"place"`
	Passed   bool     `json:"passed"`
	Expected []string `json:"expected"`
	Actual   []string `json:"actual"`
	// Notes say why there was no key, or a gap.
	Notes []string `json:"notes,omitempty"`
}

// Run runs every test of cfg.
func Run(cfg *config.Config) []Result {
	results := []Result{}
	for _, rule := range cfg.Rules {
		for i, test := range rule.Tests {
			r := run(cfg.Sources[rule.Source], rule, test)
			r.Rule = rule.Name
			r.Name = cmp.Or(test.Name, fmt.Sprint("test ", i+1))
			r.Place = test.Place
			results = append(results, r)
		}
	}
	return results
}

// run takes the change of one test through its rule, and answers the queries from the test's own rows.
func run(source *config.Source, rule *config.Rule, test *config.Test) (r Result) {
	mapper := source.Map.NewMapper()
	rows := reader{source.Kind().SQL}
	mapper.Only = rule.Name
	mapper.Explain = func(_, why string) { r.Notes = append(r.Notes, why) }
	watch, watched := source.Map.Watches().For(test.At)
	if !watched {
		r.Notes = append(r.Notes, "the rule neither covers nor depends on "+test.At.String())
	}
	change := sources.Change{Table: test.At, Before: rows.row(test.Before, watch.Fields), After: rows.row(test.After, watch.Fields)}
	if test.Before != nil && test.After != nil {
		change.Changed = rows.changed(test.Before, test.After, "")
	}
	link(&change)
	mapper.UseSchema(&schema{tables: []sources.Table{test.At}, columns: rows.columns})
	mapper.Add(&change)
	for joins := mapper.Joins(); len(joins) > 0; joins = mapper.Joins() {
		for _, j := range joins {
			found := rows.found(rule, test, j)
			for _, row := range found {
				mapper.AddFound(j, row, func() {})
			}
			mapper.Conclude(j, len(found), nil)
		}
	}

	byCache, gaps := mapper.Take()
	for _, deletes := range byCache {
		for _, d := range deletes {
			r.add(d, test.Cached)
		}
	}
	for _, g := range gaps {
		r.Notes = append(r.Notes, "gap: "+g.Reason)
	}
	r.Expected = set(test.Keys)
	r.Actual = set(r.Actual)
	r.Passed = watched && len(gaps) == 0 && slices.Equal(r.Expected, r.Actual)
	return r
}

// add notes what one delete comes to, with such values in the cache.
func (r *Result) add(d sinks.Delete, cached map[string]string) {
	deletes := []sinks.Delete{d}
	if d.Op != d.Op.Base() {
		var err error
		deletes, err = keymap.Complete(d, func(key string) []string {
			if value, ok := cached[key]; ok {
				return []string{value}
			}
			r.Notes = append(r.Notes, fmt.Sprintf("the test's cached has no %q", key))
			return nil
		})
		if err != nil {
			r.Actual = append(r.Actual, "refused: "+err.Error())
		}
	}
	for _, d := range deletes {
		r.Actual = append(r.Actual, mapping.KeyOf("", d).Expected())
	}
}

func set(keys []string) []string {
	return append([]string{}, slices.Compact(slices.Sorted(slices.Values(keys)))...)
}

// found returns the rows that a test gives for a query. A link table always has one.
func (r reader) found(rule *config.Rule, test *config.Test, j *keymap.Join) (rows [][]sources.Value) {
	own := slices.ContainsFunc(rule.Tables, j.Query.Table.Fits)
	if j.Any != nil && (!own || slices.Contains(j.Query.Fields, anyColumn)) {
		return [][]sources.Value{slices.Repeat([]sources.Value{anyValue}, len(j.Query.Fields))}
	}
	for _, n := range test.Lookup {
		fields := j.Query.Fields
		if j.Any == nil {
			fields = lookupFields(rule.Lookup, n, fields)
		}
		rows = append(rows, r.row(n, fields))
	}
	return rows
}

// lookupFields lets a row of a MongoDB lookup go by the names that keys use, as
// well as by its paths.
func lookupFields(l *config.Lookup, row *config.Node, paths []string) []string {
	fields := slices.Clone(paths)
	for name, path := range l.Fields {
		if _, ok := row.Field(name); ok {
			fields[slices.Index(paths, path)] = name
		}
	}
	return fields
}

// A reader reads the rows of tests as a source would. What they leave out is NULL.
type reader struct{ columns bool }

func (r reader) row(n *config.Node, fields []string) []sources.Value {
	if n == nil {
		return nil
	}
	row := make([]sources.Value, len(fields))
	for i, field := range fields {
		path := strings.Split(field, ".")
		for _, name := range n.Names() {
			if r.columns && strings.EqualFold(name, path[0]) {
				path[0] = name
			}
		}
		row[i] = docpath.Resolve(n, path)
	}
	return row
}

func (r reader) changed(before, after *config.Node, prefix string) []string {
	changed := []string{}
	for _, name := range set(append(before.Names(), after.Names()...)) {
		x, inBefore := before.Field(name)
		y, inAfter := after.Field(name)
		switch both := inBefore && inAfter; {
		case both && x.Equal(y):
		case both && !r.columns && len(x.Names()) > 0 && len(y.Names()) > 0:
			changed = append(changed, r.changed(x, y, prefix+name+".")...)
		default:
			changed = append(changed, prefix+name)
		}
	}
	return changed
}
