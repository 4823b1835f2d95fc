package deadletter

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/golden"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

func childrenOf(parent int) keymap.Scope {
	known := &sources.Known{Columns: []string{"p"}, Values: []sources.Value{{Kind: sources.Integer, Text: strconv.Itoa(parent)}}}
	return keymap.Scope{Table: sources.Table{DB: "t", Name: "c"}, Known: known}
}

func TestAGapWidensAsItIsRepeatedAndNeverNarrows(t *testing.T) {
	withRig(t, func(t *testing.T, r rig) {
		repeat := func(scopes ...keymap.Scope) []keymap.Scope {
			var drafts []Draft
			for _, s := range scopes {
				drafts = append(drafts, Draft{Subject: gap.Subject, Scope: s})
			}
			stored := make(chan bool)
			r.writer.Add(drafts, func() { close(stored) })
			<-stored
			require.Len(t, r.list(), 1)
			return r.list()[0].Scopes()
		}
		require.NoError(t, r.store.Write(t.Context(), map[string][]byte{"7b21462bcb.A": golden.Read(t, "scoped.v1.json")}))
		require.ElementsMatch(t, []keymap.Scope{childrenOf(7), childrenOf(8)}, repeat(childrenOf(8)))

		var many []keymap.Scope
		for parent := range maxScopes + 1 {
			many = append(many, childrenOf(parent))
		}
		table := keymap.Scope{Table: childrenOf(0).Table}
		scopes := repeat(many...)
		require.Contains(t, scopes, table)
		require.Less(t, len(scopes), 10)
		require.Contains(t, repeat(childrenOf(9)), table)
		require.Equal(t, []keymap.Scope{{}}, repeat(keymap.Scope{}))
		require.Equal(t, []keymap.Scope{{}}, repeat(childrenOf(9)))
	})
}
