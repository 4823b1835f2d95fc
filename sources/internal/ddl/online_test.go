package ddl

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sources"
)

func TestACutOverIsJudgedAsItsAlterOnlyWhileTheToolIsAtWork(t *testing.T) {
	const (
		ghost   = "CREATE TABLE _p_ghc (id INT); CREATE TABLE _p_gho LIKE p; ALTER TABLE _p_gho %; "
		swap    = "RENAME TABLE p TO _p_del, _p_gho TO p"
		percona = "CREATE TABLE _p_new (id INT PRIMARY KEY, a INT, b INT); ALTER TABLE _p_new %; " +
			"CREATE DEFINER=`root`@`localhost` TRIGGER `pt_osc_t_p_ins` AFTER INSERT ON `t`.`p` FOR EACH ROW REPLACE INTO `t`.`_p_new` (id) VALUES (NEW.id); "
	)
	for _, c := range []struct{ script, clause, gaps string }{
		{ghost + swap, "ADD INDEX (a), MODIFY a BIGINT", ""},
		{ghost + "ALTER TABLE p RENAME _p_del; ALTER TABLE _p_gho RENAME p", "ENGINE=InnoDB", ""},
		{strings.ReplaceAll(ghost+swap, "_p_", "_forced_"), "ADD INDEX (a)", ""},
		{ghost + swap, "MODIFY a TINYINT", "alter a"},
		{ghost + swap, "ADD c INT", "alter c,columns c"},
		{ghost + swap, "CHANGE a b INT, CHANGE b a INT", "alter a,alter b"},
		{ghost + swap, "ADD UNIQUE (a)", "alter "},
		{ghost + "TRUNCATE _p_gho; " + swap, "FORCE", "alter "},
		{ghost + "DROP TABLE _p_ghc; " + swap, "FORCE", "alter "},
		{ghost + "DROP TABLE p", "FORCE", "rename "},
		{ghost + "DROP TABLE p, _p_gho", "FORCE", "rename "},
		{ghost + "CREATE TABLE other LIKE p; RENAME TABLE p TO _p_del, other TO p", "FORCE", "rename "},
		{"CREATE TABLE _p_gho LIKE p; ALTER TABLE _p_gho %; " + swap, "FORCE", "rename "},
		{percona + "RENAME TABLE p TO _p_old, _p_new TO p; DROP TRIGGER IF EXISTS pt_osc_t_p_ins", "FORCE", ""},
		{percona + "DROP TABLE IF EXISTS p; RENAME TABLE _p_new TO p", "DROP b", "alter b,columns b"},
		{percona + "DROP TRIGGER t.pt_osc_t_p_del; RENAME TABLE p TO _p_old, _p_new TO p", "FORCE", "alter "},
	} {
		s, now := Schema{}, Context{DB: "t", Strict: true, At: time.Unix(1, 0)}
		var gaps []sources.Gap
		for statement := range strings.SplitSeq("CREATE TABLE p (id INT PRIMARY KEY, a INT, b INT); "+strings.Replace(c.script, "%", c.clause, 1), "; ") {
			gaps = append(gaps, s.Apply(statement, now).Gaps...)
		}
		late, _ := s.Vacant(now.At.Add(CutOverTime))
		var found []string
		for _, g := range append(gaps, late...) {
			if g.Table.Name == "p" {
				found = append(found, string(g.Kind)+" "+g.Column)
			}
		}
		slices.Sort(found)
		require.Equal(t, c.gaps, strings.Join(slices.Compact(found), ","), "%s, with %s", c.script, c.clause)
	}
}
