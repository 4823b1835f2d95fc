package sqltext

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPostgresHasCommentsAndQuotesOfItsOwn(t *testing.T) {
	tokens, err := Split(`Id # "A""b" '\' E'\'?' $x$ ? $$ $x$ /* ? /* */ ? */ (?) --?`+"\n`", Mode{Postgres: true})
	require.NoError(t, err)
	var texts []string
	for _, token := range tokens {
		texts = append(texts, token.Text)
	}
	require.Equal(t, []string{"id", "#", `A"b`, `\`, "'?", " ? $$ ", "(", "?", ")", "`"}, texts)
	for _, open := range []string{"/* /* */", "$a$ $b$", `E'\'`} {
		_, err := Split(open, Mode{Postgres: true})
		require.Error(t, err, open)
	}
}
