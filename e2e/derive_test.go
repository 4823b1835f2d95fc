//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/internal/capture/mapping"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/tools/derive"
	"github.com/invalidator/invalidator/internal/tools/ruletest"
	"github.com/invalidator/invalidator/internal/tools/ruletext"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

var (
	deriveSeed   = flag.Uint64("derive-seed", 1, "the seed of the schemas, queries and writes on which derive is tested")
	deriveRounds = flag.Int("derive-rounds", 60, "how many rounds of writes derive is tested on")
)

// A queriedDatabase is one of either kind, as its administrator and the worker see it.
type queriedDatabase struct {
	postgres bool
	source   lab.Map
	exec     func(statement string)
	text     func(query string) string
}

func eachSQLDatabase(t *testing.T, test func(t *testing.T, db queriedDatabase)) {
	t.Parallel()
	for name, program := range map[string]lab.Program{"mysql": lab.MySQL84, "mariadb": lab.MariaDB} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := servers.MySQL(t, program, program.Recommended()...)
			db.Exec("CREATE USER deriver IDENTIFIED BY 'secret'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO deriver; GRANT SELECT, SHOW VIEW ON t.* TO deriver")
			test(t, queriedDatabase{false, db.Source().With(lab.Map{"user": "deriver", "password": "secret"}), func(s string) { db.Exec(s) }, func(q string) string { return db.Text(q) }})
		})
	}
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		db := servers.Postgres(t, lab.PostgreSQL)
		test(t, queriedDatabase{true, db.Source(), func(s string) { db.Exec(s) }, func(q string) string { return db.Text(q) }})
	})
}

// A derivedWorld is random tables and queries, the rules that were derived from those, and a cache that holds every key.
type derivedWorld struct {
	*testing.T
	*querySmith
	db      queriedDatabase
	source  *config.Source
	reader  sources.Source
	queries []string
	rules   []string
	cached  map[string]string
}

var worldColumns = []string{"id", "a", "b", "n", "code", "unread"}

func (w *derivedWorld) load(rules string) *config.Config {
	head, err := yaml.Marshal(lab.Map{"version": 1, "sources": lab.Map{"db": w.db.source}, "caches": lab.Map{"cache": lab.Map{"type": "redis", "addresses": "unused:1"}}})
	require.NoError(w, err)
	cfg, err := config.Parse("derived.yaml", append(head, "rules:\n"+rules...))
	require.NoError(w, err, rules)
	w.source = cfg.Sources["db"]
	reader, err := system.OpenSource(w.source, w.source.Map.Watches(), slog.Default(), nil)
	require.NoError(w, err)
	w.Cleanup(func() { _ = reader.Close() })
	w.reader = reader
	return cfg
}

// keyOf returns the template of the ith query.
func (w *derivedWorld) keyOf(i int) string {
	if strings.Contains(w.queries[i], "{m}") {
		return fmt.Sprintf("q%d:{k|pad:2}:{m}", i)
	}
	return fmt.Sprintf("q%d:{k}", i)
}

// fill returns the value of every key, as the database has it now.
func (w *derivedWorld) fill() map[string]string {
	values := map[string]string{}
	for i, query := range w.queries {
		for k := 1; k <= domain; k++ {
			m := codes[k%3] // which has two spellings of one text
			key := strings.NewReplacer("{k}", strconv.Itoa(k), "{k|pad:2}", fmt.Sprintf("%02d", k), "{m}", m[1:3]).Replace(w.keyOf(i))
			sql := strings.NewReplacer("{k}", strconv.Itoa(k), "{m}", m).Replace(query)
			rows, err := w.reader.(sources.Dictionary).Try(w.Context(), "t", sql, nil, 100_000)
			require.NoError(w, err, sql)
			var texts []string
			for _, row := range rows {
				texts = append(texts, sources.RowID(row))
			}
			values[key] = strings.Join(slices.Sorted(slices.Values(texts)), "\n")
		}
	}
	return values
}

// write changes one row, and returns that as the log would.
func (w *derivedWorld) write() *sources.Change {
	table, id := sources.Table{DB: "t", Name: w.table()}, w.value("id")
	watch, _ := w.source.Map.Watches().For(table)
	read := func() []sources.Value {
		q := sources.Query{Table: table, Match: []string{"id"}, Fields: append(slices.Clone(watch.Fields), "id"), Limit: 1}
		rows, err := sources.Collect(w.Context(), w.reader.(sources.Reader), q, []sources.Value{{Kind: sources.Integer, Text: id}})
		require.NoError(w, err)
		return append(rows, nil)[0]
	}
	c := &sources.Change{Table: table, Before: read()}
	switch column := w.pick(worldColumns[1:]...); {
	case c.Before == nil:
		w.insert(table.Name, id)
	case w.IntN(6) == 0:
		w.db.exec(fmt.Sprintf("DELETE FROM %s WHERE id = %s", table.Name, id))
	default:
		w.db.exec(fmt.Sprintf("UPDATE %s SET %s = %s WHERE id = %s", table.Name, column, w.value(column), id))
		c.Changed = []string{column}
	}
	c.After = read()
	return c
}

func (w *derivedWorld) insert(table, id string) {
	values := []string{id}
	for _, column := range worldColumns[1:] {
		values = append(values, w.value(column))
	}
	w.db.exec("INSERT INTO " + table + " VALUES (" + strings.Join(values, ", ") + ")")
}

// round makes some writes, and only then the lookups for all of them. It fails if a value has changed
// and stays. It counts the keys of the first few queries that have changed, and those that went.
func (w *derivedWorld) round(writes, counted int, schema sources.Schema) (changed, deleted int) {
	mapper := w.source.Map.NewMapper()
	mapper.UseSchema(schema)
	for range writes {
		mapper.Add(w.write())
	}
	mapping.Resolve(w.Context(), mapper, w.reader.(sources.Reader))
	deletes, gaps := mapper.Take()
	require.Empty(w, gaps)
	now := w.fill()
	for key, value := range now {
		gone := slices.ContainsFunc(deletes["cache"], func(d sinks.Delete) bool { return d.Key == key || d.Op == sinks.OpPattern && glob.Match(d.Key, key) })
		i, _ := strconv.Atoi(key[1:strings.Index(key, ":")])
		require.True(w, gone || value == w.cached[key], "%s is stale:\n%s\n%s", key, w.queries[i], w.rules[i])
		if i < counted && gone {
			deleted++
		}
		if i < counted && value != w.cached[key] {
			changed++
		}
	}
	w.cached = now
	return changed, deleted
}

func TestDerivedRulesLeaveNoValueStaleAndDeleteFewOthers(t *testing.T) {
	eachSQLDatabase(t, func(t *testing.T, db queriedDatabase) {
		const tied, loose = 16, 20
		seed := rand.NewPCG(*deriveSeed, uint64(len(t.Name())))
		w := &derivedWorld{T: t, db: db, querySmith: &querySmith{Rand: rand.New(seed), postgres: db.postgres, lateral: !strings.HasSuffix(t.Name(), "mariadb")}}
		for _, statement := range w.schema() {
			db.exec(statement)
		}
		for _, table := range w.tables {
			for id := 1; id < domain; id++ {
				w.insert(table, strconv.Itoa(id))
			}
		}
		cfg := w.load("  - {name: any, table: t0, keys: any}")
		deriver := derive.Deriver{Dictionary: w.reader.(sources.Dictionary), Postgres: db.postgres, Home: "t"}
		for i := range tied + loose {
			w.queries = append(w.queries, w.query(i >= tied))
			rules, err := deriver.Derive(t.Context(), derive.Request{Key: w.keyOf(i), Queries: w.queries[i:]})
			require.NoError(t, err, w.queries[i])
			require.NoError(t, ruletext.AddTests(rules, w.source, cfg.Caches["cache"]))
			w.rules = append(w.rules, "")
			for _, r := range rules {
				w.rules[i] += r.String()
			}
			if i < tied && !strings.Contains(w.queries[i], "{m}") {
				require.NotContains(t, w.rules[i], "pattern", w.queries[i])
			}
		}
		for _, result := range ruletest.Run(w.load(strings.Join(w.rules, ""))) {
			require.True(t, result.Passed, result)
		}
		tables, _, err := sources.Tables(t.Context(), w.reader)
		require.NoError(t, err)

		w.cached = w.fill()
		var changed, deleted int
		for range *deriveRounds / 2 {
			c, d := w.round(1, tied, sources.NewDescribed(tables))
			changed, deleted = changed+c, deleted+d
			w.round(2+w.IntN(5), 0, sources.NewDescribed(tables))
		}
		t.Logf("%d keys went for %d that changed: %.2f", deleted, changed, float64(deleted)/float64(changed))
		require.Greater(t, changed, *deriveRounds)
		require.Less(t, float64(deleted), 2.2*float64(changed))
	})
}

func TestDeriveWritesAFileThatAWorkerKeepsFreshBy(t *testing.T) {
	eachSQLDatabase(t, func(t *testing.T, db queriedDatabase) {
		cache := redisThatKeeps(t, bystander, "page:other", "order:2")
		slug := "VARCHAR(20)"
		if db.postgres {
			db.exec("CREATE EXTENSION citext; CREATE PUBLICATION invalidator FOR ALL TABLES")
			slug = "citext"
		}
		db.exec("CREATE TABLE customers (id INT PRIMARY KEY, name TEXT, visits INT, slug " + slug + `);
			CREATE TABLE orders (id INT PRIMARY KEY, customer_id INT, status VARCHAR(9)); CREATE INDEX o ON orders (customer_id);
			CREATE VIEW paid AS SELECT * FROM orders WHERE status = 'paid';
			INSERT INTO customers VALUES (1, 'a', 0, 'Ann'), (2, 'b', 0, 'other'); INSERT INTO orders VALUES (1, 1, 'paid'), (2, 1, 'new')`)
		if db.postgres {
			db.exec("ALTER TABLE customers REPLICA IDENTITY FULL; ALTER TABLE orders REPLICA IDENTITY FULL; CREATE FUNCTION total(i int) RETURNS int IMMUTABLE RETURN (SELECT 1)")
		} else {
			db.exec("CREATE FUNCTION total(i INT) RETURNS INT DETERMINISTIC RETURN 1")
		}
		w := newWorkerOf(t, plainBinary(), settings(db.source, cache.Settings(), "[]").With(lab.Map{"rule_files": "*.rules"}))
		run := func(status int, key, sql string) string {
			cmd := w.Command("derive", "--key", key, "--sql", "-")
			cmd.Stdin = strings.NewReader("\ufeff" + sql + ";\r\n")
			out, _ := cmd.CombinedOutput()
			require.Equal(t, status, cmd.ProcessState.ExitCode(), string(out))
			return string(out)
		}
		require.Contains(t, run(1, "o:{id}", "SELECT total(id) FROM orders WHERE id = {id}"), "TOTAL() is a stored function")
		require.Contains(t, run(1, "o:{id}", "SELECT id,\r\n now() FROM orders"), "line 2, column 2 of the query: no rule can be right, since NOW()")
		require.Contains(t, run(1, "o:{id}", "SELECT id FROM orders\r\nWHERE id = {id} AND AND"), "line 2, column 21 of the query: it does not parse")
		if db.postgres {
			db.exec("CREATE TABLE logs (id int PRIMARY KEY, n int) PARTITION BY RANGE (id); CREATE TABLE early PARTITION OF logs DEFAULT")
			require.Contains(t, run(0, "l:{id}", "SELECT 1 FROM early WHERE id = {id} AND n > -3"), "table: t.logs\n    when: \"n > -3\"")
		}
		order := run(0, "order:{id}", "SELECT c.name\r\nFROM paid o JOIN customers c ON c.id = o.customer_id WHERE o.id = {id}")
		require.Contains(t, order, "# SELECT c.name\n# FROM paid o")
		require.NoError(t, os.WriteFile(w.Path("order.rules"), []byte(order), 0o600))
		require.NoError(t, os.WriteFile(w.Path("page.rules"), []byte(run(0, "page:{s}", "SELECT name FROM customers WHERE slug = {s}")), 0o600))
		w.run(0, "test")
		w.run(0, "check")

		w.Start()
		cache.Fill("order:1", "page:Ann", "page:ANN", "page:ann")
		db.exec("UPDATE customers SET visits = 1")
		w.settle()
		kept(t, cache, "order:1", "page:Ann")
		db.exec("UPDATE customers SET name = 'renamed' WHERE id = 1")
		gone(t, cache, "order:1", "page:Ann", "page:ANN", "page:ann")
		require.Empty(t, w.settle().DeadLetters)
	})
}

// The parsers are in the program, and must cost a worker nothing: the runtime says what each package does before main.
func TestTheParsersDoLittleAtTheStart(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(plainBinary(), "version")
	cmd.Env = append(os.Environ(), "GODEBUG=inittrace=1")
	trace, err := cmd.CombinedOutput()
	require.NoError(t, err)
	allocated := 0
	for _, found := range regexp.MustCompile(`init \S*(?:tidb|pgquery|pg_query|wazero|derive)\S* .* (\d+) bytes`).FindAllSubmatch(trace, -1) {
		bytes, _ := strconv.Atoi(string(found[1]))
		allocated += bytes
	}
	t.Log("bytes:", allocated)
	require.Positive(t, allocated)
	require.Less(t, allocated, 1<<20)
}
