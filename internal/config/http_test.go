package config

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const withPages = `version: 1
sources: {db: {type: mysql, address: "db:1", user: u, database: t}}
caches:
  objects: {type: redis, addresses: "cache:1"}
  a_pages: {type: http, addresses: "dns+http://varnish:6081", method: PURGE, headers: {Authorization: "Bearer its-secret"}, after: objects, purge: {method: BAN}}
rules:
  - {name: pages, table: p, cache: a_pages, keys: ["/p/{id}"]}
`

func TestACacheOfPagesFollowsTheOneThatItIsMadeFrom(t *testing.T) {
	cfg, err := Parse("f", []byte(withPages))
	require.NoError(t, err)
	pages := cfg.Caches["a_pages"]
	require.Equal(t, []time.Duration{11 * time.Second}, pages.Delays("pages"))
	require.Equal(t, []any{100, "/"}, []any{pages.Rate, pages.Purge.Path})
	require.Equal(t, []string{"objects", "a_pages"}, cfg.CachesInOrder())
	require.Equal(t, "[hidden]", cfg.Redact("Bearer its-secret"))

	cfg, err = Parse("f", []byte(strings.Replace(withPages, `"cache:1"`, `"cache:1", delete_again_after: 1m`, 1)))
	require.NoError(t, err)
	require.Equal(t, []time.Duration{61 * time.Second}, cfg.Caches["a_pages"].Delays("pages"))
}

func TestWhatHTTPCannotDoIsRefused(t *testing.T) {
	for _, c := range [][3]string{
		{"method: PURGE, ", "", "method is missing"},
		{"method: PURGE", "method: purge", "in capitals"},
		{"dns+http://varnish:6081", "varnish:6081", "expected a URL"},
		{"dns+http://varnish:6081", "http://me:pass@varnish", "no login"},
		{"Bearer its-secret", `Bearer its-secret\r\nX: y`, "line break"},
		{"after: objects", "after: object", `did you mean "objects"`},
		{"after: objects", "after: a_pages", "follow itself"},
		{"after: objects", "rate: 0", "at least 1"},
		{"after: objects", "key_header: authorization", "it is the key_header"},
		{"after: objects", `exclude_keys: "/a"`, "not of http"},
		{", purge: {method: BAN}", "", "needs a purge"},
		{"{method: BAN}", "{method: BAN, path: all}", "starts with /"},
		{`"/p/{id}"`, `"{id}/p"`, "must start with /"},
		{`"/p/{id}"`, `"/café/{id}"`, "percent-encoded"},
		{`"/p/{id}"`, `"/100%/{id}"`, "percent-encoded"},
		{`"/p/{id}"`, `{pattern: "/p/*"}`, "only a plain key"},
		{`"/p/{id}"`, `{key: "/p", field: a}`, "only a plain key"},
		{"cache: a_pages", "cache: [a_pages, objects]", "a rule of its own"},
	} {
		require.Contains(t, withPages, c[0])
		_, err := Parse("f", []byte(strings.Replace(withPages, c[0], c[1], 1)))
		if assert.ErrorContains(t, err, c[2], c[1]) {
			assert.NotContains(t, err.Error(), "its-secret")
		}
	}
}
