package sources_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/tape"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog"
)

// recordedMySQL is a server with some tables, and a user with the least grants.
func recordedMySQL(t *testing.T, name string, watches sources.Watches, tables ...string) recording {
	db := tape.Open(t, name, tape.MySQL)
	db.Exec(append([]string{"CREATE USER reader; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO reader; GRANT SELECT, TRIGGER ON t.* TO reader"}, tables...)...)
	return recording{Server: db, schemas: &shelf{}, open: func(address string, onError func(error)) (sources.Source, error) {
		return binlog.New(binlog.Options{
			Address: address, User: "reader", Password: func() (string, error) { return "", nil },
			Options: sources.Options{Watches: watches, Logger: slog.New(slog.DiscardHandler), OnError: onError}, SnapshotAge: time.Minute,
		})
	}}
}

// eachMySQL runs a test on the recordings of MySQL with the recommended settings, of MySQL as it is installed, and of MariaDB.
func eachMySQL(t *testing.T, test func(t *testing.T, server string)) {
	t.Parallel()
	for _, server := range []string{"mysql", "mysql-stock", "mariadb"} {
		t.Run(server, func(t *testing.T) {
			t.Parallel()
			test(t, server)
		})
	}
}

func TestTheBinlogLosesNothingWhereverItIsCut(t *testing.T) {
	eachMySQL(t, func(t *testing.T, server string) {
		db := recordedMySQL(t, server+"-cuts", sources.Watches{watch("p", "id", "name"), watch("q", "id")},
			"CREATE TABLE p (id INT PRIMARY KEY, name VARCHAR(20))", "CREATE TABLE q (id INT PRIMARY KEY)", "CREATE TABLE other (id INT PRIMARY KEY)")
		start := db.read(t, sources.Position{}).position
		db.Exec(
			"INSERT INTO p VALUES (1, 'ann'), (2, 'bo')",
			"BEGIN", "UPDATE p SET name = 'cy' WHERE id = 1", "INSERT INTO other VALUES (1)", "INSERT INTO q VALUES (7)", "COMMIT",
			"BEGIN", "INSERT INTO p VALUES (8, 'never')", "ROLLBACK",
			"ALTER TABLE p MODIFY name VARCHAR(20) FIRST",
			"DELETE FROM p WHERE id = 2",
			"TRUNCATE q",
			"INSERT INTO p (id, name) VALUES (3, NULL)",
		)
		want := withoutRepeats([]string{
			"p: () > (1, ann)", "p: () > (2, bo)", "p: (1, ann) > (1, cy)", "q: () > (7)", "p: (2, bo) > ()", "q: truncate gap", "p: () > (3, NULL)",
		})
		require.ElementsMatch(t, want, db.read(t, start).lines)
		db.losesNothingWhereverItIsCut(t, start, want)
	})
}

func TestTheBinlogSpellsValuesAsAQueryDoes(t *testing.T) {
	eachMySQL(t, func(t *testing.T, server string) {
		fields := []string{"id", "big", "tiny", "price", "code", "latin", "raw", "note", "mood", "tags", "bits", "born", "day", "at", "stamp", "span", "doc.a"}
		db := recordedMySQL(t, server+"-values", sources.Watches{watch("v", fields...)}, `CREATE TABLE v (
			id INT PRIMARY KEY, big BIGINT UNSIGNED, tiny TINYINT, price DECIMAL(12, 3), code CHAR(8), latin VARCHAR(9) CHARACTER SET latin1, raw BINARY(3),
			note TEXT, mood ENUM('sad', 'glad'), tags SET('a', 'b', 'c'), bits BIT(9), born YEAR, day DATE, at DATETIME(3), stamp TIMESTAMP(6) NULL, span TIME(2),
			ratio DOUBLE, place POINT, doc JSON)`)
		const spelt = "(1, 18446744073709551615, -128, -1234.500, ab, é, x\x00\x00, 漢字, glad, a,c, 257, 2001, 2020-02-29, 2020-01-02 03:04:05.600, 2021-03-04 05:06:07.000008, -100:02:03.40, 7)"
		read := db.read(t, sources.Position{}, db.writing(`INSERT INTO v VALUES (1, 18446744073709551615, -128, -1234.5, 'ab  ', 'é', 'x',
			'漢字', 'glad', 'a,c', 257, 2001, '2020-02-29', '2020-01-02 03:04:05.6', '2021-03-04 05:06:07.000008', '-100:02:03.4', 0.5, POINT(1, 2), '{"a": 7}')`,
			"INSERT INTO v (id) VALUES (2)"))
		require.Equal(t, "v: () > "+spelt, read.lines[0])
		readsAsTheLogSpells(t, db.source(t, nil), watch("v", fields...), read.lines)
	})
}

// readsAsTheLogSpells asks in each way for the rows 1 and 2 of a table, which the log gave as two lines.
func readsAsTheLogSpells(t *testing.T, source sources.Source, w sources.Watch, lines []string) {
	reader := source.(sources.Reader)
	asLines := func(rows [][]sources.Value) (lines []string) {
		for _, row := range rows {
			lines = append(lines, w.Table.Name+": () > "+spell(row))
		}
		return lines
	}
	id := func(text string) []sources.Value { return []sources.Value{{Kind: sources.Integer, Text: text}} }
	byID := sources.Query{Table: w.Table, Match: []string{"id"}, Fields: w.Fields, Limit: 10}
	rows, err := sources.Collect(t.Context(), reader, byID, id("1"), id("2"), id("3"))
	require.NoError(t, err)
	require.ElementsMatch(t, lines, asLines(rows))

	lookup := sources.Query{SQL: "SELECT id + 10 AS next FROM t.v WHERE id = ?", Fields: []string{"next"}, Limit: 10}
	var each [3][][]sources.Value
	err = reader.QueryEach(t.Context(), lookup, [][]sources.Value{id("2"), id("3"), id("1")}, func(set int, row []sources.Value) error {
		each[set] = append(each[set], row)
		return nil
	})
	require.NoError(t, err)
	require.Equal(t, [][]string{{"v: () > (12)"}, nil, {"v: () > (11)"}}, [][]string{asLines(each[0]), asLines(each[1]), asLines(each[2])})
	columns, err := reader.Describe(t.Context(), lookup, id("2"))
	require.NoError(t, err)
	require.Equal(t, sources.Integer, columns[0].Kind)

	var swept []string
	require.NoError(t, reader.Sweep(t.Context(), w.Table, w.Fields, func(page [][]sources.Value) error {
		swept = append(swept, asLines(page)...)
		return nil
	}))
	require.ElementsMatch(t, lines, swept)
}

func TestWhatTheBinlogDoesNotShowIsReadOrAGap(t *testing.T) {
	eachMySQL(t, func(t *testing.T, server string) {
		db := recordedMySQL(t, server+"-unlogged", sources.Watches{watch("child", "id", "parent"), watch("p", "id", "n"), watch("q", "id")},
			"CREATE TABLE parent (id INT PRIMARY KEY)", "INSERT INTO parent VALUES (1), (2), (3)",
			"CREATE TABLE child (id INT PRIMARY KEY, parent INT, FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE)",
			"INSERT INTO child VALUES (10, 1), (11, 1), (20, 2), (30, 3)",
			"CREATE TABLE p (id INT PRIMARY KEY, n INT)", "CREATE TABLE q (id INT PRIMARY KEY)", "CREATE TABLE other (id INT)",
			"CREATE TRIGGER copies AFTER INSERT ON other FOR EACH ROW INSERT INTO q VALUES (NEW.id)")
		read := db.read(t, sources.Position{},
			db.writing("DELETE FROM parent WHERE id = 1"),
			db.writing("UPDATE parent SET id = 4 WHERE id = 2"),
			db.writing("XA START 'x'", "INSERT INTO p VALUES (1, 1)", "XA END 'x'", "XA PREPARE 'x'"),
			db.writing("XA COMMIT 'x'", "XA START 'y'", "INSERT INTO p VALUES (2, 2)", "XA END 'y'", "XA PREPARE 'y'", "XA ROLLBACK 'y'"),
			db.writing("SET binlog_row_image = MINIMAL", "UPDATE p SET n = 5", "SET binlog_row_image = FULL"),
			db.writing("SET binlog_format = STATEMENT", "INSERT INTO other VALUES (9)", "SET binlog_format = ROW"),
			db.writing("ALTER TABLE p ADD INDEX (n)", "ALTER TABLE p MODIFY n DECIMAL(6, 2)", "RENAME TABLE q TO former"),
		)
		require.Equal(t, []string{
			"child: (10, 1) > ()", "child: (11, 1) > ()",
			"child: (20, 2) > (20, 4)",
			"p: () > (1, 1)",
			"p: (1, ?) > (1, 5)",
			"q: statement gap",
			"p: alter gap", "q: rename gap",
		}, read.lines)
	})
}
