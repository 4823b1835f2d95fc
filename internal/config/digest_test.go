package config

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/golden"
)

func TestTheDigestChangesWithSettingsAndNotWithSecretsOrLayout(t *testing.T) {
	const text = `version: 1
sources: {db: {type: mysql, address: "db:1", user: u, password: first}}
caches: {cache: {type: redis, addresses: "cache:1"}}
rules: [{name: r, table: t.p, vars: {v: [a]}, keys: ["p:{id}"], tests: [{after: {id: 1}, keys: ["p:1"]}]}]
`
	first, err := load(t, text)
	require.NoError(t, err)
	// Whether the digests of the configuration, of the rule and of its keys stay.
	for edit, same := range map[[2]string][3]bool{
		{"first", "second"}: {true, true, true},
		{"version: 1", "# a comment\nstate_dir: /elsewhere\nversion: 1\non_gap: purge"}: {true, true, true},
		{"version: 1", "version: 1\non_gap: park"}:                                      {false, true, true},
		{"{id: 1}", "{id: 2}"}:               {false, true, true},
		{"cache:1", "cache:2"}:               {false, true, true},
		{"cache:1\"", "cache:1\", db: 1"}:    {false, false, true},
		{"name: r", "name: r, when: id > 1"}: {false, false, true},
		{"[a]", "[a, b]"}:                    {false, false, false},
	} {
		c, err := load(t, strings.Replace(text, edit[0], edit[1], 1))
		require.NoError(t, err)
		require.Equal(t, same, [3]bool{c.Digest() == first.Digest(), c.Rules[0].Digest == first.Rules[0].Digest, c.Rules[0].KeysDigest == first.Rules[0].KeysDigest}, edit[1])
	}
}

// A digest is of the JSON of a keymap.Rule, so to rename one of its fields would make every rule new.
func TestTheDigestsThatWorkersHaveStoredStayTheSame(t *testing.T) {
	c, err := Load("testdata/digests.yaml", Nothing)
	require.NoError(t, err)
	first, second := map[string][]string{}, map[string]string{}
	for _, r := range c.Rules {
		first[r.Name], second[r.Name] = []string{r.DigestV1, r.KeysDigest}, r.Digest
	}
	for file, digests := range map[string]any{"digests.v1.json": first, "digests.v2.json": second} {
		text, err := json.Marshal(digests)
		require.NoError(t, err)
		require.Equal(t, string(golden.Read(t, file)), string(text))
	}
}
