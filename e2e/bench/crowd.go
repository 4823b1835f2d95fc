package main

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/e2e/lab"
)

// crowded returns the database with one more rule, for the tables that addTables makes.
func (d *database) crowded() *database {
	rule := lab.Map{"name": "crowd", "table": "t.crowd_*", "keys": "crowd:{id}"}
	if d.mysql == nil {
		rule = lab.Map{"name": "crowd", "collection": "t.crowd_*", "keys": "crowd:{_id}"}
	}
	return d.with(append(slices.Clip(d.rules), rule)...)
}

// addTables makes tables or collections until there are so many.
func (b *bench) addTables(db *database, total int) {
	g, failed := errgroup.WithContext(context.Background())
	g.SetLimit(4)
	for ; db.tables < total && failed.Err() == nil; db.tables++ {
		name := fmt.Sprint("crowd_", db.tables)
		g.Go(func() error { return db.create(name) })
	}
	lab.Must(b, g.Wait())
}

// crowd compares a plain rule alone and beside one that watches many tables.
func (b *bench) crowd(title string, db *database, tables, rows int) {
	if db.mysql == nil { // MongoDB holds a file open for each, and ends if it cannot
		var files syscall.Rlimit
		lab.Must(b, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files))
		tables = int(min(uint64(tables), files.Max-500))
	}
	b.addTables(db, tables)
	title = fmt.Sprintf("%s, beside %d watched tables", title, tables)
	starts := table{title: title, columns: []string{"ready in s", "checkpoint KiB"}}
	for range *runs {
		w := lab.NewWorker(b, b.binary, b.queue(false).With(settings(db.crowded(), b.redis)))
		started := time.Now()
		w.Start()
		ready := time.Since(started)
		lab.Await(b, "a delete", func() error { return b.ping(db) })
		w.Stop()
		starts.add("embedded", ready.Seconds(), float64(w.CheckpointBytes("db"))/1024)
	}
	starts.print()

	contestants := []contestant{{"alone", b.worker(db, false, b.redis)}, {"beside them", b.worker(db.crowded(), false, b.redis)}}
	l, t := b.write(db, rows, 100), catchUpTable(title)
	for range *runs {
		for _, c := range contestants {
			b.race(c, l, b.redisTarget(), &t)
		}
	}
	t.print("alone")
}

// collections compares a source that watches one collection with those that name more.
func (b *bench) collections(db *database, rows int) {
	var contestants []contestant
	for _, count := range []int{1, 2, 200} {
		rules := slices.Clone(db.rules)
		for n := 1; n < count; n++ {
			name := fmt.Sprintf("%c_named_%d", 'a'+n%26, n)
			rules = append(rules, lab.Map{"name": name, "collection": "t." + name, "keys": name + ":{_id}"})
		}
		contestants = append(contestants, contestant{fmt.Sprint(count, " named"), b.worker(db.with(rules...), false, b.redis)})
	}
	l, t := b.write(db, rows, 100), catchUpTable("MongoDB, by the number of watched collections")
	for range *runs {
		for _, c := range contestants {
			b.race(c, l, b.redisTarget(), &t)
		}
	}
	t.print("1 named")
}
