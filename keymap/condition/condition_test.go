package condition

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sources"
)

func holds(t *testing.T, condition string, v sources.Value) bool {
	c, err := Compile(condition)
	require.NoError(t, err)
	return c.Holds(func(int) sources.Value { return v })
}

func TestAConditionHoldsForEveryRowThatSomeDatabaseMatchesAndForNoUnrelatedOne(t *testing.T) {
	for _, c := range []struct {
		condition        string
		kind             sources.Kind
		matched, skipped []string
	}{
		{`v == "paid"`, sources.Text, []string{"paid", "PAID", "paid   ", "Páid", "ｐａｉｄ", "pa\u00adid", "pa\u0301id"}, []string{"unpaid", "", "pad"}},
		{`v != "paid"`, sources.Text, []string{"PAID", "paid ", "due"}, []string{"paid"}},
		{`v not in ["a", "b"]`, sources.Text, []string{"A", "c"}, []string{"b"}},
		{`v in ["admin", "owner"]`, sources.Text, []string{"Admin", "OWNER "}, []string{"guest"}},
		{`v in {"admin": 1}`, sources.Text, []string{"Admin"}, []string{"guest"}},
		{`[v] == ["paid"]`, sources.Text, []string{"PAID"}, []string{"due"}},
		{`v == "Straße"`, sources.Text, []string{"STRASSE", "strase"}, []string{"Gasse"}},
		{`v == "Müller"`, sources.Text, []string{"Mueller", "MULLER", "Myller"}, []string{"Miller"}},
		{`v == "はい"`, sources.Text, []string{"ハイ", "ﾊｲ"}, []string{"いいえ"}},
		{`v == "已支付"`, sources.Text, []string{"已支付 "}, []string{"未支付"}},
		{`v == "οδός"`, sources.Text, []string{"ΟΔΟΣ"}, []string{"οδοί"}},
		{`v == "🍣"`, sources.Text, []string{"🍺"}, []string{"sushi"}},
		{`v == "::1"`, sources.Text, []string{"0:0::1", "::1/128"}, []string{"::2"}},
		{`v == "0A0B0C0D00000000000000000000000F"`, sources.UUID, []string{"0a0b0c0d-0000-0000-0000-00000000000f"}, []string{"0a0b0c0d-0000-0000-0000-000000000000"}},
		{`v contains "sale"`, sources.Text, []string{"On SALE", "sále"}, []string{"sold"}},
		{`not (v contains "sale")`, sources.Text, []string{"On SALE", "sold"}, []string{"on sale"}},
		{`v startsWith "de-"`, sources.Text, []string{"DE-at"}, []string{"den", "en-de-"}},
		{`hasSuffix(v, ".de")`, sources.Text, []string{"x.DE", "x.de  "}, []string{"x.dk"}},
		{`v matches "^a.c$"`, sources.Text, []string{"abc", "ABC", "abc "}, []string{"abcd"}},
		{`v < "m"`, sources.Text, []string{"a", "Ä", "zero, the first label of an ENUM"}, nil},
		{`v == "2024-03-01"`, sources.Date, []string{"2024-03-01", "2024-03-01 00:00:00"}, []string{"2024-03-02", "2024-04-01 00:00:00"}},
		{`v == "2024-3-1"`, sources.Date, []string{"2024-03-01"}, nil},
		{`v <= "2024-03-01"`, sources.Date, []string{"2024-03-01 00:00:00", "2023-01-01"}, []string{"2024-03-02", "2025-01-01 10:00:00"}},
		{`v > "2024-03-01T02:00:00+09:00"`, sources.Instant, []string{"2024-02-29 20:00:00"}, []string{"2024-01-01 20:00:00"}},
		{`v >= "9:00"`, sources.Duration, []string{"10:00:00"}, nil},
		{`v > 0.1`, sources.Float, []string{"0.1", "2"}, []string{"0", "0.09"}},
		{`v * 3 == 0.3`, sources.Decimal, []string{"0.10"}, []string{"0.11"}},
		{`v > 1`, sources.Decimal, []string{"1.0000000000000000001"}, []string{"1.00", "0.50"}},
		{`v > 1000000`, sources.Integer, []string{"1000001"}, []string{"1000000", "999999"}},
	} {
		for _, text := range c.matched {
			require.True(t, holds(t, c.condition, sources.Value{Kind: c.kind, Text: text}), "%s for %q", c.condition, text)
		}
		for _, text := range c.skipped {
			require.False(t, holds(t, c.condition, sources.Value{Kind: c.kind, Text: text}), "%s for %q", c.condition, text)
		}
	}
}

func TestAFaultyExpressionIsRefused(t *testing.T) {
	_, err := Compile(`v matches "("`)
	require.ErrorContains(t, err, "regexp")
}
