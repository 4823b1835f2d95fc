package state

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/internal/testbed/golden"
)

func TestVersion1OfRuleSetsAndNotesIsReadAndWritten(t *testing.T) {
	set := RuleSet{"0a0a0a0a0a0a", "1b1b1b1b1b1b"}
	stored := Snapshot{
		"rules.db." + set.ID(): golden.Read(t, "rules.v1.json"), "behind.db.A": golden.Read(t, "behind.v1.json"), "direct.c": golden.Read(t, "direct.v1.json"),
	}
	require.Equal(t, set, stored.RuleSet("db", set.ID(), nil))
	require.Equal(t, []string{"second"}, stored.RulesBehind("db", []*config.Rule{{Name: "first", Digest: set[0]}, {Name: "second", Digest: set[1]}}))
	require.Equal(t, "binlog.000002:4", stored.Backfills("db", nil)[0].From.Position.Text)

	store := &testbed.Store{}
	require.NoError(t, SaveRuleSet(t.Context(), store, nil, "db", set, ""))
	require.NoError(t, stored.Backfills("db", nil)[0].Save(t.Context(), store))
	require.NoError(t, SaveDirectUntil(t.Context(), store, "c", stored.DirectUntil("c")))
	written, err := store.Load(t.Context())
	require.NoError(t, err)
	require.Equal(t, stored, Snapshot(written))
}

func TestTheFirstVersionOfADigestStillNamesItsRule(t *testing.T) {
	id := RuleSet{"0a0a0a0a0a0a", "1b1b1b1b1b1b"}.ID()
	stored := Snapshot{"rules.db." + id: golden.Read(t, "rules.v1.json"), "behind.db.A": golden.Read(t, "behind.v1.json")}
	rules := []*config.Rule{{Name: "first", Digest: "ff", DigestV1: "0a0a0a0a0a0a"}, {Name: "second", Digest: "ee", DigestV1: "1b1b1b1b1b1b"}}
	require.Equal(t, NewRuleSet(rules), stored.RuleSet("db", id, rules))
	require.Equal(t, []string{"second"}, stored.RulesBehind("db", rules))
}

func TestASourceDoesNotTakeTheKeysOfOneWithALongerName(t *testing.T) {
	require.Equal(t, []string{"behind.db.A"}, Snapshot{"behind.db.A": nil, "behind.db.eu.B": nil}.KeysOf(BackfillKey, "db"))
}
