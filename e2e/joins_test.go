//go:build e2e

package e2e

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog"
)

// shop starts MySQL with goods, which have a category, a maker and a seller, and reviews that no foreign key joins.
func shop(t *testing.T) *lab.MySQL {
	db := servers.MySQL(t, lab.MySQL84, lab.MySQL84.Recommended()...)
	db.Exec(`CREATE TABLE categories (id INT PRIMARY KEY, name VARCHAR(9)); CREATE TABLE firms (id INT PRIMARY KEY);
		CREATE TABLE reviews (id INT PRIMARY KEY, code INT);
		CREATE TABLE goods (id INT PRIMARY KEY, code INT, category INT, maker INT, seller INT, FOREIGN KEY (category) REFERENCES categories (id),
			FOREIGN KEY (maker) REFERENCES firms (id), FOREIGN KEY (seller) REFERENCES firms (id));
		INSERT INTO categories VALUES (3, 'a'); INSERT INTO goods (id, category) VALUES (101, 3)`)
	return db
}

func TestCheckNamesAJoinThatIsMissingAmbiguousOrWithoutAnIndex(t *testing.T) {
	t.Parallel()
	db, cache := shop(t), lab.StartRedis(t, lab.Redis)
	out := newWorker(t, settings(db.Source(), cache.Settings(), `[
		{name: a, table: goods, keys: ["g:{id}"], depends_on: [categories, firms, reviews, typo]},
		{name: b, table: goods, keys: ["g:{id}"], depends_on: [{table: reviews, match: {code: code}}]}]`)).run(1, "check")
	for _, want := range []string{
		"several foreign keys join t.firms and t.goods: {id: maker} and {id: seller}", "no foreign key joins t.reviews and t.goods",
		"t.typo does not exist", "add an index on t.goods (code)",
	} {
		require.Contains(t, out, want)
	}
	require.NotContains(t, out, "t.categories")
}

func TestTailShowsTheKeysOfAJoin(t *testing.T) {
	t.Parallel()
	db, cache := shop(t), lab.StartRedis(t, lab.Redis)
	w := newWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: goods, keys: ["g:{id}"], depends_on: [categories]}]`))
	w.Cmd.Args[1] = "tail"
	w.Launch()
	w.logs("tailing db")
	db.Exec("UPDATE categories SET name = 'b'; INSERT INTO categories VALUES (4, 'c')")
	w.logs("g:101")
	w.logs("no row of t.goods is joined to it")
}

func TestInitSuggestsJoinsAsComments(t *testing.T) {
	t.Parallel()
	db, cache, w := shop(t), lab.StartRedis(t, lab.Redis), newWorker(t, lab.Map{})
	w.Cmd.Env = append(w.Cmd.Env, "MYSQL_PASSWORD="+lab.Password)
	w.run(0, "init", "-c", "a.yaml", "--database", "mysql://"+lab.User+"@"+db.Addr+"/t", "--cache", "redis://"+cache.Nodes[0].Addr)
	text, err := os.ReadFile(w.Path("a.yaml"))
	require.NoError(t, err)
	require.Regexp(t, `(?m)^ *#.*depends_on`, string(text))
	require.Regexp(t, `(?m)^ *#.*match: \{"?id"?: "?seller"?\}`, string(text))
}

func TestALookupStaysInItsTenantsCollection(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartMongo(t, 1), lab.StartRedis(t, lab.Redis)
	with := func(collection string) lab.Map {
		return settings(db.Source(), cache.Settings(), `[{name: r, collection: "t.users_*", keys: ["post:{post}"],
			lookup: {collection: "`+collection+`", match: {author: "{_id}"}, fields: {post: _id}}}]`)
	}
	require.Contains(t, newWorker(t, with("t.posts_*")).run(2, "check"), "write {$1}")
	db.Exec(`{"insert": "posts_a", "documents": [{"_id": 1, "author": 7}]}`)
	db.Exec(`{"insert": "posts_b", "documents": [{"_id": 2, "author": 7}]}`)
	w := startWorker(t, with("t.posts_{$1}"))
	cache.Fill("post:1", "post:2")
	db.Exec(`{"insert": "users_a", "documents": [{"_id": 7}]}`)
	gone(t, cache, "post:1")
	w.settle()
	kept(t, cache, "post:2")
}

// runsAround returns integers in any order, in long and short runs near each of some places.
func runsAround(random *rand.Rand, places ...int64) (sets [][]sources.Value) {
	for _, place := range places {
		for n := range int64(200) {
			if random.IntN(20) > 0 {
				sets = append(sets, []sources.Value{{Kind: sources.Integer, Text: strconv.FormatInt(place+n, 10)}})
			}
		}
	}
	random.Shuffle(len(sets), func(i, j int) { sets[i], sets[j] = sets[j], sets[i] })
	return sets
}

func TestRunsOfIntegersFindJustTheRowsThatEachFindsAlone(t *testing.T) {
	t.Parallel()
	for name, program := range map[string]lab.Program{"mysql": lab.MySQL84, "mariadb": lab.MariaDB} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := servers.MySQL(t, program)
			db.Exec("CREATE TABLE v (id INT PRIMARY KEY, tiny TINYINT, big BIGINT, whole BIGINT UNSIGNED, half DECIMAL(5,1), `year` YEAR, KEY (big), KEY (whole))")
			for n := range int64(200) {
				db.Exec("INSERT INTO v VALUES (?, ?, ?, ?, ?, ?)", n, n-100, math.MaxInt64-n, n, float64(n)/2, 1950+n)
			}
			source, err := binlog.New(binlog.Options{Address: db.Addr, User: lab.User, Password: lab.Secret})
			require.NoError(t, err)
			defer source.Close()

			sets := runsAround(rand.New(rand.NewPCG(1, 1)), -100, 1950, math.MaxInt64-199)
			for _, column := range []string{"tiny", "big", "whole", "half", "year"} {
				q := sources.Query{Table: sources.Table{DB: "t", Name: "v"}, Match: []string{column}, Fields: []string{"id"}, Limit: 1000}
				together, err := sources.Collect(t.Context(), source, q, sets...)
				require.NoError(t, err)
				var alone [][]sources.Value
				for _, set := range sets {
					rows, err := sources.Collect(t.Context(), source, q, set)
					require.NoError(t, err)
					alone = append(alone, rows...)
				}
				require.NotEmpty(t, alone, column)
				require.Subset(t, alone, together, column)
				require.Subset(t, together, alone, column)
			}
		})
	}
}

func TestLookupsThatShareAStatementFindJustTheRowsThatEachFindsAlone(t *testing.T) {
	t.Parallel()
	lookups := []string{
		"SELECT id FROM v WHERE id > ? ORDER BY id LIMIT 2",
		"SELECT COUNT(*) AS id FROM v WHERE id < ?",
		"SELECT DISTINCT id % 3 AS id FROM v WHERE (id <= ? OR tiny = 1) AND id > 1",
		"SELECT MIN(id) AS id FROM v GROUP BY id % 5 HAVING COUNT(*) >= ?",
		"SELECT id FROM v ORDER BY tiny = ? AND id > 0 DESC, id LIMIT 1",
		"SELECT a.id FROM v a LEFT JOIN v b ON b.id = a.id AND b.tiny = ? WHERE b.id IS NULL AND a.id < 5",
		"SELECT id FROM v WHERE id IN (SELECT id + 1 FROM v WHERE tiny = ?)",
		"SELECT a.id FROM v a LEFT JOIN v b ON b.id = a.id + 1 WHERE b.id IS NULL OR (b.tiny <= ? AND NOT a.id > 9)",
		"SELECT n AS id FROM grouped WHERE remainder = ?",
		"SELECT id FROM v WHERE DATE(moment) = ?",
		"SELECT id FROM v WHERE day = ? + 1",
		"SELECT id FROM v WHERE ? = day",
		"SELECT id FROM v WHERE id = ? -- or = ?",
	}
	for _, column := range strings.Fields("tiny big whole half `year` day moment instant span bits label name bytes doc") {
		lookups = append(lookups, "SELECT id FROM v WHERE "+column+" = ?")
	}
	var sets [][]sources.Value
	for _, n := range strings.Fields("-1 0 1 2 2 3 24 2024 240102 20240102 20240103000000 9223372036854775805 9223372036854775806") {
		sets = append(sets, []sources.Value{{Kind: sources.Integer, Text: n}})
	}

	for name, program := range map[string]lab.Program{"mysql": lab.MySQL84, "mysql-8.0": lab.MySQL80, "mysql-9": lab.MySQL96, "mariadb": lab.MariaDB} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := servers.MySQL(t, program, program.Recommended()...)
			db.Exec(`CREATE TABLE v (id INT PRIMARY KEY, tiny TINYINT, big BIGINT, whole BIGINT UNSIGNED, half DECIMAL(5,1), year YEAR, day DATE, moment DATETIME,
				instant TIMESTAMP NULL, span TIME, bits BIT(9), label ENUM('24', 'b', 'c'), name VARCHAR(9), bytes VARBINARY(9), doc JSON, KEY (big), KEY (name));
				CREATE VIEW grouped AS SELECT id % 3 AS remainder, COUNT(*) AS n FROM v GROUP BY id % 3`)
			for n := int64(1); n <= 28; n++ {
				day := fmt.Sprint("2024-01-", n)
				db.Exec("INSERT INTO v VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
					n, n-2, math.MaxInt64-n, n, float64(n)/2, 2000+n, day, day, day, n, n, 1+n%3, fmt.Sprint(n), fmt.Sprint(n), fmt.Sprint(n))
			}
			source, err := binlog.New(binlog.Options{Address: db.Addr, User: lab.User, Password: lab.Secret})
			require.NoError(t, err)
			defer source.Close()

			for _, lookup := range lookups {
				q := sources.Query{Table: sources.Table{DB: "t"}, SQL: lookup, Fields: []string{"id"}, Limit: 1000}
				find := func(first int, sets ...[]sources.Value) (found []string) {
					require.NoError(t, source.QueryEach(t.Context(), q, sets, func(set int, row []sources.Value) error {
						found = append(found, fmt.Sprint(first+set, ": ", row[0].Text))
						return nil
					}), lookup)
					return found
				}
				var alone []string
				for i, set := range sets {
					alone = append(alone, find(i, set)...)
				}
				require.NotEmpty(t, alone, lookup)
				assert.ElementsMatch(t, alone, find(0, sets...), lookup)
			}
		})
	}
}
