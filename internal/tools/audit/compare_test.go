package audit

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/sources"
)

func TestAnotherSpellingIsNotStale(t *testing.T) {
	for _, c := range []struct {
		kind             sources.Kind
		row, same, stale string
	}{
		{sources.Decimal, "10.50", `10.5`, `10.51`},
		{sources.Decimal, "10.50", `"10.5"`, `"ten"`},
		{sources.Integer, "9007199254740993", `9007199254740993`, `9007199254740992`},
		{sources.Integer, "1", `true`, `false`},
		{sources.Bool, "true", `"1"`, `0`},
		{sources.Float, "0.1", `0.10000000149011612`, `0.11`},
		{sources.Text, "é<", `"\u00e9\u003c"`, `null`},
		{sources.Text, "10", `10`, `"10.0"`},
		{sources.Null, "", `""`, `"x"`},
		{sources.Date, "2026-03-01 22:30:00", `"2026-03-01T22:30:00+09:00"`, `"2026-03-01T22:30:01Z"`},
		{sources.Instant, "2026-03-01 22:30:00.5", `"2026-03-02T07:30:00+09:00"`, `"2026-03-01T22:30:00+09:00"`},
	} {
		v := sources.Value{Kind: c.kind, Text: c.row}
		require.Equal(t, equal, compareValue(gjson.Parse(c.same), v, time.UTC), c)
		require.Equal(t, different, compareValue(gjson.Parse(c.stale), v, time.UTC), c)
	}
	require.Equal(t, unknown, compareValue(gjson.Parse(`"last Sunday"`), sources.Value{Kind: sources.Date, Text: "2026-03-01"}, time.UTC))
}
