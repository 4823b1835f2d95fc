//go:build e2e

package e2e

import (
	"crypto/md5"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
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
	require.Contains(t, w.run(0, append(args, "init", "-c", "none.yaml", "--from-cache", "--tables", "p")...), "wrote none.yaml with 0 rules")
	require.Contains(t, read(t, w.Path("none.yaml")), `# Not explained: "app:v2:u:*", 500 keys: its values were not seen to hold`)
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

// An application caches through an ORM. It takes the commands seed, warm, write and compare.
type application struct {
	run func(command string) string
	// flags are those of init, and exec runs SQL as an administrator.
	flags []string
	exec  func(statement string)
}

// initialise has init write a file, and runs the SQL that it asks for. It returns a worker with that file, and the file.
func (app application) initialise(t *testing.T) (worker, string) {
	w := newWorkerOf(t, plainBinary(), lab.Map{})
	require.NoError(t, os.Remove(w.Path("invalidator.yaml")))
	printed := w.run(0, append([]string{"init", "--from-cache"}, app.flags...)...)
	if _, statements, found := strings.Cut(printed, "in this order:"); found {
		app.exec(statements)
	}
	text := read(t, w.Path("invalidator.yaml"))
	t.Log(printed, text)
	require.NotContains(t, text, lab.Password)
	complete := strings.NewReplacer("${MYSQL_PASSWORD}", lab.Password, "${POSTGRES_URI}", app.flags[1]).Replace(text)
	require.NoError(t, os.WriteFile(w.Path("invalidator.yaml"), []byte(complete+"\nhttp: {listen: "+strconv.Quote(w.Addr)+"}\n"), 0o600))
	w.run(0, "test")
	return w, text
}

// outcome runs a worker beside random writes. It counts the keys by their verdict, those that are not fresh also by their shape.
func (app application) outcome(t *testing.T, w worker) map[string]int {
	w.run(0, "check")
	w.Start()
	w.settle()
	w.parked() // the gap of a first start on a warm cache has healed
	app.run("warm")
	app.run("write")
	require.Empty(t, w.settle().DeadLetters)
	verdicts := map[string]int{}
	for line := range strings.Lines(app.run("compare")) {
		if strings.HasPrefix(line, "fresh") {
			line = "fresh"
		}
		verdicts[regexp.MustCompile(`\d+`).ReplaceAllString(strings.TrimSpace(line), "N")]++
	}
	return verdicts
}

var listed = regexp.MustCompile(`(?m)^# (?:Not explained|No rule)[^"]*"([^"]*)"`)

// listedIn returns the shapes that a file has no rule for, or none that it is sure of.
func listedIn(text string) (shapes []string) {
	for _, found := range listed.FindAllStringSubmatch(text, -1) {
		shapes = append(shapes, found[1])
	}
	return shapes
}

func TestTheFileThatInitWritesKeepsAShopOnAnORMFresh(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartMySQL(t, lab.MySQL84, lab.MySQL84.Recommended("--performance-schema=ON")...), lab.StartRedis(t, lab.Redis)
	script, err := filepath.Abs("testdata/shop.py")
	require.NoError(t, err)
	shop := application{
		run: func(command string) string {
			return lab.Output(t, lab.Django.Python(t, script, db.Port, cache.Nodes[0].Addr, command))
		},
		flags: []string{"--database", "mysql://" + lab.User + ":" + lab.Password + "@" + db.Addr + "/t", "--cache", "redis://" + cache.Nodes[0].Addr},
	}
	shop.run("seed") // with only the first page of each list, and two of three languages
	_, byRows := shop.initialise(t)
	require.Equal(t, []string{":1:stars:*"}, listedIn(byRows), "a bare number shows nothing of its rows")
	require.Contains(t, byRows, `purge_match: ":1:login:*"`)

	db.Exec("GRANT SELECT ON performance_schema.* TO " + lab.User)
	w, text := shop.initialise(t)
	require.Contains(t, text, "holds the result of")
	require.Equal(t, []string{":1:stars:*"}, listedIn(text), "of 19 shapes")
	verdicts := shop.outcome(t, w)
	require.ElementsMatch(t, []string{"fresh", "stale stars:N"}, slices.Collect(maps.Keys(verdicts)))
	require.Greater(t, verdicts["fresh"], 100, "keys that no write concerned")
}

func TestTheFileThatInitWritesKeepsAnOfficeWithNoIndexesFresh(t *testing.T) {
	t.Parallel()
	script, err := filepath.Abs("testdata/office.py")
	require.NoError(t, err)
	test := func(t *testing.T, own, workers, grant string, exec func(string)) {
		cache := lab.StartRedis(t, lab.Redis)
		office := application{
			run: func(command string) string {
				return lab.Output(t, lab.SQLAlchemy.Python(t, script, own, cache.Nodes[0].Addr, command))
			},
			flags: []string{"--database", workers, "--cache", "redis://" + cache.Nodes[0].Addr, "--tables", "t.*"},
			exec:  exec,
		}
		office.run("seed")
		printed := newWorkerOf(t, plainBinary(), lab.Map{}).run(0, append(office.flags, "init", "--from-cache", "-c", "first.yaml", "--tables", "t.sys_team")...)
		require.Contains(t, printed, grant)
		exec(grant)

		w, text := office.initialise(t)
		require.NotContains(t, text, "secret")
		require.Contains(t, text, `"sys_dict:{kind}"`)
		require.ElementsMatch(t, []string{"busy:*", "login_tokens:*", "session:user:{id}", ":1:hits:*"}, listedIn(text), "one of ten shapes that hold rows, and three that hold none")
		verdicts := office.outcome(t, w)
		delete(verdicts, "stale busy:N")
		require.Equal(t, []string{"fresh"}, slices.Collect(maps.Keys(verdicts)))
		require.Greater(t, verdicts["fresh"], 60, "keys that no write concerned")
	}
	t.Run("mysql", func(t *testing.T) {
		t.Parallel()
		db := lab.StartMySQL(t, lab.MySQL84, lab.MySQL84.Recommended("--performance-schema=ON")...)
		test(t, "mysql+pymysql://root@"+db.Addr+"/t", "mysql://"+lab.User+":"+lab.Password+"@"+db.Addr+"/t",
			"GRANT SELECT ON performance_schema.* TO '"+lab.User+"'@'%'", func(statement string) { db.Exec(statement) })
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		db := lab.StartPostgres(t, lab.PostgreSQL, "shared_preload_libraries=pg_stat_statements")
		db.Exec("CREATE EXTENSION pg_stat_statements")
		test(t, "postgresql+pg8000://postgres@"+db.Addr+"/t", lab.PostgresURI(db.Addr),
			"GRANT pg_read_all_stats TO "+lab.User, func(statement string) { db.Exec(statement) })
	})
}

func TestInitTakesAFileOfQueriesAndRunsOnlyThoseThatDoNoHarm(t *testing.T) {
	t.Parallel()
	db, cache := lab.StartMySQL(t, lab.MariaDB, lab.MariaDB.Recommended("--general-log", "--log-output=TABLE")...), lab.StartRedis(t, lab.Redis)
	db.Exec(`CREATE TABLE notes (id INT PRIMARY KEY, code VARCHAR(40), state VARCHAR(9), text TEXT);
		INSERT INTO notes SELECT seq, CONCAT('c', MD5(seq)), 'open', SHA1(seq) FROM seq_1_to_3000;
		CREATE FUNCTION harmful(i INT) RETURNS INT DETERMINISTIC RETURN 1`)
	cacheQuery(t, db, "SELECT CONCAT('note:', code), text FROM notes WHERE id > 2950", cache.Store)
	w := newWorker(t, lab.Map{})
	w.Cmd.Env = append(w.Cmd.Env, "MYSQL_PASSWORD="+lab.Password)
	args := []string{"init", "--database", mysqlURL(db, "t"), "--cache", "redis://" + cache.Nodes[0].Addr, "-c"}

	w.run(0, append(args, "guessed.yaml")...)
	require.Contains(t, read(t, w.Path("guessed.yaml")), `# No key in the cache fits this guess: {name: notes, table: "t.notes", keys: ["notes:{id}"]}`)
	require.Contains(t, w.run(0, append(args, "none.yaml", "--from-cache")...), "performance_schema = ON")
	require.Contains(t, read(t, w.Path("none.yaml")), `# Not explained: "note:*", 50 keys: `)

	queries := w.Write("queries.sql", "\ufeff"+strings.Join([]string{
		"SELECT text AS harm FROM notes WHERE code = ? FOR UPDATE", "SELECT text AS harm, harmful(id) FROM notes WHERE code = ?",
		"SELECT text AS harm, SLEEP(1) FROM notes WHERE code = ?", "SELECT text AS harm INTO @x FROM notes WHERE code = ?", "DELETE FROM notes WHERE code = ? AND 'harm'",
		"SELECT text FROM notes\r\n WHERE code = #{code} AND state = 'open'",
	}, "\r\n"))
	require.Contains(t, w.run(0, append(args, "found.yaml", "--from-cache", "--queries", queries)...), "Statement 1 of --queries was passed over: it locks rows")
	require.Contains(t, read(t, w.Path("found.yaml")), `when: 'state == "open"'`)
	require.Contains(t, read(t, w.Path("found.yaml")), `keys: [{key: "note:{code}", ignore_case: true, purge_match: "note:*"}]`)
	ran := "SELECT COUNT(*) FROM mysql.general_log WHERE user_host LIKE '" + lab.User + "%' AND argument LIKE ?"
	require.Equal(t, "0", db.Text(ran, "%harm%"))
	require.NotEqual(t, "0", db.Text(ran, "%state = 'open'%"))
}
