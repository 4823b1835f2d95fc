package ruletext

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/tools/ruletest"
	"github.com/invalidator/invalidator/keymap/template"
	"github.com/invalidator/invalidator/sources"
)

// Examples are what the rows of a rule's tests are made from.
type Examples struct {
	// Rows has the columns of its tables.
	Rows map[sources.Table][]sources.Column
	// Values, in YAML, are those of its own columns for which its condition holds.
	Values map[string]string
}

// invented has a value of each kind that no table gave.
var invented = map[sources.Kind]string{
	sources.Integer: "7", sources.Decimal: "7.50", sources.Bool: "true", sources.ObjectID: "0123456789abcdef01234567",
	sources.UUID: "01234567-89ab-4def-8123-456789abcdef", sources.Date: "2030-01-02", sources.Duration: "03:04:05", sources.Instant: "2030-01-02 03:04:05",
}

// Invent returns the text of a value that a column could hold.
func Invent(c sources.Column) string {
	switch {
	case invented[c.Kind] != "":
		return invented[c.Kind]
	case c.Size == 16 || c.Kind == sources.Binary:
		return "sixteen-letters."
	case len(c.Labels) > 0:
		return c.Labels[0]
	}
	return "Example"
}

// A test is an item of tests. Its rows have their values in YAML.
type test struct {
	table                 string
	before, after, lookup map[string]string
	keys                  []string
	// spares says that it is there to show a change which gives no key.
	spares bool
}

func (t test) String() string {
	row := func(values map[string]string) string {
		var m mapping
		for _, name := range slices.Sorted(maps.Keys(values)) {
			m.add(name, values[name])
		}
		return m.String()
	}
	var m mapping
	m.add("table", optional(t.table))
	if t.before != nil {
		m.add("before", row(t.before))
	}
	m.add("after", row(t.after))
	if t.lookup != nil {
		m.add("lookup", "["+row(t.lookup)+"]")
	}
	m.add("keys", "["+strings.Join(each(t.keys, strconv.Quote), ", ")+"]")
	return m.String()
}

// value returns one for a column of some table.
func (r Rule) value(table sources.Table, name string) string {
	for _, c := range r.Examples.Rows[table] {
		if c.Name == name && c.Kind == sources.Integer {
			return Invent(c)
		} else if c.Name == name {
			return Scalar(Invent(c))
		}
	}
	return "1"
}

// propose returns these tests, without their keys: an insert, an update that does not count, and an insert into each table that it depends on.
func (r Rule) propose() []test {
	own := r.Tables[0]
	row := map[string]string{}
	segments, _ := template.Parse(r.Keys[0].String()) // loading the rule reports a fault
	for _, s := range segments {
		if s.Name != "" {
			row[s.Name] = r.value(own, s.Name)
		}
	}
	for name, value := range r.Examples.Values {
		row[name] = cmp.Or(value, r.value(own, name))
	}
	tests := []test{{after: row}}
	isIgnored := func(c sources.Column) bool { return !slices.Contains(r.OnlyChanged, c.Name) && row[c.Name] == "" }
	ignored := slices.IndexFunc(r.Examples.Rows[own], isIgnored)
	if r.OnlyChanged != nil && ignored >= 0 {
		name := r.Examples.Rows[own][ignored].Name
		changed := maps.Clone(row)
		changed[name] = r.value(own, name)
		tests = append(tests, test{before: row, after: changed, spares: true})
	}
	for _, d := range r.DependsOn {
		far := sources.Table{DB: cmp.Or(d.Table.DB, own.DB), Name: d.Table.Name}
		joined := map[string]string{}
		for its := range d.Match {
			joined[its] = r.value(far, its)
		}
		if d.Match != nil && far != own {
			tests = append(tests, test{table: far.String(), after: joined, lookup: row})
		}
	}
	return tests
}

// AddTests gives each rule some, with the keys that it makes of invented rows for a source and a cache. It fails if the rules do not load.
func AddTests(rules []Rule, source *config.Source, cache *config.Cache) error {
	const servers = `version: 1
sources: {s: {type: mysql, address: 'db:1', user: u, timezone: %s}}
caches: {c: {type: redis, addresses: 'cache:1', prefix: %s}}
rules:
`
	timezone := Scalar(cmp.Or(source.Timezone, "UTC"))
	prefix := strconv.Quote(strings.ReplaceAll(cache.Prefix, "${", "$${"))
	text := fmt.Sprintf(servers, timezone, prefix)
	for i := range rules {
		rules[i].tests = rules[i].propose()
		trial := rules[i]
		trial.Source = ""
		trial.Cache = ""
		text += trial.String()
	}
	cfg, err := config.Parse("the derived rules", []byte(text))
	if err != nil {
		return err
	}
	results := ruletest.Run(cfg)
	for i := range rules {
		var kept []test
		for _, t := range rules[i].tests {
			t.keys = results[0].Actual
			isGap := slices.ContainsFunc(results[0].Notes, func(note string) bool { return strings.HasPrefix(note, "gap: ") })
			if !isGap && t.spares == (len(t.keys) == 0) {
				kept = append(kept, t)
			}
			results = results[1:]
		}
		rules[i].tests = kept
	}
	return nil
}
