package main

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

const nowhere = "sources: {db: {type: mysql, address: '127.0.0.1:1', user: u}}\n"

func TestBadUsageAndBadConfigurationExitWith2AndTouchNothing(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	const settings = nowhere + `rules: [{name: r, table: t.p, keys: ["p:{id}"]}]`
	s.configure(settings)
	s.fill("p:1")
	for command, says := range map[string]string{
		"rnu":                      "Did you mean this?",
		"run --role apply":         "needs a kafka section",
		"run --fast":               "see invalidator run --help",
		"run -c missing.yaml":      "missing.yaml",
		"replay":                   `"from" not set`,
		"replay --from 1m --to 2m": "before --to",
		"purge --rule q":           `did you mean "r"?`,
		"dead-letters drop":        "give the IDs",
		"dead-letters":             "Available Commands",
		"audit":                    "nothing to audit",

		"init --database oracle://x --cache redis://y": "--database is",
	} {
		s.says(2, command, says)
	}
	s.says(1, "test", "no rule has tests")
	s.says(0, "check --offline", "1 rule, 0 errors")
	s.says(0, "version", "invalidator ")
	s.says(0, "__complete purge --rule=", "r\n")
	s.says(0, "completion bash", "complete ")
	require.True(t, json.Valid([]byte(s.run(0, "schema"))))

	s.configure(settings + "\non_gaps: purge")
	require.Regexp(t, `invalidator.yaml:\d+:1: there is no setting "on_gaps"; did you mean "on_gap"\?`, s.run(2, "run"))
	s.says(2, "check --json", `"where":"configuration"`)
	require.NoDirExists(t, s.path("state"))
	s.holdsOnly("p:1")
}

func TestAFailedTestOfARuleShowsBothSides(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.configure(nowhere + `rules: [{name: r, table: t.p, keys: ["p:{id}"], tests: [{after: {id: 1}, keys: ["p:1"]}, {after: {id: 2}, keys: ["q:2"]}]}]`)
	s.says(1, "test", "expected: q:2\n", "actual:   p:2\n", "1 of 2 tests passed")
}

func TestServersThatAreAwayAreNamed(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.configure(`
sources:
  my: {type: mysql, address: '127.0.0.1:1', user: u}
  pg: {type: postgres, uri: 'postgres://u@127.0.0.1:1/t'}
rules:
  - {name: a, source: my, table: t.p, keys: ["a:{id}"]}
  - {name: b, source: pg, table: public.p, keys: ["b:{id}"]}`)
	s.redis.Close()
	s.says(1, "check", "error: source my", "error: source pg", "error: cache cache", "2 not tried")
	s.says(2, "replay --from 1m", "--source is missing")
}
