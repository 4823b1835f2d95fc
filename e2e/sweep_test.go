//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog"
)

func TestASweepMissesNoRowWhateverTheKey(t *testing.T) {
	t.Parallel()
	const rows = 1300
	for name, program := range map[string]lab.Program{"mysql": lab.MySQL84, "mariadb": lab.MariaDB} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := servers.MySQL(t, program)
			db.Exec("CREATE TABLE p (id INT PRIMARY KEY)")
			insert(db, 1, rows)
			source, err := binlog.New(binlog.Options{Address: db.Addr, User: lab.User, Password: lab.Secret})
			require.NoError(t, err)
			defer source.Close()

			for table, c := range map[string]struct{ definition, value string }{
				"nullable":   {"k INT, UNIQUE (k)", "IF(id % 2, id, NULL)"},
				"later_key":  {"k INT, UNIQUE a (k, id), UNIQUE b (id)", "IF(id % 2, id, NULL)"},
				"enum":       {"k ENUM('z', 'm', 'a'), PRIMARY KEY (k, id)", "1 + id % 3"},
				"set":        {"k SET('z', 'a'), PRIMARY KEY (k, id)", "1 + id % 3"},
				"float":      {"k FLOAT, PRIMARY KEY (k, id)", "0.7"},
				"zero_time":  {"k TIMESTAMP, PRIMARY KEY (k, id)", "0"},
				"text":       {"k VARCHAR(9), PRIMARY KEY (k, id)", "IF(id % 2, 'a', 'B')"},
				"wide":       {"k DECIMAL(30), PRIMARY KEY (k)", "100000000000000000000000000 + id"},
				"time":       {"k TIME, PRIMARY KEY (k, id)", "SEC_TO_TIME(3600 * (CAST(id AS SIGNED) % 3 * 95 - 90))"},
				"unreadable": {"k VARCHAR(9) CHARSET ascii, PRIMARY KEY (k, id)", "CHAR(200 + id % 3)"},
				"no_key":     {"k INT", "1"},
			} {
				db.InSession("SET sql_mode = ''", fmt.Sprintf("CREATE TABLE `%s` (id INT NOT NULL, %s)", table, c.definition),
					fmt.Sprintf("INSERT INTO `%s` SELECT id, %s FROM p", table, c.value))
				seen, pages := map[string]bool{}, 0
				err := source.Sweep(t.Context(), sources.Table{DB: "t", Name: table}, []string{"id"}, func(page [][]sources.Value) error {
					for _, row := range page {
						seen[row[0].Text] = true
					}
					pages++
					return unless(pages < 10 && len(page) < rows, "it goes round in circles, or has no pages")
				})
				assert.NoError(t, err, table)
				assert.Equal(t, rows, len(seen), table)
			}
		})
	}
}
