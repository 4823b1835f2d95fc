package glob

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMatch(t *testing.T) {
	for _, c := range []struct{ pattern, fits, not string }{
		{"a*", "a", "ba"}, {"*:x", "a:x:x", "a:x:y"}, {"a?c", "abc", "ac"}, {"[a-c]1", "b1", "d1"}, {"[^a]", "b", "a"}, {`a\*`, "a*", "ab"}, {"a*b*c", "a/b/bc", "acb"},
	} {
		require.True(t, Match(c.pattern, c.fits), c)
		require.False(t, Match(c.pattern, c.not), c)
	}
}

func TestEscapedTextFitsOnlyItself(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	text := func() string {
		b := make([]byte, r.IntN(4))
		for i := range b {
			b[i] = "a*?[]\\^-\xff"[r.IntN(9)]
		}
		return string(b)
	}
	for range 20_000 {
		a, b := text(), text()
		require.Equal(t, a == b, Match(Escape(a), b), "%q %q", a, b)
		require.Equal(t, a, Prefix(Escape(a)+"*"))
	}
}
