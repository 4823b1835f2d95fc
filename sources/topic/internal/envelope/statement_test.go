package envelope

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A ddlRecord is a statement, and the table that its record names.
type ddlRecord struct{ table, sql string }

// ddlFormats spell a DDL record with a time in milliseconds.
var ddlFormats = map[string]string{
	"canal":   `{"type":"ALTER","isDdl":true,"database":"t","table":%q,"sql":%q,"es":%d}`,
	"maxwell": `{"type":"table-alter","database":"t","table":%q,"sql":%q,"ts":%d}`,
}

func TestAMigrationByGhostIsJudgedByItsAlter(t *testing.T) {
	const swap = "rename /* gh-ost */ table `t`.`p` to `t`.`_x_del`, `t`.`_x_gho` to `t`.`p`"
	for format, spelling := range ddlFormats {
		for _, c := range []struct {
			clause, cutOver string
			harmless        bool
		}{
			{"add index (v)", swap, true},
			{"drop index v, engine=InnoDB", swap, true},
			{"modify v tinyint", swap, false},
			{"drop column if exists v", swap, false},
			{"add w int", swap, false},
			{"add unique (v)", swap, false},
			{"add index (v)", "rename table `t`.`p` to `t`.`_x_del`", false},
		} {
			for _, rowFirst := range []bool{false, true} {
				d := newDecoder(t, format)
				if rowFirst {
					require.NoError(t, d.Add(nil, []byte(rows[format]("int", "1"))))
				}
				records := []ddlRecord{
					{"_x_ghc", "create /* gh-ost */ table `t`.`_x_ghc` (id bigint primary key)"},
					{"_x_gho", "create /* gh-ost */ table `t`.`_x_gho` like `t`.`p`"},
					{"_x_gho", "alter /* gh-ost */ table `t`.`_x_gho` " + c.clause},
				}
				for i, r := range records {
					require.NoError(t, d.Add(nil, fmt.Appendf(nil, spelling, r.table, r.sql, 2000+1000*i)))
				}
				require.NoError(t, d.Add(nil, fmt.Appendf(nil, spelling, "p", c.cutOver, 9000)))
				if format == "maxwell" && strings.Contains(c.cutOver, ",") { // which sends a record for each table
					require.NoError(t, d.Add(nil, fmt.Appendf(nil, spelling, "_x_gho", c.cutOver, 9000)))
				}
				gaps := d.Take().Gaps
				require.Equal(t, c.harmless, len(gaps) == 0, "%s, %s, after a row %t: %v", format, c.clause, rowFirst, gaps)
			}
		}
	}
}

func TestAStatementThatRunsTwiceInASecondIsTwoGaps(t *testing.T) {
	d := newDecoder(t, "canal")
	for range 2 {
		require.NoError(t, d.Add(nil, fmt.Appendf(nil, ddlFormats["canal"], "p", "TRUNCATE p", 1000)))
		require.Len(t, d.Take().Gaps, 1)
	}
}
