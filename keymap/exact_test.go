package keymap

import (
	"crypto/md5"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sources"
)

func shapeOf(t *testing.T, k Key, vars map[string]Var, columns ...sources.Column) (*Map, []Shape, error) {
	rule := ruleOf()
	rule.Keys, rule.Vars = []Key{k}, vars
	m, known := compile(t, rule), &Columns{}
	m.Learn(known, []sources.TableInfo{{Table: table, Columns: columns}})
	shapes, err := m.Shapes("r", "c", known, Scope{})
	return m, shapes, err
}

// All the rows that can give a short key are tried, so the keys of each rule are known exactly.
func TestAKeyOfAnotherRuleFitsAShapeOnlyIfItsRuleCouldRenderIt(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	columns := []sources.Column{{Name: "n", Kind: sources.Integer}, {Name: "m", Kind: sources.Integer}, {Name: "e", Kind: sources.Text, Labels: []string{"new", "Old"}}}
	vars := map[string]Var{"lang": {Items: []string{"en", "7"}}, "tag": {Template: "tag:{lang}:{$table}"}, "other": {Template: "tag:{e}"}}
	ofN := []string{"{n}", "{n|mod:3}", "{n|mod:16}", "{n|pad:2}", "{n|pad:3}", "{n|first:1}", "{n|first:2}", "{n|mod:4|pad:2}", "{n|mod:4|md5}", "{n|mod:3}:{n}", "{n}:{n}"}
	others := []string{"{e}", "{e|upper}", "{e|lower}", "{lang}", "{lang|md5}", "{tag|md5}", "{other|md5}", "{tag|md5|upper}", "{m|mod:2}", "{lang}{lang|upper}", "{e}-{e}", "{$table}"}

	type candidate struct {
		template string
		fits     func(string) bool
		keys     map[string]bool
	}
	var all []candidate
	for range 60 {
		template := "k:" + ofN[r.IntN(len(ofN))] + ":" + others[r.IntN(len(others))]
		m, shapes, err := shapeOf(t, Key{Key: template}, vars, columns...)
		require.NoError(t, err, template)
		mp := m.NewMapper()
		for n := -120; n <= 120; n++ {
			for i := range 6 {
				mp.Add(m.change(nil, row{"n": integer(n), "m": integer(i%3 - 1), "e": text(columns[2].Labels[i%2])}))
			}
		}
		keys, _ := take(mp)
		c := candidate{template, shapes[0].Fits, map[string]bool{}}
		for _, key := range keys {
			c.keys[key] = true
		}
		all = append(all, c)
	}
	shared := 0
	for _, a := range all {
		for _, b := range all {
			for key := range b.keys {
				if a.fits(key) != a.keys[key] {
					t.Fatalf("%q of %s: it fits %s: %v", key, b.template, a.template, a.fits(key))
				}
				if a.template != b.template && a.keys[key] {
					shared++
				}
			}
		}
	}
	require.Positive(t, shared)
}

func TestShapesHoldTheSpecialValuesOfTheirTypesAndNoMore(t *testing.T) {
	const id = "1026baba-6ccd-780c-9564-5b8c656024db"
	integers := sources.Column{Kind: sources.Integer}
	for _, c := range []struct {
		key          Key
		column       sources.Column
		fits, spares string
	}{
		{Key{Key: "{c}"}, sources.Column{Kind: sources.Date}, "infinity|-infinity|0044-03-15 BC|12026-01-31 00:00:00.5", "never|2026"},
		{Key{Key: "{c}"}, sources.Column{Kind: sources.Instant}, "2026-03-01T00:00:00.000Z|2026-03-01T09:00:00.000+09:00|0044-03-15 12:00:00+00 BC|infinity", "2026-03-01"},
		{Key{Key: "{c}"}, sources.Column{Kind: sources.Decimal}, "NaN|-Infinity|1.5E+30", "1.|count"},
		{Key{Key: "{c|date:%Y%m%d}"}, sources.Column{Kind: sources.Date}, "20260301", "20261301|47110000"},
		{Key{Key: "{c|date:%F}"}, sources.Column{Kind: sources.Instant}, "56026-03-01", "2026-03-32"},
		{Key{Key: "{c|upper}"}, sources.Column{Kind: sources.UUID}, strings.ToUpper(id), id},
		{Key{Key: "{c|mod:54321}"}, integers, "0|9999|54320|-54299|49999", "54321|54400|60000|007"},
		{Key{Key: "{c}"}, sources.Column{Kind: sources.List, Element: &integers}, "3", "count"},
		{Key{Pattern: "t??:[^a]{c}"}, integers, "t01:b7|té:-7", "t1:b7|t01:a7|t01:bcount|téé:b7"},
	} {
		c.column.Name = "c"
		_, shapes, err := shapeOf(t, c.key, nil, c.column)
		require.NoError(t, err, c.key)
		for key := range strings.SplitSeq(c.fits, "|") {
			require.True(t, shapes[0].Fits(key), "%s: %q", c.key, key)
		}
		for key := range strings.SplitSeq(c.spares, "|") {
			require.False(t, shapes[0].Fits(key), "%s: %q", c.key, key)
		}
	}
}

func TestADigestThatHidesTextOfItsTemplateIsLoose(t *testing.T) {
	id := sources.Column{Name: "id", Kind: sources.Integer}
	vars := map[string]Var{"plain": {Template: "order/{id}"}, "inner": {Template: "{plain|lower|md5}"}, "bare": {Template: "{id}"}}
	for _, template := range []string{"app:{plain|md5}", "app:{plain|sha1|first:32}", "app:{inner}", "app:{inner|md5}"} {
		m, _, err := shapeOf(t, Key{Key: template}, vars, id)
		require.ErrorContains(t, err, "hides text", template)
		shapes, err := m.LooseShapes("r", "c", &Columns{}, Scope{})
		require.NoError(t, err)
		require.Len(t, shapes, 1)
		require.NotNil(t, shapes[0].Loose)
		require.True(t, shapes[0].Fits(fmt.Sprintf("app:%x", md5.Sum([]byte("session/1")))))
		require.False(t, shapes[0].Fits("app:count"))
	}
	_, _, err := shapeOf(t, Key{Key: "app:{bare|md5}"}, vars, id)
	require.NoError(t, err)
}

func TestAGapNamesOnlyTheTemplateThatCouldNotBeSpeltAndWhatIsKnownOfItsRow(t *testing.T) {
	m, known := compile(t, ruleOf("order:{id}", "orders:{shop}:{owner}")), &Columns{}
	m.Learn(known, []sources.TableInfo{{Table: table, Columns: []sources.Column{{Name: "owner", Kind: sources.Integer}}}})
	keys, gaps := keysOf(m, row{"id": integer(1), "shop": text("a*"), "owner": of(sources.Unknown, "not logged")}, nil)
	require.Equal(t, []string{"order:1"}, keys)
	require.Len(t, gaps, 1)
	shapes, err := m.Shapes("r", "c", known, gaps[0].Scope)
	require.NoError(t, err)
	require.Len(t, shapes, 1)
	require.True(t, shapes[0].Fits("orders:a*:7"))
	require.False(t, shapes[0].Fits("orders:ab:7"))

	parent := func(id int) Scope {
		return Scope{Table: table, Known: &sources.Known{Columns: []string{"owner"}, Values: []sources.Value{integer(id)}}}
	}
	both := m.Split("r", parent(1))
	for id, scope := range m.Split("r", parent(2)) {
		both[id] = scope
	}
	require.Len(t, both, 3, "order:{id} does not show the owner")
}

func TestAKeyThatTwoRulesNameGetsTheRepeatsOfBoth(t *testing.T) {
	rules := []Rule{ruleOf("k"), ruleOf("k"), ruleOf("k")}
	for i, repeats := range []string{"short", "long", "short"} {
		rules[i].Name, rules[i].Caches[0].Repeats = fmt.Sprint(i), repeats
	}
	m := compile(t, rules...)
	mp := m.NewMapper()
	mp.Add(m.change(nil, row{}))
	mp.Add(m.change(nil, row{}))
	deletes, _ := mp.Take()
	require.Len(t, deletes["c"], 2)
	require.Equal(t, "1", deletes["c"][1].Rule)
}
