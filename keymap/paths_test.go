package keymap

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAValueNeverLeavesItsSegmentOfAPath(t *testing.T) {
	r := ruleOf("/p/{name}", "/u/{name|upper}", "/e/{name|urlencode}", "/{section}/{nested}", "/h/{nested|first:4}")
	r.Caches[0].Paths, r.Caches[0].Prefix = true, ""
	r.Vars = map[string]Var{"section": {Items: []string{"en/shop"}}, "nested": {Template: "n/{name}"}}
	keys, gaps := keysOf(compile(t, r), nil, row{"name": text("a/b?c#\r\n%é")})
	require.Empty(t, gaps)
	const encoded = "a%2Fb%3Fc%23%0D%0A%25%C3%A9"
	require.ElementsMatch(t, []string{"/p/" + encoded, "/u/A%2FB%3FC%23%0D%0A%25%C3%89", "/e/" + encoded, "/en/shop/n/" + encoded, "/h/n%2Fa%2F"}, keys)
}
