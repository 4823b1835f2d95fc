//go:build e2e

package e2e

import (
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"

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
