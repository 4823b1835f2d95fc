package keymap

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/golden"
	"github.com/invalidator/invalidator/sources"
)

func TestAShapeFitsEveryKeyOfItsTemplateAndNoNeighbour(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	tables := []sources.TableInfo{{Table: table, Columns: []sources.Column{
		{Name: "n", Kind: sources.Integer}, {Name: "d", Kind: sources.Decimal}, {Name: "at", Kind: sources.Date}, {Name: "span", Kind: sources.Duration},
		{Name: "s", Kind: sources.Text}, {Name: "b", Kind: sources.Binary, Size: 16},
		{Name: "e", Kind: sources.Text, Labels: []string{"New", "a.b"}}, {Name: "set", Kind: sources.Text, Labels: []string{"x", "y"}, Set: true},
	}}}
	anyRow := func() row {
		values := row{
			"n": integer(r.IntN(1<<r.IntN(40)) * (1 - 2*r.IntN(2))), "d": of(sources.Decimal, pick("0.00", "-10.50", "7")), "span": of(sources.Duration, pick("-838:59:59", "00:00:00.50")),
			"at": of(sources.Date, time.Unix(r.Int64N(4e9), 0).Format(pick(time.DateOnly, time.DateTime, time.DateTime+".000"))),
			"s":  text(pick("", "a:b", "É *")), "b": of(sources.Binary, fmt.Sprintf("%16x", r.Uint64())), "e": text(pick("New", "a.b")), "set": text(pick("", "x", "x,y")),
		}
		delete(values, pick("n", "s", "e", "at", "", "", ""))
		return values
	}
	placeholder := func() string {
		text := "{" + pick("n", "n", "d", "at", "span", "s", "b", "e", "set", "locale", "both", "$table")
		for range r.IntN(3) {
			text += "|" + pick("lower", "upper", "trim", "urlencode", "hex", "base64", "uuid", "uuid_swapped", "md5", "sha1", "replace:-,_",
				"first:3", "first:9", "pad:4", "div:10", "mod:7", "date:%Y%m%d", "date:%a %b %H", "unix", "default:none")
		}
		return text + "}"
	}
	rendered := 0
	for range 3000 {
		template := pick("k:", "k.*:") + placeholder() + pick("", ":v", ":"+placeholder())
		rule := ruleOf(template)
		rule.Caches[0].Prefix, rule.Vars = "app[1]:", map[string]Var{"locale": {Items: []string{"en", "01"}}, "both": {Template: "{n}-{e}"}}
		m, known := compile(t, rule), &Columns{}
		m.Learn(known, tables)
		shapes, err := m.Shapes("r", "c", known, Scope{})
		if err != nil {
			require.ErrorContains(t, err, "purge_match")
			continue
		}
		for range 10 {
			keys, _ := keysOf(m, nil, anyRow())
			for _, key := range keys {
				rendered++
				require.True(t, shapes[0].Fits(key) && len(key) >= len(shapes[0].Prefix) && key[:len(shapes[0].Prefix)] == shapes[0].Prefix, "%s: %q", template, key)
				for _, neighbour := range []string{key + ":lock", "lock:" + key, key[1:], key + "\n", shapes[0].Prefix + "count"} {
					require.False(t, shapes[0].Fits(neighbour), "%s: %q", template, neighbour)
				}
			}
		}
	}
	require.Greater(t, rendered, 5000)
}

func TestColumnsOfVersion1AreReadAndWritten(t *testing.T) {
	stored, known := golden.Read(t, "columns.v1.json"), &Columns{}
	require.NoError(t, json.Unmarshal(stored, known))
	shapes, err := compile(t, ruleOf("{id}:{e}:{s}:{b|hex}")).Shapes("r", "c", known, Scope{})
	require.NoError(t, err)
	require.True(t, shapes[0].Fits("-1:paid:a,b:00ff"))
	require.False(t, shapes[0].Fits("1:sent:a:00ff"))
	again, err := json.Marshal(known)
	require.NoError(t, err)
	require.Equal(t, stored, again)
}
