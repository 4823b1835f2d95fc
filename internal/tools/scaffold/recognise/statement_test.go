package recognise

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAStatementTakesAKeysValueAndShowsNoOtherRunsLiterals(t *testing.T) {
	for _, c := range []struct {
		postgres                   bool
		text, trial, derive, shown string
	}{
		{
			false, "select a from t /* user ann */ where id=-7 and name = _utf8mb4'Ann' and 'x' = b limit 20, 10;",
			"select a from t where id = ? and name = _utf8mb4'Ann' and 'x' = b limit 0, 200",
			"select a from t where id = {k} and name = {?} and {?} = b limit 20, 10",
			"select a from t where id = {k} and name = ? and ? = b limit ?, ?",
		},
		{
			false, "SELECT COUNT ( * ) FROM `t` WHERE `id` IN (...) AND `n` BETWEEN ? AND ? AND `s` NOT IN (?)",
			"SELECT COUNT( * ) FROM `t` WHERE `id` = ? AND `n` IS NOT NULL AND `s` IS NOT NULL",
			"SELECT COUNT( * ) FROM `t` WHERE `id` = {k} AND `n` BETWEEN {?} AND {?} AND `s` NOT IN ({?})",
			"SELECT COUNT( * ) FROM `t` WHERE `id` = {k} AND `n` BETWEEN ? AND ? AND `s` NOT IN (?)",
		},
		{
			false, "SELECT a FROM t WHERE status = 'paid' AND UPPER(name) = UPPER(#{name,jdbcType=VARCHAR})",
			"SELECT a FROM t WHERE status = 'paid' AND UPPER(name) = UPPER(?)",
			"SELECT a FROM t WHERE status = 'paid' AND UPPER(name) = UPPER({k})",
			"SELECT a FROM t WHERE status = 'paid' AND UPPER(name) = UPPER({k})",
		},
		{
			true, "SELECT coalesce(a, $3), d->>'k' FROM t WHERE id = ANY($1) AND at >= $2::timestamp with time zone AND d ? 'k' LIMIT $4 OFFSET $5",
			"SELECT coalesce(a, NULL), d->>'k' FROM t WHERE id = ? AND at IS NOT NULL AND d ?? 'k' LIMIT 200 OFFSET 0",
			"SELECT coalesce(a, {?}), d->>'k' FROM t WHERE id = {k} AND at >= {?}::timestamp with time zone AND d ? 'k' LIMIT {?} OFFSET {?}",
			"SELECT coalesce(a, ?), d->>'k' FROM t WHERE id = {k} AND at >= ?::timestamp with time zone AND d ? 'k' LIMIT ? OFFSET ?",
		},
	} {
		s, err := newStatement(c.text, c.postgres)
		require.NoError(t, err)
		require.Equal(t, c.trial, s.forTrial(map[int]int{0: 1}))
		derive, shown := s.forDerive(map[int]string{0: s.equal(0, "{k}")})
		require.Equal(t, []string{c.derive, c.shown}, []string{derive, shown})
	}
}

func TestAFileOfStatementsNeedsNoSemicolons(t *testing.T) {
	statements, err := Split("-- mine\r\nSELECT 1; SELECT ';'\r\nSELECT a\nFROM t UNION\nSELECT b FROM (\nSELECT 2) u\nWITH w AS (SELECT 3)\nSELECT * FROM w;\n", false)
	require.NoError(t, err)
	require.Equal(t, []string{"SELECT 1", " SELECT ';'\r\n", "SELECT a\nFROM t UNION\nSELECT b FROM (\nSELECT 2) u\n", "WITH w AS (SELECT 3)\nSELECT * FROM w"}, statements)
	_, err = Split("SELECT 'open", false)
	require.ErrorContains(t, err, "is not closed")
}
