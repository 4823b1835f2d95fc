// Package derive works out the rules of a key from the queries that fill it. The rules may
// delete more than they must, and never less. The worker does not use it.
//
// It goes in four steps:
//   - query.go finds the placeholders, and has the package syntax parse the text;
//   - analysis.go resolves each name, and notes for each use of a table what its rows must equal to matter;
//   - reach.go follows those equalities from each use to the key's placeholders;
//   - rules.go writes a rule for each use that has them, and a dependency for each that leads there.
package derive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/tools/ruletext"
	"github.com/invalidator/invalidator/keymap/template"
	"github.com/invalidator/invalidator/sources"
)

// A Deriver works on one database, and remembers what that has said. It is for one goroutine.
type Deriver struct {
	Dictionary sources.Dictionary
	// Postgres says which SQL the queries are in, and Home is as in a sources.Dictionary.
	Postgres bool
	Home     string

	relations map[sources.Table]*sources.Relation
	functions map[call]sources.Function
}

// A Request is a key, and all that its value is made from.
type Request struct {
	// Key is a template, and Queries hold its placeholders.
	Key     string
	Queries []string
	// Name is that of the first rule. By default it comes from the key.
	Name string
	// Wildcards has the glob for each placeholder whose form is known.
	Wildcards map[string]string
}

// Unknown stands in a query for a value that is not known, and that is the same for all keys.
const Unknown = "{?}"

// Derive returns the rules of a key, without tests.
func (d *Deriver) Derive(ctx context.Context, r Request) ([]ruletext.Rule, error) {
	key, err := parseKey(r.Key)
	if err != nil {
		return nil, err
	}
	a := d.newAnalysis(ctx, key)
	for _, text := range r.Queries {
		a.read(text)
	}
	switch {
	case a.err != nil:
		return nil, a.err
	case len(a.uses) == 0:
		return nil, errors.New("the query reads no table, so no row can change its result")
	}
	findWays(a.uses)
	return a.rules(r)
}

// Tables returns those that a query reads, or why it has no rules. A query that passes changes nothing, locks nothing and calls no stored function.
func (d *Deriver) Tables(ctx context.Context, query string) (tables []sources.Table, _ error) {
	a := d.newAnalysis(ctx, nil)
	a.read(query)
	if a.err == nil && a.locks {
		return nil, errors.New("it locks rows")
	}
	for _, u := range a.uses {
		tables = append(tables, u.table.Table)
	}
	return tables, a.err
}

// Integers returns the placeholders of a key that a query compares with an integer column. It leaves any fault for Derive to report.
func (d *Deriver) Integers(ctx context.Context, key, query string) map[string]bool {
	segments, _ := parseKey(key)
	a := d.newAnalysis(ctx, segments)
	a.read(query)
	return a.integers
}

// A keyTemplate is the segments of a key.
type keyTemplate []template.Segment

func parseKey(text string) (keyTemplate, error) {
	segments, err := template.Parse(text)
	for _, s := range segments {
		if strings.HasPrefix(s.Name, "$") {
			err = fmt.Errorf("{%s} is no value of a query; write the text that it stands for", s.Name)
		}
	}
	if text == "" {
		err = errors.New("it is empty")
	}
	if err != nil {
		return nil, fmt.Errorf("the key: %w", err)
	}
	return segments, nil
}

// names returns those of its placeholders, each once.
func (k keyTemplate) names() (names []string) {
	for _, s := range k {
		if s.Name != "" && !slices.Contains(names, s.Name) {
			names = append(names, s.Name)
		}
	}
	return names
}

// filters returns the names of all that are applied to a placeholder.
func (k keyTemplate) filters(name string) (names []string) {
	for _, s := range k {
		for _, c := range s.Calls {
			if s.Name == name {
				names = append(names, c.Name)
			}
		}
	}
	return names
}

// relation returns nil if the user sees none of that name.
func (d *Deriver) relation(ctx context.Context, name sources.Table) (*sources.Relation, error) {
	if rel, known := d.relations[name]; known {
		return rel, nil
	}
	if d.relations == nil {
		d.relations = map[sources.Table]*sources.Relation{}
	}
	rel, found, err := d.Dictionary.Relation(ctx, d.Home, name)
	if err != nil {
		return nil, err
	}
	d.relations[name] = nil
	if found {
		d.relations[name] = &rel
	}
	return d.relations[name], nil
}

type call struct {
	schema, name string
	args         int
}

func (d *Deriver) function(ctx context.Context, c call) (sources.Function, error) {
	if f, known := d.functions[c]; known {
		return f, nil
	}
	if d.functions == nil {
		d.functions = map[call]sources.Function{}
	}
	f, err := d.Dictionary.Function(ctx, c.schema, c.name, c.args)
	if err == nil {
		d.functions[c] = f
	}
	return f, err
}
