//go:build e2e

package e2e

import (
	"crypto/md5"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/e2e/lab"
)

// inferred runs init --from-cache, and returns the file and its templates as "table key" or "table key field".
func inferred(t *testing.T, args ...string) (text string, templates []string) {
	w := newWorker(t, lab.Map{})
	w.Cmd.Env = append(w.Cmd.Env, "MYSQL_PASSWORD="+lab.Password)
	require.NoError(t, os.Remove(w.Path("invalidator.yaml")))
	w.run(0, append([]string{"init", "--from-cache"}, args...)...)
	text = read(t, w.Path("invalidator.yaml"))
	asJSON, err := json.Marshal(parse(text))
	require.NoError(t, err)
	for _, rule := range gjson.GetBytes(asJSON, "rules").Array() {
		for _, key := range rule.Get("keys").Array() {
			templates = append(templates, strings.TrimSpace(rule.Get("table").Str+rule.Get("collection").Str+" "+key.Str+key.Get("key").Str+" "+key.Get("field").Str))
		}
	}
	w.run(0, "test")
	w.run(0, "check")
	return text, templates
}

func mysqlURL(db *lab.MySQL, database string) string {
	return "mysql://" + lab.User + "@" + db.Addr + "/" + database
}

// cacheQuery stores the key and the value that each row of a query has.
func cacheQuery(t *testing.T, db *lab.MySQL, query string, store func(key, value string)) {
	rows, err := db.DB.Query(query)
	require.NoError(t, err)
	defer rows.Close()
	for rows.Next() {
		var key, value string
		require.NoError(t, rows.Scan(&key, &value))
		store(key, value)
	}
	require.NoError(t, rows.Err())
}

func TestInitFromCacheTiesKeysToRowsAndLeavesTheRest(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	insert(db, 1, 3000)
	db.Exec(`CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(80) UNIQUE, name TEXT, status VARCHAR(9));
		CREATE TABLE goods (id INT PRIMARY KEY, slug VARCHAR(80) UNIQUE, title TEXT, status VARCHAR(9));
		CREATE TABLE stock (shop INT, goods INT, note TEXT, PRIMARY KEY (shop, goods));
		CREATE TABLE orders (id BIGINT PRIMARY KEY, user_id INT, note TEXT, KEY (user_id));
		CREATE TABLE files (id BINARY(16) PRIMARY KEY, name TEXT);
		INSERT INTO users SELECT id, CONCAT('Private.', LEFT(MD5(id), 6), '@example.com'), CONCAT('Private Zoë ', LEFT(SHA1(id), 8)), 'active' FROM p;
		INSERT INTO goods SELECT id, CONCAT('private-', LEFT(MD5(-id), 7)), CONCAT('Private thing ', LEFT(SHA1(-id), 8)), 'active' FROM p;
		INSERT INTO stock SELECT id % 7 + 1, id, CONCAT('Private shelf ', MD5(id + 0.5)) FROM p;
		INSERT INTO orders SELECT id + 500000, id % 900 + 1, CONCAT('Private wish ', MD5(id + 0.25)) FROM p;
		INSERT INTO files SELECT UNHEX(MD5(id + 0.1)), CONCAT('Private file ', MD5(id + 0.2)) FROM p WHERE id < 100`)
	for _, query := range []string{
		`SELECT CONCAT('app:v2:u:', id), JSON_OBJECT('name', name, 'status', status) FROM users WHERE id > 2500`,
		`SELECT CONCAT('app:v2:u:mail:', LOWER(email)), id FROM users WHERE id > 2900`,
		`SELECT CONCAT('app:v2:login_', MD5(LOWER(email))), CONCAT('s:9:"', name, '";') FROM users WHERE id % 30 = 0`,
		`SELECT CONCAT('app:v2:item/', slug), title FROM goods WHERE id < 20`,
		`SELECT CONCAT('app:v2:item', id), title FROM goods WHERE id < 300`,
		`SELECT CONCAT('app:v2:stock:{', goods, '}:', shop), note FROM stock WHERE goods < 300`,
		`SELECT CONCAT('app:v2:wishes:', user_id), JSON_ARRAYAGG(note) FROM orders WHERE user_id < 200 GROUP BY user_id`,
		`SELECT CONCAT('app:v2:file:', BIN_TO_UUID(id)), name FROM files`,
		// None of these may get a rule.
		`SELECT CONCAT('session:', SHA1(id + 0.3)), name FROM users WHERE id < 300`,
		`SELECT CONCAT('session:user:', id), name FROM users WHERE id < 300`,
		`SELECT CONCAT('lock:goods:', id), 1 FROM goods WHERE id < 300`,
		`SELECT CONCAT('views:', id), id * 7 % 100 FROM goods WHERE id < 300`,
		`SELECT CONCAT('tries:', email), id % 4 FROM users WHERE id < 300`,
		`SELECT CONCAT('state:', id), status FROM users WHERE id < 300`,
		`SELECT CONCAT('1700000042:goods:', id), title FROM goods WHERE id < 300`,
	} {
		cacheQuery(t, db, query, cache.Store)
	}
	cacheQuery(t, db, "SELECT id, note FROM orders WHERE id < 500900", func(id, note string) { cache.Nodes[0].Do("hset", "app:v2:orders", id, note) })
	cacheQuery(t, db, "SELECT id, title FROM goods WHERE id < 50", func(id, title string) { cache.Nodes[0].Do("hset", "app:v2:card:"+id, "title", title, "n", 1) })
	writes := func() string {
		return regexp.MustCompile(`changes_since_last_save:\d+`).FindString(cache.Nodes[0].Do("info"))
	}
	before := writes()

	args := []string{"--database", mysqlURL(db, "t"), "--cache", "redis://" + cache.Nodes[0].Addr}
	w := newWorker(t, lab.Map{})
	w.Cmd.Env = append(w.Cmd.Env, "MYSQL_PASSWORD="+lab.Password)
	require.Contains(t, w.run(1, append(args, "init", "-c", "none.yaml", "--from-cache", "--tables", "p")...), "no key could be tied to a row")
	text, templates := inferred(t, args...)
	require.ElementsMatch(t, []string{
		"t.users app:v2:u:{id}", "t.users app:v2:u:mail:{email|lower}", "t.users app:v2:login_{email|lower|md5}", "t.goods app:v2:item/{slug}",
		"t.goods app:v2:item{id}", "t.goods app:v2:card:{id}", "t.stock app:v2:stock:{{{goods}}}:{shop}", "t.orders app:v2:wishes:{user_id}",
		"t.orders app:v2:orders", "t.files app:v2:file:{id|uuid}",
	}, templates, text)
	for _, comment := range []string{`# No rule for "lock:goods:{id}"`, `# No rule for "…:goods:{id}"`, `# Not explained: "views:*", 299 keys`, "sampled values hold the row's name"} {
		require.Contains(t, text, comment)
	}
	require.NotContains(t, strings.ToLower(text), "private")
	require.Equal(t, before, writes())
}

func TestInitFromCacheForTenantsAndForMongoDB(t *testing.T) {
	t.Parallel()
	db, mongo, cache := mysqlWithP(t), lab.StartMongo(t, 1), lab.StartMemcached(t, 2)
	insert(db, 1, 50)
	db.Exec("GRANT SELECT ON `t\\_%`.* TO " + lab.User)
	for _, tenant := range []string{"north", "south", "east"} {
		db.Exec(strings.ReplaceAll(`CREATE DATABASE t_$; CREATE TABLE t_$.users (id INT PRIMARY KEY, name TEXT); INSERT INTO t_$.users SELECT id, MD5(CONCAT('$', id)) FROM p`, "$", tenant))
		cacheQuery(t, db, fmt.Sprintf("SELECT CONCAT('%[1]s:member:', id), name FROM t_%[1]s.users", tenant), cache.Store)
	}
	mongo.Exec(`{"create": "posts", "changeStreamPreAndPostImages": {"enabled": true}}`)
	mongo.Exec(`{"createIndexes": "posts", "indexes": [{"key": {"meta.slug": 1}, "name": "s", "unique": true}]}`)
	for i := range 40 {
		id, slug, title := fmt.Sprintf("%024x", 0xabcdef<<20+i), fmt.Sprint("Post-", i*i+100), fmt.Sprintf("Title %x", md5.Sum([]byte{byte(i)}))
		mongo.Exec(fmt.Sprintf(`{"insert": "posts", "documents": [{"_id": {"$oid": %q}, "meta": {"slug": %q, "title": %q}}]}`, id, slug, title))
		cache.Store("doc:"+id, title)
		cache.Store("at:"+strings.ToLower(slug), title)
	}
	at := "memcached://" + cache.Nodes[0].Addr + "," + cache.Nodes[1].Addr
	text, templates := inferred(t, "--database", mysqlURL(db, ""), "--tables", "t_*.*", "--cache", at)
	require.Equal(t, []string{"t_*.users {$1}:member:{id}"}, templates, text)
	text, templates = inferred(t, "--database", strings.Replace(mongo.URI, "/?", "/t?", 1), "--cache", at)
	require.ElementsMatch(t, []string{"t.posts doc:{_id}", "t.posts at:{meta.slug|lower}"}, templates, text)
}

func TestTheFileThatInitWritesKeepsAShopOnAnORMFresh(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartMySQL(t, lab.MySQL84, lab.MySQL84.Recommended()...), lab.StartRedis(t, lab.Redis)
	script, err := filepath.Abs("testdata/shop.py")
	require.NoError(t, err)
	shop := func(command string) string {
		return lab.Output(t, lab.Django.Python(t, script, db.Port, cache.Nodes[0].Addr, command))
	}
	shop("seed") // with only the first page of each list, and two of three languages
	w := newWorker(t, lab.Map{})
	require.NoError(t, os.Remove(w.Path("invalidator.yaml")))
	w.run(0, "init", "--from-cache", "--database", "mysql://"+lab.User+":"+lab.Password+"@"+db.Addr+"/t", "--cache", "redis://"+cache.Nodes[0].Addr)
	text := read(t, w.Path("invalidator.yaml"))
	t.Log(text)
	require.NotContains(t, text, lab.Password)
	require.Contains(t, text, `purge_match: ":1:login:*"`)
	w.Cmd.Env = append(w.Cmd.Env, "MYSQL_PASSWORD="+lab.Password)
	w.run(0, "test")
	text = strings.ReplaceAll(text, "${MYSQL_PASSWORD}", lab.Password) // the test's own process reads it too
	require.NoError(t, os.WriteFile(w.Path("invalidator.yaml"), []byte(text+"\nhttp: {listen: "+strconv.Quote(w.Addr)+"}\n"), 0o600))
	w.Start()
	w.settle()
	w.parked() // the gap of a first start on a warm cache has healed
	shop("warm")
	shop("write")
	require.Empty(t, w.settle().DeadLetters)

	const shapes = 19
	stale, fresh := map[string]bool{}, 0
	for line := range strings.Lines(shop("compare")) {
		if verdict, key, _ := strings.Cut(strings.TrimSpace(line), " "); verdict == "stale" {
			stale[regexp.MustCompile(`\d+`).ReplaceAllString(key, "N")] = true
		} else {
			fresh++
		}
	}
	require.Equal(t, map[string]bool{"stars:N": true}, stale, "a bare number shows nothing of its rows")
	require.Contains(t, text, `# Not explained: ":1:stars:*"`)
	require.LessOrEqual(t, 5*len(regexp.MustCompile(`(?m)^# (Not explained|No rule)`).FindAllString(text, -1)), shapes)
	require.Greater(t, fresh, 100, "keys that no write concerned")
}
