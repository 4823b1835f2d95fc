package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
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
		{"version: 1", "# a comment\nstate_dir: /elsewhere\nversion: 1\non_gap: park"}: {true, true, true},
		{"version: 1", "version: 1\non_gap: purge"}:                                    {false, true, true},
		{"{id: 1}", "{id: 2}"}:               {false, true, true},
		{"cache:1", "cache:2"}:               {false, false, true},
		{"name: r", "name: r, when: id > 1"}: {false, false, true},
		{"[a]", "[a, b]"}:                    {false, false, false},
	} {
		c, err := load(t, strings.Replace(text, edit[0], edit[1], 1))
		require.NoError(t, err)
		require.Equal(t, same, [3]bool{c.Digest() == first.Digest(), c.Rules[0].Digest == first.Rules[0].Digest, c.Rules[0].KeysDigest == first.Rules[0].KeysDigest}, edit[1])
	}
}
