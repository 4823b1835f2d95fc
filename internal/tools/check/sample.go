package check

import (
	"context"
	"slices"

	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/capture/mapping"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

const (
	sampleRows = 200
	// lookupRows are fewer, since each costs a query.
	lookupRows = 20
	sampleKeys = 1000
	// sampleTables keeps a rule over a thousand shards quick.
	sampleTables = 3
)

// A Sample is how one template fared on real rows.
type Sample struct {
	Rule     string `json:"rule"`
	Table    string `json:"table"`
	Template string `json:"template"`
	Field    string `json:"field,omitempty"`
	Cache    string `json:"cache"`
	Keys     int    `json:"keys"`
	Cached   int    `json:"cached"`
	// If none is cached, Example is one of the keys and Nearest are those like it that are.
	Example string   `json:"example,omitempty"`
	Nearest []string `json:"nearest,omitempty"`
	Outcome Outcome  `json:"outcome"`
}

// An Outcome is what the cache says of a template or a rule.
type Outcome string

// The outcomes. Refuted is a cache that holds keys, and none of those that rows gave.
const (
	Confirmed Outcome = "confirmed"
	Refuted   Outcome = "refuted"
	NotTried  Outcome = "not tried"
)

// sampleRule tries each template. One that is refuted refutes the rule, and only all confirm it.
func (c *checker) sampleRule(ctx context.Context, source *capture.Source, rule *config.Rule, tables []sources.TableInfo) Outcome {
	tables = rule.TablesAmong(tables)
	var outcomes []Outcome
	for _, key := range rule.Spec.Keys {
		first := len(c.Samples)
		for _, t := range tables[:min(len(tables), sampleTables)] {
			if err := c.sample(ctx, source, rule.Spec, key, t.Table); err != nil {
				c.add("rule "+rule.Name, sources.Problem{
					Warning: true,
					What:    "it was not tried on real rows: " + err.Error(),
					Remedy:  "mend the other problems first",
				})
			}
		}
		for _, cache := range rule.Cache {
			outcome := NotTried
			for _, s := range c.Samples[first:] {
				if s.Cache == cache && outcome != Confirmed && s.Outcome != NotTried {
					outcome = s.Outcome
				}
			}
			outcomes = append(outcomes, outcome)
		}
	}
	for _, worst := range []Outcome{Refuted, NotTried} {
		if slices.Contains(outcomes, worst) {
			return worst
		}
	}
	return Confirmed
}

// sample takes some rows of a table through one template, and looks for their keys in each of the rule's caches.
func (c *checker) sample(ctx context.Context, source *capture.Source, rule keymap.Rule, key keymap.Key, table sources.Table) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	byCache, err := c.render(ctx, source, rule, key, table)
	if err != nil {
		return err
	}
	for _, cache := range rule.Caches {
		if c.away[cache.Name] {
			continue
		}
		deletes := byCache[cache.Name]
		deletes = deletes[:min(len(deletes), sampleKeys)]
		s := Sample{
			Rule:     rule.Name,
			Table:    table.String(),
			Template: key.String(),
			Field:    key.Field,
			Cache:    cache.Name,
			Keys:     len(deletes),
			Outcome:  NotTried,
		}
		if err := c.search(ctx, &s, deletes); err != nil {
			return err
		}
		c.Samples = append(c.Samples, s)
	}
	return nil
}

// render takes some rows through one template as the worker would, had they just been inserted.
func (c *checker) render(ctx context.Context, source *capture.Source, rule keymap.Rule, key keymap.Key, table sources.Table) (map[string][]sinks.Delete, error) {
	rule.Keys = []keymap.Key{key}
	rule.DependsOn = nil
	m, err := source.Settings.Compile(rule)
	if err != nil {
		return nil, err
	}
	watch, _ := m.Watches().For(table)
	q := sources.Query{Table: table, Fields: watch.Fields, Limit: sampleRows}
	if rule.Lookup != nil && len(m.Templates(table)) == 0 {
		q.Limit = lookupRows
	}
	rows, err := sources.SomeRows(ctx, source.DB, q)
	if err != nil {
		return nil, err
	}
	mapper := m.NewMapper()
	for _, row := range rows {
		mapper.Add(&sources.Change{Table: table, After: row})
	}
	if q.Limit == lookupRows {
		mapping.Resolve(ctx, mapper, source.Reader())
	}
	deletes, gaps := mapper.Take()
	switch {
	case len(gaps) == 0:
	case gaps[0].OfLookup:
		c.add("rule "+rule.Name, sources.Problem{
			What:   "its lookup fails: " + gaps[0].Reason,
			Remedy: "mend the lookup, or grant the user the right to read its tables",
		})
	default:
		c.add("rule "+rule.Name, sources.Problem{
			What:   gaps[0].Reason,
			Remedy: "mend the template; otherwise each change of such a row has all the template's keys purged",
		})
	}
	return deletes, nil
}
