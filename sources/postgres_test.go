package sources_test

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/tape"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres"
)

// recordedPostgres is a server with some tables, all of which are published.
func recordedPostgres(t *testing.T, name string, watches sources.Watches, tables ...string) recording {
	db := tape.Open(t, name, tape.Postgres)
	db.Exec(append(tables, "CREATE PUBLICATION invalidator FOR ALL TABLES")...)
	return recording{Server: db, schemas: &shelf{}, open: func(address string, onError func(error)) (sources.Source, error) {
		return postgres.New(postgres.Options{
			URI:         func() (string, error) { return "postgres://postgres@" + address + "/t?sslmode=disable", nil },
			Publication: "invalidator", Slot: "invalidator",
			Options: sources.Options{Watches: watches, Logger: slog.New(slog.DiscardHandler), OnError: onError},
		})
	}}
}

func TestPgoutputLosesNothingWhereverItIsCut(t *testing.T) {
	t.Parallel()
	db := recordedPostgres(t, "postgres-cuts", sources.Watches{watch("p", "id", "name"), watch("q", "id")},
		"CREATE TABLE p (id int PRIMARY KEY, name text); ALTER TABLE p REPLICA IDENTITY FULL", "CREATE TABLE q (id int PRIMARY KEY)", "CREATE TABLE other (id int PRIMARY KEY)")
	start := db.read(t, sources.Position{}).position
	db.Exec(
		"INSERT INTO p VALUES (1, 'ann'), (2, 'bo')",
		"BEGIN", "UPDATE p SET name = 'cy' WHERE id = 1", "INSERT INTO other VALUES (1)", "INSERT INTO q VALUES (7)", "COMMIT",
		"BEGIN", "INSERT INTO p VALUES (8, 'never')", "ROLLBACK",
		"DELETE FROM p WHERE id = 2",
		"TRUNCATE q",
		"INSERT INTO p VALUES (3, NULL)",
	)
	want := withoutRepeats([]string{
		"p: () > (1, ann)", "p: () > (2, bo)", "p: (1, ann) > (1, cy)", "q: () > (7)", "p: (2, bo) > ()", "q: truncate gap", "p: () > (3, NULL)",
	})
	require.ElementsMatch(t, want, db.read(t, start).lines)
	db.losesNothingWhereverItIsCut(t, start, want)
}

func TestPgoutputSpellsValuesAsAQueryDoes(t *testing.T) {
	t.Parallel()
	v := watch("v", "id", "price", "ok", "code", "raw", "uid", "mood", "tags", "day", "at", "stamp", "host", "doc.a")
	db := recordedPostgres(t, "postgres-values", sources.Watches{v}, "CREATE TYPE mood AS ENUM ('sad', 'glad')", `CREATE TABLE v (
		id bigint PRIMARY KEY, price numeric(12, 3), ok bool, code char(8), raw bytea, uid uuid, mood mood, tags int[],
		day date, at timestamp(3), stamp timestamptz, host inet, doc jsonb)`)
	const spelt = "(1, -1234.500, true, ab      , x\x00, 0f8fad5b-d9cb-469f-a165-70867728950e, glad, (4, 5), 2020-02-29, 2020-01-02 03:04:05.6, 2021-03-04 04:06:07, 10.0.0.1, 7)"
	read := db.read(t, sources.Position{}, db.writing(`INSERT INTO v VALUES (1, -1234.5, true, 'ab', '\x7800', '0F8FAD5B-D9CB-469F-A165-70867728950E', 'glad', '{4,5}',
		'2020-02-29', '2020-01-02 03:04:05.6', '2021-03-04 05:06:07+01', '10.0.0.1', '{"a": 7}')`, "INSERT INTO v (id) VALUES (2)"))
	require.Equal(t, "v: () > "+spelt, read.lines[0])
	readsAsTheLogSpells(t, db.source(t, nil), v, read.lines)
}

func TestWhatPgoutputDoesNotShowIsAGap(t *testing.T) {
	t.Parallel()
	db := recordedPostgres(t, "postgres-unlogged", sources.Watches{watch("e", "id"), watch("p", "id", "n"), watch("q", "id"), watch("r", "id")},
		"CREATE TABLE e (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE e_1 PARTITION OF e FOR VALUES FROM (0) TO (10)",
		"CREATE TABLE p (id int PRIMARY KEY, n int); INSERT INTO p VALUES (1, 1)", "CREATE TABLE q (id int PRIMARY KEY)", "CREATE TABLE r (id int PRIMARY KEY)")
	read := db.read(t, sources.Position{}, db.writing("INSERT INTO e VALUES (1)", "UPDATE p SET n = 2"))
	require.Equal(t, []string{"e: () > (1)", "p: (1, ?) > (1, 2)"}, read.lines)

	db.Exec("ALTER TABLE e DETACH PARTITION e_1", "ALTER TABLE p ALTER n TYPE text USING n || '!'", "CREATE INDEX ON r (id)", "DROP TABLE q")
	require.Equal(t, []string{"e: truncate gap", "p: alter gap", "q: truncate gap"}, withoutRepeats(db.read(t, read.position).lines))
}
