package main

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/internal/wait"
)

// A trouble is something slow beside a plain rule.
type trouble struct {
	name     string
	db       *database
	settings lab.Map
	// begin comes before the worker starts, and nag five times a second. Either may be nil.
	begin func() (end func())
	nag   func()
}

// isolation measures a plain rule from write to delete, without each trouble and with it.
func (b *bench) isolation(mysql, mongodb *database) {
	b.addTables(mysql, 5000)
	b.addTables(mongodb, 600)
	mysql.mysql.Exec("CREATE TABLE locked (id BIGINT PRIMARY KEY); CREATE TABLE feeds (id BIGINT PRIMARY KEY AUTO_INCREMENT, n INT)")
	beside := func(rule lab.Map) lab.Map {
		return settings(mysql.with(append(slices.Clip(mysql.rules), rule)...), b.redis)
	}
	grow := func(db *database) func() { return func() { b.addTables(db, db.tables+1) } }
	frozen := lab.NewLink(b, b.broker.Addr)
	cluster := lab.StartRedisCluster(b)
	paused := cluster.Nodes[2]

	t := table{title: "A plain rule beside", columns: []string{"p99 alone, ms", "p99 beside it, ms", "ratio"}}
	for _, tr := range []trouble{
		{name: "a locked lookup table", db: mysql, begin: func() func() { return mysql.mysql.Lock("locked") },
			settings: beside(lab.Map{"name": "l", "table": "items", "keys": "l:{found}", "lookup": lab.Map{"sql": "SELECT id AS found FROM t.locked WHERE id = {id}"}})},
		{name: "DDL among 5,000 tables", db: mysql, settings: settings(mysql.crowded(), b.redis), nag: grow(mysql)},
		{name: "new ones among 600 collections", db: mongodb, settings: settings(mongodb.crowded(), b.redis), nag: grow(mongodb)},
		{name: "2,500 patterns a second", db: mysql, settings: beside(lab.Map{"name": "f", "table": "feeds", "keys": []lab.Map{{"pattern": "feed:*:{id}"}}}),
			begin: func() func() {
				b.redisTarget().fill(backlog{from: -200_000, rows: 200_000})
				return func() { b.redis.Nodes[0].Do("flushall") }
			},
			nag: func() { mysql.mysql.Exec("INSERT INTO feeds (n) VALUES (0)" + strings.Repeat(", (0)", 499)) }},
		{name: "a frozen first broker", db: mysql, begin: func() func() { frozen.Stall(); return frozen.Mend },
			settings: settings(mysql, b.redis).With(lab.Map{"name": "frozen", "kafka": lab.Map{"brokers": []string{frozen.Addr, b.broker.Addr}}})},
	} {
		b.compare(&t, tr, b.redis.Nodes)
	}
	// The pause begins once the worker runs, since a new one is not ready until it has reached every node.
	pause := func() { paused.Do("client", "pause", 2000, "write") }
	b.compare(&t, trouble{name: "a paused Cluster node", db: mysql, settings: settings(mysql, cluster), nag: pause}, cluster.Nodes[:2])
	t.print()
}

func (b *bench) compare(t *table, tr trouble, nodes []*lab.RedisNode) {
	alone := b.endure(trouble{db: tr.db, settings: tr.settings}, nodes)
	for i, p99 := range b.endure(tr, nodes) {
		t.add(tr.name, alone[i], p99, p99/quantile(alone, 0.5))
	}
}

// endure returns the p99 of each run.
func (b *bench) endure(tr trouble, nodes []*lab.RedisNode) (p99s []float64) {
	w := lab.NewWorker(b, b.binary, b.queue(false).With(tr.settings))
	lab.Output(b, w.Command("checkpoint", "set", "--to", "now"))
	if tr.begin != nil {
		defer tr.begin()()
	}
	w.Start()
	defer w.Stop()
	ctx, stop := context.WithCancel(context.Background())
	var nagging sync.WaitGroup
	defer nagging.Wait()
	defer stop()
	if tr.nag != nil {
		nagging.Go(func() { _ = wait.Every(ctx, 200*time.Millisecond, tr.nag) }) // only ctx ends it
	}
	b.load(tr.db, nodes, 300, 1, 10*time.Millisecond)
	for range *runs {
		p99s = append(p99s, quantile(b.load(tr.db, nodes, 800, 1, 5*time.Millisecond), 0.99))
	}
	return p99s
}
