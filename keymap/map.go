package keymap

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/invalidator/invalidator/sources"
)

// A Map is the compiled rules of one source. It never changes, and may be shared.
type Map struct {
	rules   []*rule
	named   map[string]*rule
	hops    []*hop
	watches sources.Watches
	// caches are the names of all that the rules delete from.
	caches []string
	opts   Options
}

// Compile compiles the rules of one source. Its error joins a *RuleError for
// each fault.
func Compile(rules []Rule, opts Options) (*Map, error) {
	opts.Location = cmp.Or(opts.Location, time.UTC)
	m := &Map{opts: opts, named: map[string]*rule{}}
	var faults []error
	for i, spec := range rules {
		r := &rule{Rule: spec, opts: opts}
		fault := func(setting string, err error) {
			if err != nil {
				faults = append(faults, &RuleError{Rule: i, Setting: setting, Err: err})
			}
		}
		compiler{r, fault}.compile()
		m.add(r)
	}
	return m, errors.Join(faults...)
}

// add enters a compiled rule, and has its tables watched, with those that it depends on.
func (m *Map) add(r *rule) {
	m.rules = append(m.rules, r)
	m.named[r.Name] = r
	m.hops = append(m.hops, r.hops...)
	for _, c := range r.Caches {
		if !slices.Contains(m.caches, c.Name) {
			m.caches = append(m.caches, c.Name)
		}
		r.outputs = append(r.outputs, slices.Index(m.caches, c.Name))
	}
	watch := func(r *rule, joined bool) {
		for _, t := range r.Tables {
			m.watches = append(m.watches, sources.Watch{Table: t, Fields: r.fields, Changed: r.narrows(), InJoin: joined})
		}
	}
	watch(r, false)
	for _, h := range r.hops {
		watch(h.watcher, true)
	}
}

// Watches returns what the source must be asked for.
func (m *Map) Watches() sources.Watches { return m.watches }

func (m *Map) find(ruleName, cache string) (r *rule, prefix string, err error) {
	if r := m.named[ruleName]; r != nil {
		for _, c := range r.Caches {
			if c.Name == cache {
				return r, c.Prefix, nil
			}
		}
	}
	return nil, "", fmt.Errorf("there is no rule %q for cache %q", ruleName, cache)
}
