//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/e2e/lab"
)

func TestInitWritesAConfigurationThatPassesCheck(t *testing.T) {
	t.Parallel()
	db, mongo, redis, memcached := mysqlWithP(t), lab.StartMongo(t, 1), lab.StartRedis(t, lab.Redis), lab.StartMemcached(t, 2)
	db.Exec("CREATE TABLE `odd: {name}` (id BINARY(16) PRIMARY KEY, a INT, b VARCHAR(9), f FLOAT, UNIQUE (a, b), UNIQUE (f)); CREATE TABLE log (line TEXT)")
	mongo.Exec(`{"create": "with", "changeStreamPreAndPostImages": {"enabled": true}}`)
	for _, name := range []string{"with", "without"} {
		mongo.Exec(`{"createIndexes": "` + name + `", "indexes": [{"key": {"email": 1}, "name": "e", "unique": true}]}`)
	}
	w := newWorker(t, lab.Map{})
	written := func(file string, freeText int, args ...string) string {
		w.run(0, append([]string{"init", "-c", file}, args...)...)
		require.Equal(t, freeText, strings.Count(w.run(0, "check", "-c", file), "cannot be purged by its shape alone"), "the templates with free text")
		require.Contains(t, w.run(0, "test", "-c", file), "2 of 2 tests passed")
		require.Contains(t, w.run(1, append([]string{"init", "-c", file}, args...)...), "exists")
		text, err := os.ReadFile(w.Path(file))
		require.NoError(t, err)
		return string(text)
	}
	w.Cmd.Env = append(w.Cmd.Env, "MYSQL_PASSWORD="+lab.Password)
	text := written("a.yaml", 1, "--database", "mysql://"+lab.User+"@"+db.Addr+"/t", "--cache", "redis://"+redis.Nodes[0].Addr)
	for _, want := range []string{`- "p:{id}"`, `- "odd: {{name}}:{id|hex}"`, `- "odd: {{name}}:a:b:{a}:{b}"`, `# "log" has no unique key`} {
		require.Contains(t, text, want)
	}
	require.NotContains(t, text, lab.Password)
	require.NotContains(t, text, "purge_match", "which needs a look at the cache")
	text = written("b.yaml", 3, "--database", strings.Replace(mongo.URI, "/?", "/t?", 1), "--cache", "memcached://"+memcached.Nodes[0].Addr+","+memcached.Nodes[1].Addr)
	require.Contains(t, text, `  - "with:email:{email}"`)
	require.Contains(t, text, `# - "without:email:{email}"`)
}

func TestCheckReportsEveryProblemWithItsRemedy(t *testing.T) {
	t.Parallel()
	db, mongo, cache := servers.MySQL(t, lab.MySQL84, "--binlog-format=MIXED"), lab.StartMongo(t, 1), lab.StartRedis(t, lab.Redis)
	db.Exec(`CREATE TABLE a (id INT PRIMARY KEY); CREATE VIEW v AS SELECT * FROM a; INSERT INTO a VALUES (1), (2), (3);
		CREATE TABLE b (id INT, price FLOAT, name VARCHAR(9), FOREIGN KEY (id) REFERENCES a (id) ON DELETE CASCADE);
		REVOKE REPLICATION SLAVE ON *.* FROM ` + lab.User)
	mongo.Exec(`{"create": "u"}`)
	cache.Fill("item:1", "item:2", "users:1", "unrelated-and-long")
	w := newWorker(t, lab.Map{
		"sources": lab.Map{"db": db.Source(), "mongo": mongo.Source()},
		"caches":  lab.Map{"cache": cache.Settings(), "locked": cache.Settings().With(lab.Map{"user": "nobody", "password": "wrong"})},
		"rules": parse(`[{name: a, source: db, cache: cache, table: a, keys: ["item:{id}", "user:{id}"]},
			{name: b, source: db, cache: cache, table: [b, v, typo], keys: ["{price}", "{naem}", "n:{name}"]},
			{name: l, source: db, cache: cache, table: a, lookup: {sql: "SELECT x FROM unwatched WHERE y = {id}"}, keys: ["{x}"]},
			{name: m, source: db, cache: cache, table: a, lookup: {sql: "SELECT nope FROM a"}, keys: ["{nope}"]},
			{name: u, source: mongo, cache: cache, collection: t.u, keys: ["{email|md5}"]}]`),
	})
	out := w.run(1, "check")
	for _, want := range []string{
		"SET PERSIST binlog_format = 'ROW'", "--gtid-mode=ON", "GRANT REPLICATION SLAVE", "t.v is a view", "t.typo does not exist", "writes to t.a cascade into t.b", "GRANT TRIGGER",
		"t.b.price has no agreed spelling", `did you mean "name"?`, `"n:{name}" cannot be purged`, "add a rule for t.unwatched", "Unknown column 'nope'",
		`collMod: "u"`, "cache locked", "2 of 3", "nearest to user:1: users:1",
	} {
		require.Contains(t, out, want)
	}
	kept(t, cache, "item:1", "item:2", "users:1")
	require.NoDirExists(t, w.Path("invalidator-state"))
}

func TestCheckConfirmsOnlyWhatADeleteWouldFind(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t, "--sql-mode=PAD_CHAR_TO_FULL_LENGTH"), lab.StartRedis(t, lab.Redis)
	db.Exec(`CREATE TABLE empty_one (id INT); ALTER TABLE p ADD code CHAR(8), ADD z INT(5) ZEROFILL, ADD b BIT(9), ADD y YEAR, ADD d DECIMAL(6, 2) ZEROFILL, ADD at TIMESTAMP(3) NULL`)
	const spelt = "row:ab:42:257:2001:1.50:2020-01-02 03:04:05.600"
	config := settings(db.Source(), cache.Settings(), `[{name: row, table: p, keys: ["row:{code}:{z}:{b}:{y}:{d}:{at}"]},
		{name: field, table: p, keys: [{key: hash, field: "f{id}"}]}, {name: misspelt-field, table: p, keys: [{key: hash, field: "g{id}"}]},
		{name: pattern, table: p, keys: [{pattern: "feed:{id}:*"}]}, {name: misspelt-pattern, table: p, keys: [{pattern: "fed:{id}:*"}]},
		{name: lookup, table: p, lookup: {sql: "SELECT n AS x FROM p WHERE id = {id}"}, keys: ["x:{x}"]},
		{name: misspelt-lookup, table: p, lookup: {sql: "SELECT n AS x FROM p WHERE id = {id}"}, keys: ["y:{x}"]},
		{name: no-rows, table: empty_one, keys: ["e:{id}"]}]`)
	w := startWorker(t, config)
	cache.Fill(spelt)
	db.Exec("INSERT INTO p VALUES (1, 7, 'ab', 42, 257, 2001, 1.5, '2020-01-02 03:04:05.6')")
	gone(t, cache, spelt) // so the log spells it, and so must a SELECT
	require.Zero(t, w.Stop())

	cache.Fill(spelt, "feed:1:a", "x:7")
	cache.Nodes[0].Do("hset", "hash", "f1", "cached")
	require.Contains(t, w.run(0, "check"), "; 4 with keys in the cache, 3 without, 1 not tried\n")
	for rule, outcome := range gjson.Get(w.run(0, "check", "--json"), "rules").Map() {
		require.Equal(t, strings.HasPrefix(rule, "misspelt"), outcome.Str == "refuted", rule)
	}
}

func TestTailShowsKeysAndReasonsAndDeletesNothing(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	w := newWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: p, when: "id < 5", keys: ["p:{id}", "n:{n}"]}]`))
	w.Cmd.Args[1] = "tail"
	w.Launch()
	w.logs("tailing db")
	cache.Fill("p:1")
	db.Exec("INSERT INTO p VALUES (1, NULL), (7, 0); TRUNCATE p")
	w.logs("truncate gap")
	require.Zero(t, w.Stop())
	for _, want := range []string{"insert t.p", "p:1", "{n} is NULL", "`when` is false for the new row"} {
		require.Contains(t, w.Log(), want)
	}
	kept(t, cache, "p:1")
	require.NoDirExists(t, w.Path("invalidator-state"))
}

func TestReplayFromEveryFormOfPosition(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) table{
		"gtid": func(t *testing.T) table { return mysqlTable(mysqlWithP(t)) },
		"offset": func(t *testing.T) table {
			db := servers.MySQL(t, lab.MySQL84)
			db.Exec("CREATE TABLE p (id INT PRIMARY KEY)")
			return mysqlTable(db)
		},
		"token":  func(t *testing.T) table { return mongoTable(lab.StartMongo(t, 1)) },
		"topics": func(t *testing.T) table { return newFeed(t, "canal", 3).table() },
	} {
		t.Run(name, func(t *testing.T) {
			eachQueue(t, func(t *testing.T, queue lab.Map) {
				db, cache := start(t), lab.StartRedis(t, lab.Redis)
				w := startWorker(t, settings(db.source, cache.Settings(), db.rules).With(queue).With(lab.Map{"delete_again_after": "50ms"}))
				var positions, times []string
				for id := 1; id <= 3; id++ {
					require.NoError(t, db.insert(id))
					// The second that follows holds no write.
					quiet := time.Now().Truncate(time.Second).Add(time.Second)
					positions, times = append(positions, w.settle().Sources[0].Position), append(times, quiet.Format(time.RFC3339))
					time.Sleep(time.Until(quiet.Add(time.Second)))
				}
				for _, marks := range [][]string{positions, times} {
					cache.Fill(keysP(1, 3)...)
					want := "r cache p:2\nr cache p:3\n2 changes"
					if name == "topics" { // whose partitions have no order among them
						want += "|r cache p:3\nr cache p:2\n2 changes"
					}
					require.Regexp(t, want, w.run(0, "replay", "--from", marks[0], "--dry-run"))
					kept(t, cache, keysP(1, 3)...)
					w.run(0, "replay", "--source", "db", "--from", marks[0], "--to", marks[1], "--rate", "100", "--rule", "r", "--cache", "cache")
					require.Equal(t, []string{"p:1", "p:3"}, cache.Present(keysP(1, 3)...))
					w.run(0, "replay", "--from", marks[1])
					require.Equal(t, []string{"p:1"}, cache.Present(keysP(1, 3)...))
				}
				require.Contains(t, w.run(1, "replay", "--from", "yesterday"), "is not a")
				require.Contains(t, w.run(1, "checkpoint", "set", "--to", positions[0]), "a worker is running")

				// Backwards repeats deletes; forwards skips some, and says so.
				require.Zero(t, w.Stop())
				cache.Fill(keysP(1, 4)...)
				require.NotContains(t, w.run(0, "checkpoint", "set", "--source", "db", "--to", positions[0]), "gap")
				w.Start()
				gone(t, cache, "p:2", "p:3")
				require.Empty(t, w.settle().DeadLetters)
				require.Zero(t, w.Stop())
				require.NoError(t, db.insert(4))
				require.NoError(t, db.insert(5))
				require.Contains(t, w.run(0, "checkpoint", "set", "--to", "now"), "gap")
				w.Start()
				w.settle()
				w.parked("history")
				kept(t, cache, "p:1", "p:4")
			})
		})
	}
}

func TestReplayOfPurgedHistoryFailsAndPurgeResolvesAGap(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP))
	position := w.settle().Sources[0].Position
	db.Exec("INSERT INTO p VALUES (1, 0); FLUSH BINARY LOGS; INSERT INTO p VALUES (2, 0); TRUNCATE p")
	w.settle()
	db.PurgeOldLogs()
	cache.Fill("p:1", "p:2")
	out := w.run(1, "replay", "--from", position)
	require.Contains(t, out, "history gap")
	require.Contains(t, out, "truncate gap")
	require.Equal(t, []string{"p:1"}, cache.Present("p:1", "p:2"))
	require.Contains(t, w.run(1, "replay", "--from", "1h"), "has been purged")

	// A purge needs no database.
	require.Contains(t, w.run(0, "status"), "truncate gap")
	db.Kill()
	w.run(0, "purge", "--rule", "r")
	require.Empty(t, cache.Present("p:1"))
	w.parked()
}

func TestKeysGroupsACacheByShape(t *testing.T) {
	t.Parallel()
	db, redis, memcached := mysqlWithP(t), lab.StartRedis(t, lab.Redis), lab.StartMemcached(t, 2)
	keys := append(keysP(1, 50), "p:1:lock")
	for i := range 100 {
		keys = append(keys, "session:"+strings.Repeat("x", i+1))
	}
	redis.Fill(keys...)
	memcached.Fill(keys...)
	redis.Nodes[0].Do("set", "p:1", strings.Repeat("x", 200<<10), "ex", 3600)
	dump := redis.Nodes[0].Do("dump", "p:2")
	redis.Nodes[0].Do("restore", "p:2", 0, dump, "replace", "idletime", 600)
	redis.Nodes[0].Do("restore", "p:3", 0, dump, "replace", "idletime", 7200)
	w := newWorker(t, lab.Map{
		"sources": lab.Map{"db": db.Source()}, "caches": lab.Map{"redis": redis.Settings(), "memcached": memcached.Settings()},
		"rules": parse(`[{name: r, table: p, cache: [redis, memcached], keys: ["p:{id}"]}]`),
	})
	type group struct {
		Cache, Shape, Rule         string
		Keys, Big, Hot, Warm, Cold int
		NoTTL                      int `json:"no_ttl"`
	}
	var groups []group
	require.NoError(t, json.Unmarshal([]byte(w.run(0, "keys", "--json")), &groups))
	require.ElementsMatch(t, []group{
		{"redis", "p:<n>", "r", 50, 1, 48, 1, 1, 49}, {"redis", "p:<n>:lock", "", 1, 0, 1, 0, 0, 1}, {"redis", "session:*", "", 100, 0, 100, 0, 0, 100},
		{"memcached", "p:<n>", "r", 50, 0, 50, 0, 0, 50}, {"memcached", "p:<n>:lock", "", 1, 0, 1, 0, 0, 1}, {"memcached", "session:*", "", 100, 0, 100, 0, 0, 100},
	}, groups)
	require.Contains(t, w.run(0, "keys", "--cache", "redis"), "biggest of p:<n>: p:1")
}
