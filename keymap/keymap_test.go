package keymap

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/fuzzing"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/sqltext"
)

var table = sources.Table{DB: "t", Name: "p"}

type row = map[string]sources.Value

func of(kind sources.Kind, text string) sources.Value { return sources.Value{Kind: kind, Text: text} }
func integer(n int) sources.Value                     { return of(sources.Integer, fmt.Sprint(n)) }
func list(items ...sources.Value) sources.Value {
	return sources.Value{Kind: sources.List, Items: items}
}

func ruleOf(templates ...string) Rule {
	r := Rule{Name: "r", Tables: []sources.Table{table}, Caches: []Cache{{Name: "c"}}}
	for _, template := range templates {
		r.Keys = append(r.Keys, Key{Key: template})
	}
	return r
}

func compile(t testing.TB, rules ...Rule) *Map {
	m, err := Compile(rules, Options{Columns: true, Location: time.FixedZone("", 9*3600)})
	require.NoError(t, err)
	return m
}

func (m *Map) change(before, after row, changed ...string) *sources.Change {
	watch, _ := m.Watches().For(table)
	values := func(r row) (all []sources.Value) {
		for _, field := range watch.Fields {
			v, ok := r[field]
			all = append(all, v)
			if !ok {
				all[len(all)-1].Kind = sources.Null
			}
		}
		if r == nil {
			return nil
		}
		return append([]sources.Value{}, all...)
	}
	return &sources.Change{Table: table, Before: values(before), After: values(after), Changed: changed}
}

func take(mp *Mapper) (keys []string, gaps []Gap) {
	deletes, gaps := mp.Take()
	for _, d := range deletes["c"] {
		keys = append(keys, d.Key)
	}
	return keys, gaps
}

func keysOf(m *Map, before, after row, changed ...string) ([]string, []Gap) {
	mp := m.NewMapper()
	mp.Add(m.change(before, after, changed...))
	return take(mp)
}

func TestFilters(t *testing.T) {
	values := row{
		"s": text(" É/b:c~ "), "abc": text("abc"), "n": integer(-1234), "big": of(sources.Integer, "18446744073709551615"),
		"b": of(sources.Binary, "\x10\x26\xba\xba\x6c\xcd\x78\x0c\x95\x64\x5b\x8c\x65\x60\x24\xdb"), "dt": of(sources.Date, "2026-03-01 22:30:00"),
		"at": {Kind: sources.Instant, UnixMicro: 1772404200e6}, "oid": of(sources.ObjectID, "507f1f77bcf86cd799439011"),
	}
	for template, want := range map[string]string{
		"{s|trim|lower}": "é/b:c~", "{abc|upper}": "ABC", "{s|trim|replace:':','|'}": "É/b|c~", "{s|urlencode}": "%20%C3%89%2Fb%3Ac~%20", "{s|first:2}": " É",
		"{s|rails}": "%20%C3%89/b:c~%20", "{none|default:'a\tb%'|rails}": "a%9b%25", `{none|default:'s:3:"a"b";'|unserialize}`: `a"b`, "{abc|unserialize}": "abc",
		"{abc|hex}": "616263", "{oid|hex}": "507f1f77bcf86cd799439011", "{s|base64}": "IMOJL2I6Y34g",
		"{b|uuid}": "1026baba-6ccd-780c-9564-5b8c656024db", "{b|uuid_swapped}": "6ccd780c-baba-1026-9564-5b8c656024db",
		"{abc|md5}": "900150983cd24fb0d6963f7d28e17f72", "{abc|sha1}": "a9993e364706816aba3e25717850c26c9cd0d89d", "{abc|sha256|first:16}": "ba7816bf8f01cfea",
		"{n|pad:8}": "-0001234", "{n|div:1000}": "-1", "{big|mod:16}": "15", "{big|div:10}": "1844674407370955161",
		"{at|date:%Y-%m-%d %H:%M}": "2026-03-02 07:30", "{at|unix}": "1772404200", "{dt|unix}": "1772371800",
		"{none|md5|default:a,b}": "a,b", "x{none|default:''}": "x", "{none|default:abc|upper}": "ABC", "{{{ abc | upper }}}{{}}": "{ABC}{}", "{$db}.{$table}": "t.p",
	} {
		keys, gaps := keysOf(compile(t, ruleOf(template)), nil, values)
		require.Equal(t, []string{want}, keys, template)
		require.Empty(t, gaps, template)
	}
}

func TestABadTemplateIsRefusedWithItsCause(t *testing.T) {
	for template, says := range map[string]string{
		"a:{id": "not closed", "a}": "closes nothing", "{}": "names no column", "{id|lowr}": `did you mean "lower"`, "{id|pad}": "takes 1 arguments",
		"{id|mod:0}": "whole number", "{$1}": "needs 1 *", "{$tabel}": "there is no {$tabel}", "{id|replace:'a,b}": "quote is not closed", "{self}": "defined by itself",
		"{many}{more}": "more than 100000 keys",
	} {
		r := ruleOf(template)
		r.Vars = map[string]Var{"self": {Template: "{self}"}, "many": {Items: make([]string, 1000)}, "more": {Items: make([]string, 101)}}
		_, err := Compile([]Rule{r}, Options{})
		require.ErrorContains(t, err, says, template)
	}
}

func TestWhenIsTrueUnlessItIsKnownToBeFalse(t *testing.T) {
	values := row{"price": of(sources.Decimal, "10.50"), "deleted": integer(0), "s": text("a"), "tags": list(text("x")), "a.b": integer(2), "lost": {}}
	for condition, want := range map[string]bool{
		"price > 9": true, "price == 10.5": true, "price > 100": false, "deleted == false": true, "!deleted": true, "deleted": false,
		`s in ["b"]`: false, `"x" in tags`: true, "a.b == 3": false, "none == nil": true, "none != null": false,
		"lost == 1": true, "s > 1": true, "s == 1": true, "none > 1": true, "count != nil": false, "len(tags) == 2": false, "type == nil && first == 1": false,
	} {
		r := ruleOf("k")
		r.When = condition
		keys, _ := keysOf(compile(t, r), nil, values)
		require.Equal(t, want, len(keys) == 1, condition)
	}
}

func TestAColumnThatAKeyUsesAlwaysCounts(t *testing.T) {
	only, ignore := ruleOf("{id}"), ruleOf("{id}")
	only.OnlyChanged, ignore.IgnoreChanged = []string{"title"}, []string{"views", "id"}
	for changed, want := range map[string][2]bool{"ID": {true, true}, "Title": {true, true}, "views": {false, false}, "other": {false, true}} {
		for i, r := range []Rule{only, ignore} {
			keys, _ := keysOf(compile(t, r), row{"id": integer(1)}, row{"id": integer(1)}, changed)
			require.Equal(t, want[i], len(keys) == 1, changed)
		}
	}
}

func TestPastALimitComesAGapAndEveryOtherKey(t *testing.T) {
	var many []sources.Value
	for i := range 1000 {
		many = append(many, integer(i))
	}
	keys, gaps := keysOf(compile(t, ruleOf("{long}", "fine", "{a}:{b}:{c}")), nil, row{"long": text(strings.Repeat("x", 1<<20)), "a": list(many...), "b": list(many...), "c": list(many...)})
	require.Len(t, gaps, 2)
	require.Equal(t, "fine", keys[0])
	require.LessOrEqual(t, len(keys), maxKeysPerChange)
}

func TestIdenticalLookupsInABatchRunOnce(t *testing.T) {
	r := ruleOf("{id}:{goods}")
	r.Lookup = &Lookup{SQL: "SELECT g.id AS goods FROM goods g WHERE category = {category};", MaxRows: 5}
	m := compile(t, r)
	mp := m.NewMapper()
	for id := range 2 {
		mp.Add(m.change(nil, row{"id": integer(id), "category": integer(7)}))
	}
	joins := mp.Joins()
	require.Len(t, joins, 1)
	require.Equal(t, "SELECT g.id AS goods FROM goods g WHERE category = ?", joins[0].Query.SQL)
	require.Equal(t, []sources.Value{integer(7)}, joins[0].Args)
	mp.AddFound(joins[0], []sources.Value{integer(9)}, func() {})
	keys, _ := take(mp)
	require.Equal(t, []string{"0:9", "1:9"}, keys)
}

func withOtherRules(n int) []Rule {
	rules := []Rule{ruleOf("p:{id}")}
	for i := range n {
		r := ruleOf("q:{id}")
		r.Tables = []sources.Table{{DB: "t", Name: fmt.Sprint("q", i, "_*")}}
		rules = append(rules, r)
	}
	return rules
}

func TestAChangeCostsNoAllocationHoweverManyRulesThereAre(t *testing.T) {
	m := compile(t, withOtherRules(1000)...)
	mp, c := m.NewMapper(), m.change(nil, row{"id": integer(1)})
	require.Zero(t, testing.AllocsPerRun(100, func() { mp.Add(c) }))
	require.Len(t, mp.bindingOf(table).rules, 1)
}

func BenchmarkChange(b *testing.B) {
	for _, others := range []int{0, 1000} {
		b.Run(fmt.Sprint(others, " other rules"), func(b *testing.B) {
			m := compile(b, withOtherRules(others)...)
			mp, c := m.NewMapper(), m.change(nil, row{"id": integer(1)})
			for b.Loop() {
				mp.Add(c)
			}
		})
	}
}

func FuzzTemplate(f *testing.F) {
	for _, seed := range []string{"a:{id}", "{{{a.b|replace:':',\"-\"|first:3}}}", "{x|date:%Y|default:}", "{$db|pad:3"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, template string) {
		if m, err := Compile([]Rule{ruleOf(template)}, Options{}); err == nil {
			values := row{}
			for _, field := range m.Watches()[0].Fields {
				values[field] = integer(7)
			}
			keys, gaps := keysOf(m, nil, values)
			require.Equal(t, 1, len(keys)+len(gaps))
			_, _ = m.Shapes("r", "c", &Columns{}, Scope{})
		}
		if template != "" && len(template) < maxKeyBytes {
			keys, _ := keysOf(compile(t, ruleOf(strings.NewReplacer("{", "{{", "}", "}}").Replace(template))), nil, row{})
			require.Equal(t, []string{template}, keys)
		}
	})
}

func FuzzLongTemplate(f *testing.F) {
	f.Add("{id|lower}", uint8(3), uint8(6))
	f.Add("a{id}", uint8(1), uint8(4))
	f.Add("{id|replace:'a','aaaa'}", uint8(3), uint8(19))
	f.Add("{id"+strings.Repeat("|hex", 40)+"}", uint8(0), uint8(0))
	f.Fuzz(func(t *testing.T, text string, from, length uint8) {
		for _, template := range []string{text, fuzzing.Inflated(text, from, length)} {
			fuzzing.Within(t, len(template), func() {
				if m, err := Compile([]Rule{ruleOf(template)}, Options{}); err == nil {
					keysOf(m, nil, row{"id": {Kind: sources.Text, Text: "a"}})
				}
			})
		}
	})
}

func TestALookupReadsNeitherItsOwnExpressionsNorTheArgumentsOfFunctions(t *testing.T) {
	tokens, err := sqltext.Split(`WITH RECURSIVE up (id) AS (SELECT id FROM areas UNION SELECT a.id FROM up JOIN o.parents a), twice AS (SELECT * FROM UP)
		SELECT EXTRACT(YEAR FROM born) AS y FROM twice JOIN JSON_TABLE(x) j`, sqltext.Mode{})
	require.NoError(t, err)
	require.Equal(t, []sources.Table{{DB: "t", Name: "areas"}, {DB: "o", Name: "parents"}}, tablesIn(tokens, "t"))
}
