//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/sources"
)

// A database is one back end under the contract for sources. Its table t.p has the fields
// of id and name; t.other is not watched.
type database struct {
	settings lab.Map
	id       string
	// write inserts a row if before is empty, deletes it if after is, and else updates its name.
	write func(table string, id int, before, after string)
	// empty removes all rows of t.p at once.
	empty func()
}

func sqlDatabase(t *testing.T, program lab.Program, flags ...string) database {
	db := servers.MySQL(t, program, flags...)
	db.Exec("CREATE TABLE p (id INT PRIMARY KEY, name VARCHAR(50)); CREATE TABLE other LIKE p")
	return database{db.Source(), "id", func(table string, id int, _, after string) {
		if after == "" {
			db.Exec("DELETE FROM "+table+" WHERE id = ?", id)
		} else {
			db.Exec("INSERT INTO "+table+" VALUES (?, ?) ON DUPLICATE KEY UPDATE name = ?", id, after, after)
		}
	}, func() { db.Exec("TRUNCATE p") }}
}

func postgresDatabase(t *testing.T, program lab.Program) database {
	db := servers.Postgres(t, program)
	db.Exec("CREATE TABLE p (id int PRIMARY KEY, name text); ALTER TABLE p REPLICA IDENTITY FULL; CREATE TABLE other (LIKE p INCLUDING ALL); CREATE PUBLICATION invalidator FOR ALL TABLES")
	return database{db.Source(), "id", func(table string, id int, _, after string) {
		sql := "INSERT INTO " + table + " VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET name = $2"
		if after == "" {
			sql = "DELETE FROM " + table + " WHERE id = $1 AND $2 = ''"
		}
		_, err := db.DB.Exec(t.Context(), sql, id, after)
		require.NoError(t, err)
	}, func() { db.Exec("TRUNCATE p") }}
}

func mongoDatabase(t *testing.T) database {
	db := servers.Mongo(t)
	db.Exec(`{"create": "p", "changeStreamPreAndPostImages": {"enabled": true}}`)
	return database{db.Source(), "_id", func(table string, id int, _, after string) {
		var err error
		if c, row := db.DB.Collection(table), (bson.M{"_id": id}); after == "" {
			_, err = c.DeleteOne(t.Context(), row)
		} else {
			_, err = c.UpdateOne(t.Context(), row, bson.M{"$set": bson.M{"name": after}}, options.UpdateOne().SetUpsert(true))
		}
		require.NoError(t, err)
	}, func() { db.Exec(`{"drop": "p"}`) }}
}

func topicDatabase(t *testing.T) database {
	f := newFeed(t, "canal", 1)
	return database{f.source(), "id", func(table string, id int, before, after string) {
		record := lab.Map{
			"type": "UPDATE", "database": "t", "table": table, "pkNames": []string{"id"}, "mysqlType": lab.Map{"id": "int", "name": "varchar(50)"},
			"data": []lab.Map{{"id": fmt.Sprint(id), "name": cmp.Or(after, before)}},
		}
		switch {
		case before == "":
			record["type"] = "INSERT"
		case after == "":
			record["type"] = "DELETE"
		default:
			record["old"] = []lab.Map{{"name": before}}
		}
		text, err := json.Marshal(record)
		require.NoError(t, err)
		f.write(0, string(text))
	}, func() { f.write(0, `{"type":"TRUNCATE","isDdl":true,"database":"t","table":"p","sql":"TRUNCATE p"}`) }}
}

// loadConfig returns a configuration as a worker would have it.
func loadConfig(t *testing.T, settings lab.Map) *config.Config {
	cfg, err := config.Load(lab.NewWorker(t, "", settings).Path("invalidator.yaml"), config.Everything)
	require.NoError(t, err)
	return cfg
}

var tableP = sources.Table{DB: "t", Name: "p"}

// A sourceContract holds the checks that every source must pass, in the order in which they run.
type sourceContract struct {
	db     database
	source sources.Source
}

func TestEverySourceKeepsTheContract(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) database{
		"mysql":    func(t *testing.T) database { return sqlDatabase(t, lab.MySQL84, lab.MySQL84.Recommended()...) },
		"mariadb":  func(t *testing.T) database { return sqlDatabase(t, lab.MariaDB) },
		"postgres": func(t *testing.T) database { return postgresDatabase(t, lab.PostgreSQL) },
		"mongodb":  mongoDatabase, "topic": topicDatabase,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			keepsTheContract(t, start(t))
		})
	}
}

func TestPostgres15KeepsTheContract(t *testing.T) {
	t.Parallel()
	keepsTheContract(t, postgresDatabase(t, lab.PostgreSQL15))
}

func keepsTheContract(t *testing.T, db database) {
	c := sourceContract{db: db}
	cfg := loadConfig(t, settings(c.db.settings, lab.Map{"type": "redis", "addresses": "127.0.0.1:1"}, ruleP))
	var err error
	c.source, err = system.OpenSource(cfg.Sources["db"], sources.Watches{{Table: tableP, Fields: c.fields()}}, slog.New(slog.DiscardHandler), nil)
	require.NoError(t, err)
	defer func() { require.NoError(t, c.source.Close()) }()

	t.Run("it gives watched rows in order, and resumes from any position", c.streams)
	t.Run("it stops for its caller, and for a position that it cannot read", c.stops)
	t.Run("it finds no fault with a good server, and lists its tables", c.describes)
	if reader, ok := c.source.(sources.Reader); ok {
		t.Run("it reads rows as the stream spells them", func(t *testing.T) { c.reads(t, reader) })
	}
	if log, ok := c.source.(sources.Rewinder); ok {
		t.Run("it goes back to a position that is typed", func(t *testing.T) { c.rewinds(t, log) })
	}
	if replicas, ok := c.source.(sources.ReplicaWaiter); ok {
		away, err := replicas.AwaitReplicas(t.Context(), c.now(t))
		require.NoError(t, err)
		require.Empty(t, away)
	}
	t.Run("rows that vanish at once are a gap", c.raisesGaps)
}

func (c sourceContract) fields() []string { return []string{c.db.id, "name"} }

func (c sourceContract) now(t *testing.T) sources.Position {
	p, err := c.source.Now(t.Context())
	require.NoError(t, err)
	return p
}

func textOf(row []sources.Value) string {
	var texts []string
	for _, v := range row {
		texts = append(texts, v.Text)
	}
	return strings.Join(texts, " ")
}

// A reading is what a stream gave. Each change is its old and its new row.
type reading struct {
	changes []string
	gaps    []sources.Gap
	last    sources.Position
}

func (r *reading) add(b sources.Batch) {
	for _, c := range b.Changes {
		r.changes = append(r.changes, textOf(c.Before)+">"+textOf(c.After))
	}
	r.gaps = append(r.gaps, b.Gaps...)
	if !b.Position.IsZero() {
		r.last = b.Position
	}
}

var errEnough = errors.New("enough")

// follow streams from a position, calls write once the stream runs, and returns when it has caught up with that.
func (c sourceContract) follow(t *testing.T, from sources.Position, write func()) (r reading) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var end sources.Position
	require.ErrorIs(t, c.source.Stream(ctx, sources.Range{From: from, Saved: func() sources.Position { return sources.Position{} }}, func(b sources.Batch) error {
		r.add(b)
		switch {
		case r.last.IsZero():
		case end.IsZero():
			write()
			end = c.now(t)
		case b.CaughtUp && c.source.Reached(r.last, end):
			assert.False(t, b.AsOf.IsZero())
			return errEnough
		}
		return nil
	}), errEnough)
	return r
}

func (c sourceContract) between(t *testing.T, from, until sources.Position) (r reading) {
	require.NoError(t, c.source.Stream(t.Context(), sources.Range{From: from, Until: until}, func(b sources.Batch) error { r.add(b); return nil }))
	return r
}

func (c sourceContract) streams(t *testing.T) {
	c.db.write("p", 1, "", "before the start")
	first := c.follow(t, sources.Position{}, func() {
		c.db.write("p", 2, "", "a")
		c.db.write("other", 2, "", "unwatched")
		c.db.write("p", 2, "a", "b")
	})
	require.Equal(t, []string{">2 a", "2 a>2 b"}, first.changes)
	require.Empty(t, first.gaps)

	c.db.write("p", 2, "b", "")
	second := c.follow(t, first.last, func() { c.db.write("p", 3, "", "名") })
	require.Equal(t, []string{"2 b>", ">3 名"}, second.changes)
	require.Empty(t, second.gaps)
	require.True(t, c.source.Reached(second.last, first.last))
	require.False(t, c.source.Reached(first.last, second.last))
	require.False(t, c.source.Reached(sources.Position{}, first.last))
	require.Equal(t, second.changes, c.between(t, first.last, second.last).changes)
}

func (c sourceContract) stops(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	require.ErrorIs(t, c.source.Stream(ctx, sources.Range{}, func(sources.Batch) error { cancel(); return nil }), context.Canceled)
	for _, state := range []string{`{"v":99}`, `[`} {
		require.Error(t, c.source.Stream(t.Context(), sources.Range{From: sources.Position{State: []byte(state)}}, func(sources.Batch) error {
			t.Error("it streams from", state)
			return errEnough
		}))
	}
}

func (c sourceContract) describes(t *testing.T) {
	problems, err := c.source.Check(t.Context())
	require.NoError(t, err)
	require.Empty(t, slices.DeleteFunc(problems, func(p sources.Problem) bool { return p.Warning }))
	tables, faults, err := sources.Tables(t.Context(), c.source)
	require.NoError(t, err)
	require.Empty(t, faults)
	require.Len(t, tables, 1)
	require.Equal(t, tableP, tables[0].Table)
	require.True(t, slices.ContainsFunc(slices.Concat(tables[0].Columns, tables[0].Fields), func(column sources.Column) bool {
		return column.Name == c.db.id && column.Kind == sources.Integer
	}))
	rows, err := sources.SomeRows(t.Context(), c.source, sources.Query{Table: tableP, Fields: c.fields(), Limit: 1})
	require.NoError(t, err)
	require.Len(t, rows, 1)
}

func (c sourceContract) reads(t *testing.T, reader sources.Reader) {
	const hostile = `$ne' OR ''='`
	c.db.write("p", 4, "", hostile)
	name := func(text string) []sources.Value { return []sources.Value{{Kind: sources.Text, Text: text}} }
	texts := func(rows [][]sources.Value, err error) (all []string) {
		require.NoError(t, err)
		for _, row := range rows {
			all = append(all, textOf(row))
		}
		return all
	}
	q := sources.Query{Table: tableP, Match: []string{"name"}, Fields: c.fields(), Limit: 10}
	require.Equal(t, []string{"4 " + hostile}, texts(sources.Collect(t.Context(), reader, q, name(hostile))))
	require.ElementsMatch(t, []string{"3 名", "4 " + hostile}, texts(sources.Collect(t.Context(), reader, q, name("名"), name(hostile), name("absent"))))
	require.Empty(t, texts(sources.Collect(t.Context(), reader, q)))
	var each [1][][]sources.Value
	err := reader.QueryEach(t.Context(), q, [][]sources.Value{name("名")}, func(set int, row []sources.Value) error {
		each[set] = append(each[set], row)
		return nil
	})
	require.Equal(t, []string{"3 名"}, texts(each[0], err))
	q.Limit = 1
	require.Len(t, texts(sources.Collect(t.Context(), reader, q, name("名"), name(hostile))), 1)

	var swept []string
	require.NoError(t, reader.Sweep(t.Context(), tableP, c.fields()[:1], func(rows [][]sources.Value) error {
		swept = append(swept, texts(rows, nil)...)
		return nil
	}))
	require.ElementsMatch(t, []string{"1", "3", "4"}, swept)
	require.ErrorIs(t, reader.Sweep(t.Context(), tableP, c.fields(), func([][]sources.Value) error { return errEnough }), errEnough)
}

func (c sourceContract) rewinds(t *testing.T, log sources.Rewinder) {
	before := c.follow(t, sources.Position{}, func() { c.db.write("p", 5, "", "e") }).last
	c.db.write("p", 6, "", "f")
	typed, err := log.Locate(t.Context(), sources.Target{Text: before.Text})
	require.NoError(t, err)
	require.Equal(t, []string{">6 f"}, c.between(t, typed, c.now(t)).changes)
	_, err = log.Locate(t.Context(), sources.Target{Text: "no position"})
	require.Error(t, err)
	retention, err := log.Retention(t.Context(), before, time.Now())
	require.NoError(t, err)
	require.Empty(t, retention.Lost)
}

func (c sourceContract) raisesGaps(t *testing.T) {
	gaps := c.follow(t, sources.Position{}, c.db.empty).gaps
	require.Len(t, gaps, 1)
	require.Equal(t, []any{sources.GapTruncate, tableP}, []any{gaps[0].Kind, gaps[0].Table})
}
