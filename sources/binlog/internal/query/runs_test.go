package query

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sources"
)

func TestRunsAreOfIntegersThatFollowEachOther(t *testing.T) {
	integers := func(texts string) (sets [][]sources.Value) {
		for text := range strings.FieldsSeq(texts) {
			sets = append(sets, []sources.Value{{Kind: sources.Integer, Text: text}})
		}
		return sets
	}
	others := [][]sources.Value{{{Kind: sources.Text, Text: "5"}}, {{Kind: sources.Integer, Text: "5"}, {Kind: sources.Integer, Text: "6"}}}
	runs, rest := findRuns(append(integers("4 -3 0 -1 1 -2 3 2  6 7 8 9 10 11 12  18446744073709551615"), others...))
	require.Equal(t, []run{{-3, 4}}, runs)
	require.ElementsMatch(t, append(integers("6 7 8 9 10 11 12 18446744073709551615"), others...), rest)
}
