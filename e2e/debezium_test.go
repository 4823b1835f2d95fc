//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/e2e/lab"
)

// A typed column has two values, in the language of its database.
type typed struct{ declaration, first, second string }

var mysqlColumns = []typed{
	{"TINYINT", "-128", "127"}, {"TINYINT UNSIGNED", "255", "0"}, {"SMALLINT", "-32768", "7"}, {"MEDIUMINT UNSIGNED", "16777215", "1"},
	{"INT", "-2147483648", "2147483647"}, {"INT UNSIGNED", "4294967295", "0"}, {"INT(5) ZEROFILL", "42", "7"}, {"BOOLEAN", "TRUE", "FALSE"},
	{"BIGINT", "-9223372036854775808", "9007199254740993"}, {"BIGINT UNSIGNED", "18446744073709551615", "1"},
	{"BIT(1)", "1", "0"}, {"BIT(12)", "1991", "1"}, {"BIT(64)", "18446744073709551615", "256"}, {"YEAR", "1901", "2155"},
	{"DECIMAL(10,2)", "10.50", "-0.05"}, {"DECIMAL(8,2)", "1999.99", "25250.31"}, {"DECIMAL(65,30)", "-12345678901234567890123456789.000000000000000000000000000001", "0"},
	{"DECIMAL(20,0)", "99999999999999999999", "-128"}, {"FLOAT", "1.5", "2"}, {"DOUBLE", "0.1", "1e300"},
	{"DATE", "'2024-02-29'", "'1000-01-01'"}, {"DATE", "'0000-00-00'", "'9999-12-31'"},
	{"DATETIME", "'2024-02-29 23:59:59'", "'1969-12-31 00:00:00'"}, {"DATETIME(2)", "'2024-02-29 01:02:03.50'", "'1969-12-31 23:59:59.25'"},
	{"DATETIME(3)", "'2024-02-29 01:02:03'", "'0000-00-00'"}, {"DATETIME(6)", "'2024-02-29 01:02:03.000010'", "'1000-01-01 00:00:00'"},
	{"TIMESTAMP NULL", "'2024-03-31 01:30:00'", "'1970-01-01 00:00:01'"}, {"TIMESTAMP(4) NULL", "'2024-10-27 00:30:00.1200'", "'2038-01-19 03:14:07'"},
	{"TIME", "'10:13:23'", "'-838:59:59'"}, {"TIME(3)", "'100:00:00.5'", "'00:00:00'"},
	{"CHAR(8)", "'ab  '", "'é'"}, {"VARCHAR(20)", `'a"b\\\\c 😀'`, "''"}, {"VARCHAR(20) CHARSET latin1", "'Zoë'", "'plain'"}, {"TEXT", "'line\\n2'", "'中文'"},
	{"BINARY(4)", "x'6100'", "x'ff000001'"}, {"BINARY(16)", "x'550e8400e29b41d4a716446655440000'", "x'01'"}, {"VARBINARY(9)", "x'fffefd'", "x''"}, {"BLOB", "x'0000'", "'text'"},
	{"ENUM('a','it''s','b,c')", "'b,c'", "'it''s'"}, {"SET('a','b','c')", "'a,c'", "''"},
	{"JSON", `'{"a": {"b": [1, "x"]}}'`, `'{"a": {"b": 9007199254740993}}'`}, {"JSON", `'["p", "q"]'`, `'"scalar"'`},
	{"VARCHAR(9) DEFAULT 'draft'", "NULL", "'draft'"}, {"POINT", "POINT(1, 2)", "POINT(3, 4)"},
}

var mongoValues = [][2]string{
	{`7`, `{"$numberLong": "9007199254740993"}`}, {`{"$numberDouble": "3.0"}`, `{"$numberDouble": "1e20"}`}, {`{"$numberDecimal": "10.50"}`, `{"$numberDecimal": "-1E+3"}`},
	{`"a\"b é"`, `""`}, {`true`, `null`}, {`{"$oid": "650000000000000000000001"}`, `"650000000000000000000002"`}, {`1.5`, `{"inner": 1}`},
	{`{"$date": "2024-03-31T01:30:00.120Z"}`, `{"$date": {"$numberLong": "-1"}}`}, {`[1, "x", [2]]`, `[]`},
	{`{"$binary": {"base64": "VQ6EAOKbQdSnFkRmVUQAAA==", "subType": "04"}}`, `{"$binary": {"base64": "YWJj", "subType": "00"}}`},
}

// An outcome is the keys and the kinds of gap of each rule.
type outcome struct{ keys, gaps map[string][]string }

// replayed waits until a source gives the key that ends a test, and returns all that it gave from a position on.
func replayed(t *testing.T, source lab.Map, rules []lab.Map, from string) (o outcome) {
	w := newWorker(t, lab.Map{"sources": lab.Map{"db": source.With(lab.Map{"timezone": "Europe/Paris"})}, "rules": rules,
		"caches": lab.Map{"cache": lab.Map{"type": "redis", "addresses": lab.Loopback(lab.Port(t))}}})
	var out []byte
	lab.Await(t, "the last change", func() (err error) {
		out, err = w.Command("replay", "--from", from, "--dry-run", "--json").Output()
		return errors.Join(err, unless(strings.Contains(string(out), `"last:999"`), "%s", out[max(len(out)-1000, 0):]))
	})
	o = outcome{map[string][]string{}, map[string][]string{}}
	note := func(in map[string][]string, rule, text string) {
		in[rule] = slices.Compact(slices.Sorted(slices.Values(append(in[rule], text))))
	}
	gjson.ForEachLine(string(out), func(line gjson.Result) bool {
		if key := line.Get("key"); key.Exists() {
			note(o.keys, line.Get("rule").Str, key.Str)
		}
		for _, gap := range line.Get("gaps").Array() {
			note(o.gaps, gap.Get("rule").Str, gap.Get("kind").Str)
		}
		return true
	})
	return o
}

func TestDebeziumGivesTheKeysOfTheDatabasesOwnLog(t *testing.T) {
	t.Parallel()
	db, mongo, postgres := mysqlWithP(t), lab.StartMongo(t, 1), servers.Postgres(t, lab.PostgreSQL)
	db.Exec("SET GLOBAL sql_mode = ''; CREATE TABLE ready (id INT PRIMARY KEY); INSERT INTO ready VALUES (1)")
	mongo.Exec(`{"create": "u", "changeStreamPreAndPostImages": {"enabled": true}}`)
	mongo.Exec(`{"insert": "ready", "documents": [{"_id": 1}]}`)
	postgres.Exec("CREATE TABLE ready (id INT PRIMARY KEY); INSERT INTO ready VALUES (1)")

	prefix := topicPrefix(t) + "-"
	mysql := "connector.class=io.debezium.connector.mysql.MySqlConnector\ndatabase.hostname=127.0.0.1\ndatabase.user=root\ndatabase.include.list=t\n" +
		"snapshot.locking.mode=none\ndatabase.port=" + db.Port + "\n"
	const json = "converter=org.apache.kafka.connect.json.JsonConverter\n"
	connectors := map[string]string{
		prefix + "advised": mysql + "database.server.id=11\nskipped.operations=none\ncolumn.propagate.source.type=.*\nvalue." + json + "value.converter.replace.null.with.default=false\n",
		prefix + "stock":   mysql + "database.server.id=12\n",
		prefix + "bare":    mysql + "database.server.id=13\nkey." + json + "value." + json + "key.converter.schemas.enable=false\nvalue.converter.schemas.enable=false\n",
		prefix + "mongo": "connector.class=io.debezium.connector.mongodb.MongoDbConnector\nmongodb.connection.string=" + mongo.URI +
			"\ncapture.mode=change_streams_update_full_with_pre_image\ncapture.mode.full.update.type=post_image\n",
		prefix + "postgres": "connector.class=io.debezium.connector.postgresql.PostgresConnector\ndatabase.hostname=127.0.0.1\ndatabase.user=postgres\n" +
			"database.dbname=t\nplugin.name=pgoutput\nskipped.operations=none\nprovide.transaction.metadata=true\nheartbeat.interval.ms=1000\ndatabase.port=" + postgres.Port + "\n",
	}
	for i, mode := range debeziumModes {
		settings := mysql + strings.ReplaceAll(mode, " ", "\n") + fmt.Sprint("\ndatabase.server.id=", 2+i)
		connectors[fmt.Sprint(prefix, "typed", i)] = settings + "01\ncolumn.propagate.source.type=.*\n"
		connectors[fmt.Sprint(prefix, "declared", i)] = settings + "02\nvalue." + json + "value.converter.schemas.enable=false\n"
	}
	connect := lab.StartConnect(t, broker(), connectors)
	t.Cleanup(func() {
		if log := connect.Log(); t.Failed() {
			t.Log(log[max(len(log)-6000, 0):])
		}
	})
	// topics returns a connector's, once its snapshot has come.
	topics := func(t *testing.T, connector string) lab.Map {
		source := lab.Map{"type": "kafka", "format": "debezium", "brokers": broker().Addr, "topics": "*" + prefix + connector + "*"}
		replayed(t, source, []lab.Map{{"name": "ready", "table": "*.ready", "keys": "last:999"}}, "start")
		return source
	}
	t.Run("mysql", func(t *testing.T) {
		var typed, declared []lab.Map
		for i := range debeziumModes {
			typed, declared = append(typed, topics(t, fmt.Sprint("typed", i))), append(declared, topics(t, fmt.Sprint("declared", i)))
		}
		compareMySQL(t, db, topics(t, "advised"), topics(t, "stock"), topics(t, "bare"), typed, declared)
	})
	t.Run("mongodb", func(t *testing.T) { compareMongoDB(t, mongo, topics(t, "mongo")) })
	t.Run("postgresql", func(t *testing.T) { comparePostgres(t, postgres, topics(t, "postgres")) })
}

// debeziumModes have between them each value of each setting that changes how MySQL's values are sent.
var debeziumModes = []string{
	"decimal.handling.mode=string binary.handling.mode=hex time.precision.mode=connect bigint.unsigned.handling.mode=precise",
	"decimal.handling.mode=double binary.handling.mode=base64-url-safe",
	"binary.handling.mode=base64 value.converter=org.apache.kafka.connect.json.JsonConverter value.converter.decimal.format=NUMERIC",
}

// randomWrites insert, update and delete rows of the table every, with values of all sizes.
func randomWrites() (writes []string) {
	random := rand.New(rand.NewPCG(1, 2))
	value := func(c typed) string {
		number, n := random.Uint64()>>random.IntN(64), random.Int64N(2e15)
		switch name, _, _ := strings.Cut(strings.Fields(c.declaration)[0], "("); {
		case random.IntN(8) == 0:
			return "NULL"
		case name == "DECIMAL":
			return fmt.Sprintf("%d / 1000", int64(number)*int64(1-2*random.IntN(2)))
		case name == "BIT", strings.HasSuffix(name, "INT") && name != "POINT":
			return fmt.Sprint(number)
		case name == "TIME":
			return fmt.Sprintf("SEC_TO_TIME(%d / 1e6)", n%3e12-1e12)
		case strings.HasPrefix(name, "DATE"), name == "TIMESTAMP":
			return fmt.Sprintf("TIMESTAMPADD(MICROSECOND, %d, '1970-01-02')", n)
		case strings.HasSuffix(name, "BINARY"), name == "BLOB":
			return fmt.Sprintf("UNHEX('%x')", number)
		case strings.HasSuffix(name, "CHAR"):
			return fmt.Sprintf("'%x'", number)
		}
		return []string{c.first, c.second}[random.IntN(2)]
	}
	for range 60 {
		var values []string
		for i, c := range mysqlColumns {
			if random.IntN(2) == 0 {
				values = append(values, fmt.Sprint("c", i, " = ", value(c)))
			}
		}
		id, set := 10+random.IntN(10), strings.Join(values, ", ")
		writes = append(writes, fmt.Sprintf("INSERT INTO every SET id = %d, %s ON DUPLICATE KEY UPDATE %[2]s", id, set), fmt.Sprint("DELETE FROM every WHERE id = ", random.IntN(40)))
	}
	return writes
}

// A typeTrial is writes to columns of every type, and what a source of type mysql makes of them.
type typeTrial struct {
	rules []lab.Map
	// types is what the setting columns would say of the table every.
	types lab.Map
	want  outcome
}

// writeEveryType needs the table p.
func writeEveryType(t *testing.T, db *lab.MySQL) typeTrial {
	start := db.Text("SELECT @@gtid_executed")
	rules := []lab.Map{{"name": "last", "table": "t.p", "keys": "last:{id}"}}
	var declared, first, second []string
	types := lab.Map{}
	for i, c := range mysqlColumns {
		name := fmt.Sprint("c", i)
		declared, first, second = append(declared, name+" "+c.declaration), append(first, c.first), append(second, name+" = "+c.second)
		types["t.every."+name] = c.declaration
		if strings.Contains(c.declaration, "BINARY") || c.declaration == "BLOB" {
			name += "|hex"
		} else if strings.HasPrefix(c.first, "'{") {
			name += ".a.b"
		}
		rules = append(rules, lab.Map{"name": fmt.Sprint(i, " ", c.declaration), "table": "t.every", "keys": fmt.Sprintf("%d:{id}:{%s}", i, name)})
	}
	for _, table := range []string{"emptied", "dropped", "renamed", "narrowed", "widened"} {
		db.Exec("CREATE TABLE " + table + " (id INT PRIMARY KEY, v VARCHAR(9))")
		rules = append(rules, lab.Map{"name": table, "table": "t." + table, "keys": "{id}:{v}"})
	}
	db.InSession("SET sql_mode = '', time_zone = '+00:00'", "CREATE TABLE every (id INT PRIMARY KEY, "+strings.Join(declared, ", ")+")")
	db.InSession("SET sql_mode = '', time_zone = '+00:00'", "INSERT INTO every VALUES (1, "+strings.Join(first, ", ")+")", "INSERT INTO every (id) VALUES (2)",
		"UPDATE every SET "+strings.Join(second, ", "), "UPDATE every SET id = 3, c4 = 5 WHERE id = 2", "DELETE FROM every",
		"TRUNCATE emptied", "DROP TABLE dropped", "RENAME TABLE renamed TO other", "ALTER TABLE narrowed MODIFY v VARCHAR(3)", "ALTER TABLE widened MODIFY v VARCHAR(30)")
	db.InSession(slices.Concat([]string{"SET sql_mode = '', time_zone = '+00:00'"}, randomWrites(), []string{"INSERT INTO p (id) VALUES (999)"})...)
	want := replayed(t, db.Source(), rules, start)
	require.Len(t, want.keys, len(mysqlColumns)-2) // and the last key, but none of a float or a point
	return typeTrial{rules, types, want}
}

// covers requires each key or a gap of a topic source. Only the rules that match lossy may have a gap.
func (tr typeTrial) covers(t *testing.T, name string, source lab.Map, lossy string) {
	got := replayed(t, source, tr.rules, "start")
	for rule, keys := range tr.want.keys {
		if got.gaps[rule] == nil {
			assert.Subset(t, got.keys[rule], keys, "%s: %s", name, rule)
		} else {
			assert.Regexp(t, lossy, rule, name)
		}
	}
}

func compareMySQL(t *testing.T, db *lab.MySQL, advised, stock, bare lab.Map, typedModes, declaredModes []lab.Map) {
	tr := writeEveryType(t, db)
	want := tr.want
	got := replayed(t, advised, tr.rules, "start")
	assert.Equal(t, want.gaps, got.gaps)
	for rule, keys := range got.keys { // a NULL may have been a zero date
		got.keys[rule] = slices.DeleteFunc(keys, func(key string) bool {
			return strings.Contains(key, ":0000-00-00") && !slices.Contains(want.keys[rule], key)
		})
	}
	assert.Equal(t, want.keys, got.keys)

	declared := lab.Map{"columns": tr.types}
	tr.covers(t, "stock", stock, "^$")
	tr.covers(t, "bare", bare, "")
	tr.covers(t, "bare, with columns", bare.With(declared), `DATETIME\(6| TIME\b|DECIMAL\((20|65)`)
	for i, mode := range debeziumModes {
		tr.covers(t, mode, typedModes[i], `DATETIME|TIME|DECIMAL\((20|65)`)
		tr.covers(t, mode+", with columns", declaredModes[i].With(declared), `DATETIME\(6| TIME\b|DECIMAL\((20|65)`)
	}
}

func compareMongoDB(t *testing.T, db *lab.Mongo, topics lab.Map) {
	rules := []lab.Map{
		{"name": "last", "collection": "t.u", "keys": "last:{_id}"}, {"name": "path", "collection": "t.u", "keys": "{items.sku}"},
		{"name": "narrow", "collection": "t.u", "keys": "n:{_id}", "only_changed": "never"},
	}
	var first, second []string
	for i, values := range mongoValues {
		first, second = append(first, fmt.Sprintf(`"f%d": %s`, i, values[0])), append(second, fmt.Sprintf(`"f%d": %s`, i, values[1]))
		rules = append(rules, lab.Map{"name": fmt.Sprint("f", i), "collection": "t.u", "keys": fmt.Sprintf("%d:{_id}:{f%[1]d}", i)})
	}
	w := newWorker(t, settings(db.Source(), lab.Map{"type": "redis", "addresses": lab.Loopback(lab.Port(t))}, ruleU))
	moved, err := w.Command("checkpoint", "set", "--to", "now", "--json").Output()
	require.NoError(t, err)
	from := gjson.GetBytes(moved, "position").Str
	for _, id := range []string{`1`, `"text"`, `{"$oid": "650000000000000000000009"}`} {
		db.Exec(`{"insert": "u", "documents": [{"_id": ` + id + `, "items": [{"sku": "a"}, {"sku": "b"}], ` + strings.Join(first, ", ") + `}]}`)
		db.Exec(`{"update": "u", "updates": [{"q": {"_id": ` + id + `}, "u": {"$set": {` + strings.Join(second, ", ") + `}, "$pop": {"items": 1}}}]}`)
		db.Exec(`{"update": "u", "updates": [{"q": {"_id": ` + id + `}, "u": {"f0": 5}}]}`)
		db.Exec(`{"delete": "u", "deletes": [{"q": {"_id": ` + id + `}, "limit": 1}]}`)
	}
	db.Exec(`{"insert": "u", "documents": [{"_id": 999}]}`)
	want := replayed(t, db.Source(), rules, from)
	require.Len(t, want.keys, len(rules)-1) // a fraction and a document are gaps
	assert.Equal(t, want, replayed(t, topics, rules, "start"))
}

// comparePostgres has no source of our own to compare with, so the server prints the values.
func comparePostgres(t *testing.T, db *lab.Postgres, topics lab.Map) {
	columns := []typed{
		{"smallint", "-32768", "1"}, {"bigint", "9007199254740993", "-1"}, {"numeric(10,2)", "10.5", "-0.05"}, {"numeric", "1.250", "100"}, {"boolean", "true", "false"},
		{"text", `'a"b é'`, "''"}, {"uuid", "'550e8400-e29b-41d4-a716-446655440000'", "NULL"}, {"date", "'2024-02-29'", "'1000-01-01'"},
		{"timestamp", "'2024-02-29 01:02:03.5'", "'1969-12-31 00:00:00'"}, {"timestamp(0)", "'2024-02-29 01:02:03'", "NULL"}, {"time", "'10:13:23.25'", "'00:00'"}, {"inet", "'10.0.0.1/8'", "NULL"},
	}
	rules := []lab.Map{{"name": "last", "table": "t.ready", "keys": "last:{id}"}}
	var declared, first, second []string
	for i, c := range columns {
		declared, first, second = append(declared, fmt.Sprint("c", i, " ", c.declaration)), append(first, c.first), append(second, fmt.Sprint("c", i, " = ", c.second))
		rules = append(rules, lab.Map{"name": fmt.Sprint("c", i), "table": "t.every", "keys": fmt.Sprintf("%d:{c%[1]d}", i)})
	}
	db.Exec("CREATE TABLE every (id INT PRIMARY KEY, " + strings.Join(declared, ", ") + "); ALTER TABLE every REPLICA IDENTITY FULL")
	want := outcome{map[string][]string{"last": {"last:1", "last:999"}}, map[string][]string{}}
	for _, write := range []string{"INSERT INTO every VALUES (1, " + strings.Join(first, ", ") + ")", "UPDATE every SET " + strings.Join(second, ", ")} {
		db.Exec(write)
		for i := range columns {
			rule := fmt.Sprint("c", i)
			if key := strings.TrimSpace(db.Text(fmt.Sprintf("SELECT '%d:' || c%[1]d FROM every", i))); key != "" {
				want.keys[rule] = slices.Sorted(slices.Values(append(want.keys[rule], key)))
			}
		}
	}
	db.Exec("DELETE FROM every")
	want.keys["c3"], want.gaps["c3"] = []string{"3:1.25", "3:100"}, []string{"incomplete"} // its zero is in no record

	// By default the log has only the primary key of an old row.
	for table, write := range map[string]string{"updated": "UPDATE updated SET n = 6", "deleted": "DELETE FROM deleted", "emptied": "TRUNCATE emptied"} {
		db.Exec("CREATE TABLE " + table + " (id INT PRIMARY KEY, n INT NOT NULL, note TEXT); INSERT INTO " + table + " VALUES (1, 5, 'x')")
		db.Exec(write)
		rules = append(rules, lab.Map{"name": table, "table": "t." + table, "keys": table + ":{id}"}, lab.Map{"name": table + " n", "table": "t." + table, "keys": table + ":n:{n}"})
		want.keys[table], want.keys[table+" n"], want.gaps[table+" n"] = []string{table + ":1"}, []string{table + ":n:5"}, []string{"incomplete"}
	}
	want.keys["updated n"] = []string{"updated:n:5", "updated:n:6"}
	want.gaps["emptied"], want.gaps["emptied n"] = []string{"truncate"}, []string{"truncate"}
	db.Exec("INSERT INTO ready VALUES (999)")
	assert.Equal(t, want, replayed(t, topics, rules, "start"))
}
