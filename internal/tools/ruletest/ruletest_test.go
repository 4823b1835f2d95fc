package ruletest

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/config"
)

// runText completes some settings to a configuration, and runs its tests.
func runText(t *testing.T, text string) []Result {
	for name, value := range map[string]string{
		"version": "1", "sources": `{db: {type: mysql, address: "db:3306", user: u}}`, "caches": `{cache: {type: redis, addresses: "redis:6379"}}`,
	} {
		if !strings.Contains("\n"+text, "\n"+name+":") {
			text += "\n" + name + ": " + value
		}
	}
	path := filepath.Join(t.TempDir(), "c.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	cfg, err := config.Load(path, config.Nothing)
	require.NoError(t, err, text)
	return Run(cfg)
}

func TestTheRulesInTheManualPassTheirTests(t *testing.T) {
	for _, file := range []string{"README.md", "docs/rules.md", "docs/recipes.md", "docs/example.yaml"} {
		text, err := os.ReadFile("../../../" + file)
		require.NoError(t, err)
		blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(text), -1)
		if strings.HasSuffix(file, ".yaml") {
			blocks = [][]string{{"", string(text)}}
		}
		require.NotEmpty(t, blocks, file)
		for _, block := range blocks {
			results := runText(t, block[1])
			require.NotEmpty(t, results, block[1])
			for _, r := range results {
				require.True(t, r.Passed, "%s: %+v", file, r)
			}
		}
	}
}

func TestATestFailsOnAMissingOrExtraKeyOrAGap(t *testing.T) {
	results := runText(t, `rules:
  - name: r
    table: t.p
    keys: ["p:{ID}:{price}", "b:{b|hex}"]
    tests:
      - {after: {id: 01, price: 10.50, b: {$hex: 00ff}}, keys: ["b:00ff", "p:01:10.50"]}
      - {after: {id: 1, price: 2}, keys: []}
      - {after: {id: 1}, keys: ["p:1:"]}
      - {after: {id: 1, price: {whole: document}}, keys: []}`)
	var passed []bool
	for _, r := range results {
		passed = append(passed, r.Passed)
	}
	require.Equal(t, []bool{true, false, false, false}, passed)
	require.Equal(t, []string{"p:1:2"}, results[1].Actual)
	require.Contains(t, results[2].Notes[0], "{price} is NULL")
}
