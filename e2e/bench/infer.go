package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/invalidator/invalidator/e2e/lab"
)

// infer times init --from-cache on a million keys of 200 tables, whose ids are all the same.
func (b *bench) infer(db *lab.MySQL) {
	const tables, rows = 200, 5000
	b.redis.Nodes[0].Do("flushall")
	db.Exec("CREATE DATABASE many; GRANT SELECT ON many.* TO " + lab.User)
	for n := range tables {
		name := fmt.Sprintf("%c%cthing", 'a'+n/26, 'a'+n%26)
		var values, pairs []string
		for id := 1; id <= rows; id++ {
			title := fmt.Sprintf("title %x", uint32(n*rows+id)*2654435761)
			values = append(values, fmt.Sprintf("(%d, 'slug-%[1]d', '%s')", id, title))
			pairs = append(pairs, fmt.Sprint("app:", name, ":", id), `{"title": "`+title+`"}`)
		}
		db.Exec(fmt.Sprintf("CREATE TABLE many.%s (id INT PRIMARY KEY, slug VARCHAR(40) UNIQUE, title TEXT); INSERT INTO many.%[1]s VALUES %s", name, strings.Join(values, ",")))
		lab.Must(b, b.redis.Client.MSet(context.Background(), pairs).Err())
	}
	t := table{title: "init --from-cache, a million keys of 200 tables", columns: []string{"seconds", "rules"}}
	for range *runs {
		w := lab.NewWorker(b, b.binary, lab.Map{})
		started := time.Now()
		lab.Output(b, w.Command("init", "-c", w.Path("found.yaml"), "--from-cache", "--cache", "redis://"+b.redis.Nodes[0].Addr,
			"--database", "mysql://"+lab.User+":"+lab.Password+"@"+db.Addr+"/many"))
		text, err := os.ReadFile(w.Path("found.yaml"))
		lab.Must(b, err)
		t.add("init", time.Since(started).Seconds(), float64(strings.Count(string(text), `thing:{id}" #`)))
	}
	t.print()
}
