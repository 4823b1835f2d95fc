//go:build e2e

package e2e

import (
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog"
)

// A sampled column has a type, a way to make values, and the expression that
// prints one as a key should have it.
type sampled struct {
	declaration string
	value       func() string
	oracle      string
}

func sampledColumns(t *testing.T, db *lab.MySQL, r *rand.Rand) (all []sampled) {
	pick := func(choices ...string) func() string { return func() string { return choices[r.IntN(len(choices))] } }
	digits := func(n int) string {
		s := ""
		for range n {
			s += pick("0", "9", fmt.Sprint(r.IntN(10)))()
		}
		return s
	}
	bits := func(n int, offset *big.Int) func() string {
		return func() string {
			v := []uint64{0, 1 << 63, 1<<64 - 1, r.Uint64(), r.Uint64()}[r.IntN(5)] >> (64 - n)
			return new(big.Int).Sub(new(big.Int).SetUint64(v), offset).String()
		}
	}
	add := func(declaration string, value func() string) { all = append(all, sampled{declaration, value, "%s"}) }
	for i, name := range []string{"TINYINT", "SMALLINT", "MEDIUMINT", "INT", "BIGINT"} {
		n := []int{8, 16, 24, 32, 64}[i]
		// YEAR and BIT in between shift the log's list of signs.
		all = append(all, sampled{"YEAR", pick("0", "1901", "2155"), "%s+0"}, sampled{fmt.Sprintf("BIT(%d)", n-i), bits(n-i, new(big.Int)), "%s+0"})
		add(name, bits(n, new(big.Int).Lsh(big.NewInt(1), uint(n-1))))
		add(name+" UNSIGNED", bits(n, new(big.Int)))
	}
	all = append(all, sampled{"BIT(64)", bits(64, new(big.Int)), "%s+0"}, sampled{"INT(5) ZEROFILL", pick("42"), "%s+0"})
	for _, size := range [][2]int{{1, 0}, {8, 2}, {9, 9}, {18, 9}, {20, 0}, {65, 30}} {
		add(fmt.Sprintf("DECIMAL(%d,%d)", size[0], size[1]), func() string {
			return "'" + pick("", "-")() + "0" + digits(r.IntN(size[0]-size[1]+1)) + "." + digits(size[1]) + "0'"
		})
	}
	moment := func(years int) string {
		return time.Unix(86400+r.Int64N(int64(years)*365*86400), 0).UTC().Format(time.DateTime) + "." + digits(6)
	}
	add("DATE", pick("'0000-00-00'", "'2024-02-29'", "'2024-00-00'", "'1000-01-01'", "'9999-12-31'"))
	for n := range 7 {
		add(fmt.Sprintf("DATETIME(%d)", n), func() string {
			return pick("'"+moment(8000)+"'", "'0000-00-00'", "'1000-01-01 00:00:00'", "'1969-12-31 23:59:59.25'")()
		})
		add(fmt.Sprintf("TIMESTAMP(%d) NULL", n), func() string { return pick("'"+moment(67)+"'", "'0000-00-00'", "'2001-01-01'")() })
		add(fmt.Sprintf("TIME(%d)", n), func() string {
			return pick(fmt.Sprintf("'%s%d:%d:%d.%s'", pick("", "-")(), r.IntN(838), r.IntN(60), r.IntN(60), digits(6)), "'0:0:0'", "'-0:0:0.5'", "'-1:0:0'")()
		})
	}
	for _, name := range []string{"BINARY(4)", "BINARY(255)", "VARBINARY(300)", "TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB"} {
		add(name, func() string { return pick("''", "x'0000'", fmt.Sprintf("x'%06x00'", r.IntN(1<<24)))() })
	}
	add("ENUM('a','it''s','b,c','é','back\\\\slash') CHARSET latin1", pick("1", "2", "3", "4", "5", "'none'"))
	add("ENUM('中','文') CHARSET gbk", pick("1", "2"))
	var members []string
	for i := range 64 {
		members = append(members, fmt.Sprintf("'m%d'", i))
	}
	add("SET("+strings.Join(members, ",")+")", bits(64, new(big.Int)))

	text := func() string {
		var runes []rune
		for range r.IntN(12) {
			block := [][2]rune{{'(', 'Z'}, {0x80, 0x17f}, {0x370, 0x6ff}, {0xe01, 0xe5b}, {0x2010, 0x2266}, {0x3041, 0x30ff}, {0x4e00, 0x9fa5}, {0xac00, 0xd7a3}, {0xff01, 0xff9f}, {0x1f600, 0x1f640}}[r.IntN(10)]
			runes = append(runes, block[0]+r.Int32N(block[1]-block[0]))
		}
		return fmt.Sprintf("_utf8mb4 x'%x'", string(runes)+pick("", "  ")())
	}
	for i, charset := range strings.Split(db.Text("SELECT GROUP_CONCAT(CHARACTER_SET_NAME ORDER BY 1) FROM information_schema.CHARACTER_SETS WHERE CHARACTER_SET_NAME <> 'binary'"), ",") {
		add("VARCHAR(20) CHARSET "+charset, text)
		add([]string{"CHAR(16)", "TEXT", "TINYTEXT"}[i%3]+" CHARSET "+charset, text)
	}
	add("CHAR(255) CHARSET utf8mb4", text)
	if strings.Contains(db.Text("SELECT VERSION()"), "MariaDB") {
		groups := func() string {
			return "'" + strings.Join(slices.Collect(func(yield func(string) bool) {
				for range 8 {
					yield(pick("0", "0", "0", "ffff", fmt.Sprintf("%x", r.IntN(1<<16)))())
				}
			}), ":") + "'"
		}
		add("INET6", func() string { return pick(groups(), groups(), "'::'", "'::1'", "'::1.2.3.4'", "'::ffff:1.2.3.0'")() })
		add("INET4", pick("'0.0.0.0'", "'10.0.0.0'", "'255.1.2.3'"))
		add("UUID", pick("'00000000-0000-0000-0000-000000000000'", "'550e8400-e29b-11d4-a716-446655440000'", "'018f3c2a-7b1e-7c4d-9e2f-0123456789ab'", "'550e8400-e29b-41d4-a716-446655440001'"))
		add("BINARY(16)", pick("x'550e8400e29b41d4a716446655440000'"))
		for _, name := range []string{"VARCHAR(20)", "VARCHAR(255) CHARSET latin1", "VARBINARY(254)", "TEXT", "LONGBLOB"} {
			all = slices.Insert(all, r.IntN(len(all)), sampled{strings.Replace(name+" ", " ", " COMPRESSED ", 1), pick("''", "'é'", "REPEAT('né', 60)"), "%s"})
		}
		add("TEXT UNIQUE", func() string { return fmt.Sprint(r.Int64()) }) // which adds a hidden column
	} else if strings.HasPrefix(db.Text("SELECT VERSION()"), "9.") {
		all = slices.Insert(all, 0, sampled{"VECTOR(2)", pick("NULL"), "HEX(%s)"})
	}
	require.Greater(t, len(all), 120)
	return all
}

// The source and the reader must both spell each value as the server's SELECT does.
func TestEveryValueIsSpeltAsTheServerPrintsIt(t *testing.T) {
	t.Parallel()
	for name, server := range map[string]struct {
		program lab.Program
		flags   []string
	}{
		"mysql": {lab.MySQL84, lab.MySQL84.Recommended()}, "mysql-stock": {lab.MySQL84, nil}, "mysql-8.0": {lab.MySQL80, lab.MySQL80.Recommended()},
		"mariadb": {lab.MariaDB, lab.MariaDB.Recommended()}, "mariadb-stock": {lab.MariaDB, nil},
		"mariadb-old-times": {lab.MariaDB, []string{"--mysql56-temporal-format=OFF", "--column-compression-zlib-wrap=ON"}},
		"mysql-9":           {lab.MySQL96, lab.MySQL96.Recommended()}, "mysql-9-stock": {lab.MySQL96, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, random := servers.MySQL(t, server.program, append(server.flags, "--sql-mode=")...), rand.New(rand.NewPCG(3, 4))
			columns := sampledColumns(t, db, random)
			var fields, declarations, oracles []string
			for i, c := range columns {
				field := fmt.Sprint("c", i)
				fields, declarations = append(fields, field), append(declarations, field+" "+c.declaration)
				oracles = append(oracles, "CONCAT("+fmt.Sprintf(c.oracle, field)+")")
			}
			db.Exec("CREATE TABLE v (id INT AUTO_INCREMENT PRIMARY KEY, " + strings.Join(declarations, ", ") + ")")
			v := sources.Table{DB: "t", Name: "v"}
			source, err := binlog.New(binlog.Options{
				Address: db.Addr, User: lab.User, Password: lab.Secret,
				Options: sources.Options{Watches: sources.Watches{{Table: v, Fields: fields}}, Logger: slog.New(slog.DiscardHandler), OnError: func(err error) { t.Error(err) }},
			})
			require.NoError(t, err)
			defer source.Close()

			var r sources.Range
			r.From, err = source.Now(t.Context())
			require.NoError(t, err)
			const rows = 150
			for range rows {
				values := make([]string, len(columns))
				for i, c := range columns {
					values[i] = c.value()
					if random.IntN(10) == 0 {
						values[i] = "NULL"
					}
				}
				db.Exec("INSERT IGNORE INTO v VALUES (NULL, " + strings.Join(values, ", ") + ")")
			}
			r.Until, err = source.Now(t.Context())
			require.NoError(t, err)

			var logged, selected [][]sources.Value
			require.NoError(t, source.Stream(t.Context(), r, func(b sources.Batch) error {
				assert.Empty(t, b.Gaps)
				for _, c := range b.Changes {
					logged = append(logged, slices.Clone(c.After))
				}
				return nil
			}))
			require.NoError(t, source.Sweep(t.Context(), v, fields, func(page [][]sources.Value) error {
				selected = append(selected, page...)
				return nil
			}))
			require.Len(t, logged, rows)
			for i, c := range columns {
				printed, err := db.DB.Query("SELECT " + oracles[i] + " FROM v ORDER BY id")
				require.NoError(t, err)
				for row, same := 0, true; same && printed.Next(); row++ {
					var want sql.NullString
					require.NoError(t, printed.Scan(&want))
					for from, got := range map[string]sources.Value{"log": logged[row][i], "reader": selected[row][i]} {
						same = assert.Equal(t, want, sql.NullString{String: got.Text, Valid: got.Kind != sources.Null}, "%s from the %s", c.declaration, from) && same
					}
				}
				require.NoError(t, errors.Join(printed.Err(), printed.Close()))
			}
		})
	}
}
