package value

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sources"
)

func FuzzAnArrayOfParametersReadsBackAsItsElements(f *testing.F) {
	f.Add(`a","b`, "NULL")
	f.Add(`\`, "")
	f.Add("{ }", "é,")
	f.Fuzz(func(t *testing.T, a, b string) {
		if !utf8.ValidString(a) || !utf8.ValidString(b) { // the server refuses those
			return
		}
		want := []sources.Value{{Kind: sources.Text, Text: a}, {Kind: sources.Text, Text: b}}
		text := Array([][]sources.Value{want[:1], {{Kind: sources.Null}}, want[1:]}).Text
		require.Equal(t, want, Type{Base: pgtype.TextOID, Depth: 1}.Read(text, nil, time.UTC).Items)
	})
}

func TestAPathGoesIntoArraysAndJSON(t *testing.T) {
	documents := Type{Base: pgtype.JSONBOID, Depth: 1}
	const text = `{"{\"a\": [1, 2]}",NULL,"{\"a\": 3}"}`
	require.Len(t, documents.Read(text, []string{"a"}, time.UTC).Items, 4)
	require.Equal(t, []sources.Value{{Kind: sources.Integer, Text: "3"}}, documents.Read(text, []string{"2", "a"}, time.UTC).Items)
	require.Empty(t, documents.Read(text, []string{"9"}, time.UTC).Items)
	require.Equal(t, sources.Unknown, documents.Read("{"+strings.Repeat("1,", maxElements)+"1}", nil, time.UTC).Kind)
}
