package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/text/nearest"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

const (
	sampleRows = 200
	sampleKeys = 1000
	// sampleTables keeps a rule over a thousand shards quick.
	sampleTables = 3
	listedKeys   = 20_000
)

// A Sample is how one template fared on real rows.
type Sample struct {
	Rule     string `json:"rule"`
	Table    string `json:"table"`
	Template string `json:"template"`
	Cache    string `json:"cache"`
	Keys     int    `json:"keys"`
	Cached   int    `json:"cached"`
	// If none is cached, Example is one of the keys and Nearest are those like it that are.
	Example string   `json:"example,omitempty"`
	Nearest []string `json:"nearest,omitempty"`
}

func (c *checker) sampleTables(ctx context.Context, source *capture.Source, tables []sources.TableInfo) {
	sampled := map[[2]string]int{}
	for _, table := range tables {
		c.tryLookups(ctx, source, table.Table)
		for _, t := range source.Map.Templates(table.Table) {
			id := [2]string{t.Rule, t.Text}
			sampled[id]++
			if sampled[id] > sampleTables {
				continue
			}
			if err := c.sample(ctx, source, t); err != nil {
				c.add("rule "+t.Rule, sources.Problem{Warning: true, What: fmt.Sprintf("%q was not tried on real rows: %v", t.Text, err), Remedy: "mend the other problems first"})
			}
		}
	}
}

// tryLookups runs those that one row of a table calls for.
func (c *checker) tryLookups(ctx context.Context, source *capture.Source, table sources.Table) {
	if !slices.ContainsFunc(c.Config.Rules, func(r *config.Rule) bool { return r.Lookup != nil && r.Source == source.Name }) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	watch, _ := source.Map.Watches().For(table)
	rows, _ := source.DB.Query(ctx, sources.Query{Table: table, Fields: watch.Fields, Limit: 1}) // sample reports a failure
	mapper := source.Map.NewMapper()
	for _, row := range rows {
		mapper.Add(&sources.Change{Table: table, After: row})
	}
	tried := map[string]bool{}
	for _, j := range mapper.Joins() {
		j.Query.Limit = 1
		if tried[j.Rule] || j.Any != nil { // those of depends_on have been compared with the tables
			continue
		}
		tried[j.Rule] = true
		if _, err := source.DB.Query(ctx, j.Query); err != nil {
			c.add("rule "+j.Rule, sources.Problem{What: "its lookup fails: " + err.Error(), Remedy: "mend the lookup, or grant the user the right to read its tables"})
		}
	}
}

func (c *checker) sample(ctx context.Context, source *capture.Source, t *keymap.Template) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	rows, err := source.DB.Query(ctx, sources.Query{Table: t.Table, Fields: t.Fields, Limit: sampleRows})
	if err != nil {
		return err
	}
	for _, cache := range t.Caches {
		keys := c.render(t, rows, cache)
		if c.away[cache.Name] {
			continue
		}
		items, err := c.Cache(cache.Name).Sink.Read(ctx, keys)
		if err != nil {
			return err
		}
		s := Sample{Rule: t.Rule, Table: t.Table.String(), Template: t.Text, Cache: cache.Name, Keys: len(keys), Cached: c.count(t, cache.Name, items)}
		if s.Cached == 0 && len(keys) > 0 {
			s.Example = keys[0]
			s.Nearest = nearest.Rank(s.Example, c.someKeys(ctx, cache.Name), 3)
		}
		c.Samples = append(c.Samples, s)
	}
	return nil
}

func (c *checker) render(t *keymap.Template, rows [][]sources.Value, cache keymap.Cache) (keys []string) {
	var failure error
	for _, row := range rows {
		more, err := t.Render(row, cache)
		failure = cmp.Or(failure, err)
		if len(keys) < sampleKeys {
			keys = append(keys, more...)
		}
	}
	if failure != nil {
		c.add("rule "+t.Rule, sources.Problem{What: fmt.Sprintf("%q on a row of %s: %v", t.Text, t.Table, failure), Remedy: "mend the template; such a row is a gap"})
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	return keys[:min(len(keys), sampleKeys)]
}

// count returns how many keys are cached, and reports those that a delete would miss.
func (c *checker) count(t *keymap.Template, cache string, items []sinks.Item) int {
	cached := map[string]bool{}
	misplaced := 0
	for _, item := range items {
		cached[item.Key] = true
		if item.Misplaced {
			misplaced++
		}
	}
	if misplaced > 0 {
		c.add("cache "+cache, sources.Problem{
			What:   fmt.Sprintf("%d of %d copies of %q lie on another node than placement %s predicts", misplaced, len(items), t.Text, c.Cache(cache).Placement),
			Remedy: "write the addresses exactly as the application does, in its order, or set placement: all",
		})
	}
	return len(cached)
}

func (c *checker) someKeys(ctx context.Context, cache string) []string {
	if keys, ok := c.listed[cache]; ok {
		return keys
	}
	var keys []string
	enough := errors.New("enough keys")
	// They are only a hint, and a proxy cannot list any.
	_ = c.Cache(cache).Scanner.Walk(ctx, "", false, func(entries []sinks.Entry) error {
		for _, e := range entries {
			keys = append(keys, e.Key[:min(len(e.Key), 300)])
		}
		if len(keys) >= listedKeys {
			return enough
		}
		return nil
	})
	c.listed[cache] = keys
	return keys
}
