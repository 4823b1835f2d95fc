package keymap

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sinks"
)

func deletesOf(t *testing.T, r Rule, after row) []sinks.Delete {
	m := compile(t, r)
	mapper := m.NewMapper()
	mapper.Add(m.change(nil, after))
	deletes, gaps := mapper.Take()
	require.Empty(t, gaps)
	return deletes["c"]
}

func TestACachedVarGivesWhatAListOfItsValuesWould(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	hostile := func() (s string) {
		for range 1 + random.IntN(6) {
			s += []string{"{", "}", "|", ",", "%", "%^", "%7B", "@", "=", ":", "*", `\`, "\xff", "a", " ", "+"}[random.IntN(16)]
		}
		return s
	}
	for range 500 {
		prefix, id, value := hostile(), hostile(), hostile()
		r := ruleOf("{id}{g}", "{n|replace:',','|}'|upper}", "{with_null|default:*}")
		r.Keys = append(r.Keys, Key{Pattern: "{id}:{g}:{n}*"}, Key{Key: "h", Field: "{g}{id}"}, Key{MembersOf: "{g|hex}", MemberPrefix: prefix}, Key{Bump: "b{g}"})
		r.Caches[0].Prefix = prefix
		r.Vars = map[string]Var{"g": {Items: []string{value}}, "n": {Template: "{g},{id}"}, "with_null": {Template: "{g}{none}"}}
		want := deletesOf(t, r, row{"id": text(id)})

		r.Vars["g"] = Var{Template: "gen:{id}", Cached: true}
		var have []sinks.Delete
		for _, draft := range deletesOf(t, r, row{"id": text(id)}) {
			more, err := Complete(draft, func(key string) []string { return map[string][]string{prefix + "gen:" + id: {value}}[key] })
			require.NoError(t, err)
			have = append(have, more...)
		}
		require.Subset(t, have, want)
		require.Subset(t, want, have)
	}
}

func TestAnAbsentValueGivesNoKeyButItsDefault(t *testing.T) {
	for draft, want := range map[string]int{"{@g}:p": 0, "{@g|default:1}:p": 1, "{={@g}|md5}": 0} {
		deletes, err := Complete(sinks.Delete{Op: sinks.OpCached, Key: draft}, func(string) []string { return nil })
		require.NoError(t, err)
		require.Len(t, deletes, want, draft)
	}
}

func TestAMalformedDraftIsRefused(t *testing.T) {
	for _, draft := range []string{"{", "}", "{@g", "{@g|", "{@g|nope}", "{@g|md5:1}", "%zz", "a|b", strings.Repeat("{@", 1<<20)} {
		_, err := Complete(sinks.Delete{Op: sinks.OpCached, Key: draft}, func(string) []string { return []string{"1"} })
		require.Error(t, err, "%.20s", draft)
	}
}
