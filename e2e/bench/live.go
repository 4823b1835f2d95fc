package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/internal/wait"
)

// live finds the highest rate of writes that is held for a minute, with all repeats, while the p99 from write to delete stays under 100 ms.
// It begins with too much. It takes off a quarter until some seconds hold, and from the last rate that failed a twentieth until a minute does.
func (b *bench) live(db *database) {
	const (
		tooMuch = 400_000
		trial   = 12 * time.Second // which reaches the last repeat
	)
	t := table{title: "MySQL, live writes for a minute", columns: []string{"1000 rows/s", "p50 ms", "p99 ms", "% of a core", "database %", "peak MiB"}}
	db = db.unstored()
	db.mysql.Exec("SET GLOBAL sync_binlog = 100") // else the writers wait while a whole file is synced at its end
	defer db.mysql.Exec("SET GLOBAL sync_binlog = 0")
	for _, name := range entered(db) {
		if !isWorker(name) {
			continue
		}
		rate := tooMuch
		for rate > 1000 && !b.holds(name, db, rate*3/4, trial, &table{}) {
			rate = rate * 3 / 4
		}
		for held := false; rate > 1000 && !held; {
			rate -= rate / 20
			held = b.holds(name, db, rate, time.Minute, &t)
		}
	}
	t.print()
}

// unstored returns the database with a table whose rows are logged and not stored, since InnoDB takes in far fewer than a worker can read.
func (d *database) unstored() *database {
	d.mysql.Exec("CREATE TABLE unstored LIKE items; ALTER TABLE unstored ENGINE = BLACKHOLE; CREATE TABLE hundred LIKE items; ALTER TABLE hundred ENGINE = MEMORY")
	for id := range 100 {
		d.mysql.Exec(fmt.Sprintf("INSERT INTO hundred VALUES (%d, 1, 'active', 19.99, NOW(), '%s', '%s')", id, title, body))
	}
	other := d.with(lab.Map{"name": "items", "table": "unstored", "keys": "item:{id}"})
	other.insert = func(from, n int) error {
		_, err := d.mysql.DB.Exec(fmt.Sprintf("INSERT INTO unstored SELECT id + %d, owner, status, price, updated, title, body FROM hundred WHERE id + 0 < %d", from, n))
		return err
	}
	return other
}

// holds reports whether a new worker holds a rate for some time, and if so adds its figures to a table.
func (b *bench) holds(name string, db *database, rate int, span time.Duration, t *table) bool {
	p := b.startAfresh(db, name)
	defer p.Kill()
	own, database := b.meter(p), b.meter(db.server)
	delays := b.hold(db, rate, span)
	if quantile(delays, 0.99) >= 100 {
		return false
	}
	t.add(name, float64(rate/1000), quantile(delays, 0.5), quantile(delays, 0.99), own(), database(), float64(p.PeakMemory()>>20))
	return true
}

// hold writes transactions of 100 rows at a rate, and returns the milliseconds from when each was due until its last key went.
// The other keys are not in the cache, since Redis would spend most of its time announcing them. It ends early once 1% are late.
func (b *bench) hold(db *database, rate int, span time.Duration) (milliseconds []float64) {
	const rows = 100
	statements, interval := int(span.Seconds())*rate/rows, rows*time.Second/time.Duration(rate)
	from, node := db.reserve(statements*rows), b.redis.Nodes[0]
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	pipe := node.Client.Pipeline()
	for i := range statements {
		pipe.Set(ctx, key(from+i*rows+rows-1), "cached", 0)
	}
	_, err := pipe.Exec(ctx)
	lab.Must(b, err)
	node.Do("config", "set", "notify-keyspace-events", "Eg")
	defer node.Do("config", "set", "notify-keyspace-events", "")
	subscription := node.Client.Subscribe(ctx, "__keyevent@0__:del")
	defer subscription.Close()
	_, err = subscription.Receive(ctx)
	lab.Must(b, err)

	started := time.Now()
	var writers errgroup.Group
	writers.SetLimit(9)
	writers.Go(func() error {
		for i := 0; i < statements && wait.For(ctx, time.Until(started.Add(time.Duration(i)*interval))) == nil; i++ {
			writers.Go(func() error { return db.insert(from+i*rows, rows) })
		}
		return nil
	})
	for late := 0; len(milliseconds) < statements && late <= statements/100+1; {
		message, err := subscription.ReceiveMessage(ctx)
		lab.Must(b, err)
		if id, _ := strconv.Atoi(strings.TrimPrefix(message.Payload, "item:")); id >= from {
			delay := time.Since(started.Add(time.Duration((id-from)/rows) * interval))
			if milliseconds = append(milliseconds, delay.Seconds()*1000); delay >= 100*time.Millisecond {
				late++
			}
		}
	}
	cancel()
	lab.Must(b, writers.Wait())
	return milliseconds
}
