package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/internal/testbed/tape"
)

// A shop is a recorded database with forty goods, and a shell.
type shop struct {
	shell
	db *tape.Server
	// source has the database's settings, and url is its address for init.
	source, url string
}

func title(id int) string { return fmt.Sprintf("Thing number %d by maker %x", id, id*7919) }

func shopTables() []string {
	var goods []string
	for id := 1; id <= 40; id++ {
		goods = append(goods, fmt.Sprintf("(%d, %d, '%s', %d)", id, (id+1)/2, title(id), id*10))
	}
	var categories []string
	for id := 1; id <= 20; id++ {
		categories = append(categories, fmt.Sprintf("(%d, 'Shelf %x of the shop')", id, id*104729))
	}
	return []string{
		"CREATE TABLE categories (id INT PRIMARY KEY, name VARCHAR(40))",
		"CREATE TABLE goods (id INT PRIMARY KEY, category_id INT, title VARCHAR(80), price INT, FOREIGN KEY (category_id) REFERENCES categories (id))",
		"CREATE TABLE discounts (id INT PRIMARY KEY, low INT, high INT)",
		"INSERT INTO categories VALUES " + strings.Join(categories, ", "),
		"INSERT INTO goods VALUES " + strings.Join(goods, ", "),
	}
}

// eachShop runs a test on the recordings NAME of both kinds of SQL database.
func eachShop(t *testing.T, name string, test func(t *testing.T, s shop)) {
	t.Parallel()
	t.Run("mysql", func(t *testing.T) {
		t.Parallel()
		db := tape.Open(t, "mysql-"+name, tape.MySQL)
		db.Exec(append(shopTables(), "CREATE USER reader; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO reader; GRANT SELECT, TRIGGER ON t.* TO reader")...)
		test(t, shop{newShell(t), db, "{type: mysql, address: '" + db.Addr + "', user: reader}", "mysql://reader@" + db.Addr + "/t"})
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		db := tape.Open(t, "postgres-"+name, tape.Postgres)
		db.Exec(append(shopTables(),
			"ALTER TABLE goods REPLICA IDENTITY FULL; ALTER TABLE discounts REPLICA IDENTITY FULL", "CREATE PUBLICATION invalidator FOR ALL TABLES")...)
		url := "postgres://postgres@" + db.Addr + "/t?sslmode=disable"
		test(t, shop{newShell(t), db, "{type: postgres, uri: '" + url + "'}", url})
	})
}

const shopRules = `
rules:
  - name: goods
    table: t.goods
    keys: [{key: "goods:{id}", audit: {contains: [title]}}]
    depends_on: [categories]
  - name: lists
    table: t.goods
    keys: [{pattern: "list:{category_id}:*"}, {key: prices, field: "{id}"}, {members_of: "tag:{id}"}, {bump: "generation:{category_id}"}]
  - name: discounts
    table: t.discounts
    lookup: {sql: "SELECT id AS goods_id FROM t.goods WHERE price BETWEEN {low} AND {high}"}
    keys: ["offer:{goods_id}"]
`

func (s shop) withRules() shop {
	s.configure("sources: {db: " + s.source + "}" + shopRules)
	return s
}

func TestRunDeletesTheKeysOfEachChangeAndNoOthers(t *testing.T) {
	eachShop(t, "run", func(t *testing.T, s shop) {
		w := s.withRules().startWorker()
		s.fill("goods:1", "goods:5", "goods:6", "list:1:a", "list:2:a", "page:home", "offer:7", "offer:9", "session:1")
		s.redis.HSet("prices", "1", "10", "2", "20")
		_, err := s.redis.SAdd("tag:1", "page:home")
		require.NoError(t, err)
		require.NoError(t, s.redis.Set("generation:1", "41"))
		stay := []string{"list:2:a", "prices", "tag:1", "generation:1", "session:1"}

		s.db.Exec("UPDATE goods SET price = 11 WHERE id = 1")
		s.holdsOnly(append(stay, "goods:5", "goods:6", "offer:7", "offer:9")...)
		fields, err := s.redis.HKeys("prices")
		require.NoError(t, err)
		require.Equal(t, []string{"2"}, fields)
		generation, err := s.redis.Get("generation:1")
		require.NoError(t, err)
		require.Greater(t, generation, "41")

		s.db.Exec("UPDATE categories SET name = 'Renamed' WHERE id = 3")
		s.holdsOnly(append(stay, "offer:7", "offer:9")...)
		s.db.Exec("INSERT INTO discounts VALUES (1, 65, 75)")
		s.holdsOnly(append(stay, "offer:9")...)
		s.db.Exec("TRUNCATE discounts")
		s.holdsOnly(stay...)

		w.serves("/status", `"kind":"truncate"`)
		w.serves("/metrics", "invalidator_gaps_total")
		w.serves("/", "<title>invalidator")
		w.stop()
		s.says(0, "status", "truncate gap")
		id := gjson.Get(s.run(0, "dead-letters list --json"), "0.id").Str
		s.fill("offer:9")
		s.says(0, "dead-letters retry "+id, "1 of 1 dead letter resolved")
		s.holdsOnly(stay...)
		s.says(0, "dead-letters list", "no dead letters")
	})
}

func TestTailShowsKeysAndDeletesNone(t *testing.T) {
	eachShop(t, "tail", func(t *testing.T, s shop) {
		s.fill("goods:5")
		tail := s.withRules().start("tail")
		tail.prints("tailing db")
		s.db.Exec("UPDATE goods SET price = 1 WHERE id = 5")
		for _, text := range []string{"update t.goods", "goods:5", "pattern list:3:*", "prices field 5", "members of tag:5", "bump generation:3"} {
			tail.prints(text)
		}
		s.db.Exec("UPDATE categories SET name = 'Renamed' WHERE id = 9")
		tail.prints("goods:18")
		tail.stop()
		s.holdsOnly("goods:5")
		require.NoDirExists(t, s.path("state"))
	})
}

// cacheGoods stores each as its application would.
func (s shop) cacheGoods() (keys []string) {
	for id := 1; id <= 40; id++ {
		keys = append(keys, fmt.Sprint("goods:", id))
		require.NoError(s.t, s.redis.Set(keys[id-1], fmt.Sprintf(`{"title": %q, "shelf": "Shelf %x of the shop"}`, title(id), (id+1)/2*104729)))
	}
	return keys
}

func TestCheckAuditKeysAndPurgeJudgeTheCacheByTheRows(t *testing.T) {
	eachShop(t, "audit", func(t *testing.T, s shop) {
		s.withRules()
		goods := s.cacheGoods()
		s.fill("session:a", "list:1:a")
		s.says(0, "check", "3 rules, 0 errors", "goods:{id}")
		s.says(0, "audit", "rule goods: 0 of 40 cached values stale")

		s.db.Exec("UPDATE goods SET title = 'Another thing' WHERE id = 40")
		s.says(1, "audit", "stale: goods cache goods:40")
		s.holdsOnly(append(goods, "session:a", "list:1:a")...)
		s.says(1, "audit --repair", "found 1 stale key, and deleted them")
		s.holdsOnly(append(goods[:39], "session:a", "list:1:a")...)

		require.Regexp(t, `goods:<n> +goods +39 `, s.run(0, "keys"))
		s.says(0, "purge --rule goods --dry-run", "goods:7\n", "would delete 39 keys")
		s.says(0, "purge --rule goods", "deleted 39 keys")
		s.holdsOnly("session:a", "list:1:a")
	})
}

func TestInitWritesRulesThatPassTheirTests(t *testing.T) {
	eachShop(t, "init", func(t *testing.T, s shop) {
		goods := s.cacheGoods()
		written := func(file, flags string) string {
			file = " -c " + s.path(file)
			s.says(0, "init --tables t.* --database "+s.url+" --cache redis://"+s.redis.Addr()+flags+file, "wrote ")
			s.says(0, "test"+file, "passed")
			text, err := os.ReadFile(strings.Fields(file)[1])
			require.NoError(t, err)
			return string(text)
		}
		guessed := written("guessed.yaml", "")
		require.Contains(t, guessed, `"categories:{id}"`)
		inferred := written("inferred.yaml", " --from-cache")
		require.Contains(t, inferred, `"goods:{id}"`)
		require.Contains(t, inferred, "depends_on")
		require.NotContains(t, inferred, `"categories:{id}"`)
		require.NotContains(t, inferred, "Thing number")
		s.holdsOnly(goods...)
	})
}
