package deadletter

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/testbed/golden"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

func childrenOf(parent int) keymap.Scope {
	known := &sources.Known{Columns: []string{"p"}, Values: []sources.Value{{Kind: sources.Integer, Text: strconv.Itoa(parent)}}}
	return keymap.Scope{Table: sources.Table{DB: "t", Name: "c"}, Known: known}
}

// repeat raises the gap with some scopes, and returns all that it has then.
func (r rig) repeat(scopes ...keymap.Scope) (all []keymap.Scope) {
	var drafts []Draft
	for _, s := range scopes {
		drafts = append(drafts, Draft{Subject: gap.Subject, Scope: s})
	}
	stored := make(chan bool)
	r.writer.Add(drafts, func() { close(stored) })
	<-stored
	require.Len(r.t, r.list(), 1)
	for _, o := range r.list()[0].Occurrences() {
		all = append(all, o.Scope)
	}
	return all
}

func TestAGapWidensOnlyAsFarAsItMust(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		require.NoError(t, r.store.Write(t.Context(), map[string][]byte{"7b21462bcb.A": golden.Read(t, "scoped.v1.json")}))
		require.ElementsMatch(t, []keymap.Scope{childrenOf(7), childrenOf(8)}, r.repeat(childrenOf(8)))

		var parents, tables []keymap.Scope
		for n := range maxScopes + 1 {
			parents = append(parents, childrenOf(n))
			tables = append(tables, keymap.Scope{Template: "c:{id}", Table: sources.Table{DB: "t", Name: strconv.Itoa(n)}})
		}
		table := keymap.Scope{Table: childrenOf(0).Table}
		require.ElementsMatch(t, []keymap.Scope{table, childrenOf(7), childrenOf(8)}, r.repeat(parents...))
		require.Contains(t, r.repeat(childrenOf(9)), table)
		scopes := r.repeat(tables...)
		require.Contains(t, scopes, keymap.Scope{Template: "c:{id}"})
		require.NotContains(t, scopes, keymap.Scope{})
		require.Less(t, len(scopes), 10)
	})
}

func TestARepeatRenewsOnlyItsOwnScopeAndDropsThoseThatHaveHealed(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		r.repeat(childrenOf(1), childrenOf(2), childrenOf(3))
		before := r.list()[0].Occurrences()
		require.NoError(t, state.SaveRepair(t.Context(), r.checkpoints, "cache", state.Repair{Healed: []string{before[0].ID}}))
		r.repeat(childrenOf(3))
		after := r.list()[0].Occurrences()
		require.Len(t, after, 2)
		require.Equal(t, before[1], after[0])
		require.Equal(t, before[2].Scope, after[1].Scope)
		require.NotEqual(t, before[2].ID, after[1].ID)
	})
}

func TestVersion2OfAGapIsReadAndWritten(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		want := childrenOf(7)
		want.Template = "c:{id}"
		r.repeat(want)
		written, text := r.list()[0], golden.Read(t, "scoped.v2.json")
		require.Equal(t, string(text), strings.Replace(string(written.values[0]), written.Occurrences()[0].ID, "AAAAAAAAAAAA", 1))
		require.NoError(t, r.store.Write(t.Context(), map[string][]byte{written.Revisions[0]: text}))
		require.Equal(t, []Occurrence{{want, "AAAAAAAAAAAA"}}, r.list()[0].Occurrences())
	})
}
