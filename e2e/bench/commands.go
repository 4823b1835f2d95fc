package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/invalidator/invalidator/e2e/lab"
)

// An application has tables whose ids are all the same, and a key in Redis for each row.
type application struct {
	database string
	tables   []string
	rows     int
	// joins is how many tables its longest query joins.
	joins int
}

// newApplication fills a database and the cache.
func (b *bench) newApplication(db *lab.MySQL, tables, rows, joins int) application {
	app := application{database: fmt.Sprint("app", tables), rows: rows, joins: joins}
	db.Exec(fmt.Sprintf("CREATE DATABASE %s; GRANT SELECT ON %[1]s.* TO %s", app.database, lab.User))
	for n := range tables {
		name := fmt.Sprintf("%c%cthing", 'a'+n/26, 'a'+n%26)
		app.tables = append(app.tables, name)
		var values, pairs []string
		for id := 1; id <= rows; id++ {
			title := fmt.Sprintf("title %x", uint32(n*rows+id)*2654435761)
			values = append(values, fmt.Sprintf("(%d, 'slug-%[1]d', '%s', %[1]d)", id, title))
			pairs = append(pairs, fmt.Sprint("app:", name, ":", id), `{"title": "`+title+`"}`)
		}
		table := app.database + "." + name
		db.Exec("CREATE TABLE " + table + " (id INT PRIMARY KEY, slug VARCHAR(40) UNIQUE, title TEXT, next INT)")
		db.Exec("INSERT INTO " + table + " VALUES " + strings.Join(values, ","))
		lab.Must(b, b.redis.Client.MSet(context.Background(), pairs).Err())
	}
	return app
}

// rules returns one for each table.
func (app application) rules() (all []lab.Map) {
	for _, table := range app.tables {
		key := lab.Map{"key": "app:" + table + ":{id}", "audit": lab.Map{"contains": []string{"title"}}}
		all = append(all, lab.Map{"name": table, "table": app.database + "." + table, "keys": []lab.Map{key}})
	}
	return all
}

// longestQuery joins a chain of tables.
func (app application) longestQuery() string {
	query := fmt.Sprintf("SELECT t%d.title FROM %s.%s t0", app.joins-1, app.database, app.tables[0])
	for n := 1; n < app.joins; n++ {
		query += fmt.Sprintf(" JOIN %s.%s t%d ON t%[3]d.id = t%d.next", app.database, app.tables[n], n, n-1)
	}
	return query + " WHERE t0.id = {id}"
}

// commands times each command on a small application and on a large one.
// The limits on rates are lifted, since they would be all that is timed.
func (b *bench) commands(db *database) {
	for _, size := range []struct{ tables, rows, joins int }{{5, 200, 3}, {500, 2000, 30}} {
		b.redis.Nodes[0].Do("flushall")
		app := b.newApplication(db.mysql, size.tables, size.rows, size.joins)
		config := lab.Map{
			"sources":     lab.Map{"db": db.source},
			"caches":      lab.Map{"cache": b.redis.Settings().With(lab.Map{"scan_rate": 100_000_000, "purge_rate": 0})},
			"rules":       app.rules(),
			"ignore_gaps": []string{"start"},
		}
		w := lab.NewWorker(b, b.binary, b.queue(false).With(config))
		w.Start()

		t := table{title: fmt.Sprintf("Commands, %d tables of %d rows", size.tables, size.rows), columns: []string{"seconds"}}
		timed := func(args ...string) {
			started := time.Now()
			lab.Output(b, w.Command(args...))
			t.add(args[0], time.Since(started).Seconds())
		}
		timed("check")
		timed("init", "-c", w.Path("found.yaml"), "--from-cache", "--cache", "redis://"+b.redis.Nodes[0].Addr,
			"--database", "mysql://"+lab.User+":"+lab.Password+"@"+db.address+"/"+app.database)
		timed("derive", "--key", "chain:{id}", "--sql", app.longestQuery())
		timed("audit", "--rate", "100000000")
		timed("keys")
		timed("why", "app:"+app.tables[0]+":1")
		timed("wait")
		timed("purge", "--all")
		w.Kill()

		found, err := os.ReadFile(w.Path("found.yaml"))
		lab.Must(b, err)
		if rules := strings.Count(string(found), `thing:{id}" #`); rules != size.tables {
			b.Fatalf("init has found %d rules of %d", rules, size.tables)
		}
		t.print()
	}
}
