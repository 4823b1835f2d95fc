package inherit

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/testbed/golden"
)

func withCaches(names ...string) *config.Config {
	cfg := &config.Config{Caches: map[string]*config.Cache{}, Rules: []*config.Rule{{Name: "sales", KeysDigest: "0a0a0a0a0a0a"}}}
	for _, name := range names {
		cfg.Caches[name] = &config.Cache{}
	}
	return cfg
}

func TestVersion1OfTheNamesTellsWhatWasRenamed(t *testing.T) {
	stored := state.Snapshot{namesKey: golden.Read(t, "names.v1.json")}
	for caches, want := range map[string]struct {
		formerly map[string][]string
		inDoubt  []string
	}{
		"b":   {map[string][]string{"b": {"a"}}, nil},
		"b c": {map[string][]string{"b": {"a"}}, nil},
		"c":   {map[string][]string{"c": {"a", "b"}}, nil},
		"a":   {map[string][]string{"a": {"b"}}, nil},
		"c d": {map[string][]string{"b": {"a"}}, []string{"c", "d"}},
	} {
		r := FindRenames(stored, withCaches(strings.Fields(caches)...))
		require.Equal(t, want.formerly, r.Formerly(), caches)
		require.Equal(t, want.inDoubt, r.InDoubt, caches)
		require.Equal(t, []string{"sales", "unknown", ""}, []string{r.Rule("orders"), r.Rule("unknown"), r.Rule("")})
	}
}

func TestACacheOfAReleaseThatStoredNoNamesIsKnownByItsGroup(t *testing.T) {
	require.Equal(t, "new", FindRenames(state.Snapshot{"group.old": []byte(`{"v":1}`)}, withCaches("new")).Cache("old"))
}
