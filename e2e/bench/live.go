package main

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/internal/wait"
)

// live finds the highest rate of writes that is held for a minute, with all repeats, while the p99 from
// write to delete stays under 100 ms. Short tries find where to begin, and the rate is then lowered until a minute holds.
func (b *bench) live(db *database) {
	t := table{title: "MySQL, live writes for a minute", columns: []string{"1000 rows/s", "p50 ms", "p99 ms", "% of a core", "database %", "peak MiB"}}
	const step, limit = 20_000, 100
	for _, name := range slices.DeleteFunc([]string{"embedded", "kafka"}, func(name string) bool { return !chosen(names, name) }) {
		p := b.contestants(db, name)[0].launch()
		lab.Await(b, name, func() error { return b.ping(db) })
		rate := step
		for quantile(b.hold(db, rate+step, 4*time.Second), 0.99) < limit {
			rate += step
		}
		for ; rate > 0; rate -= step {
			time.Sleep(10 * time.Second) // lets the repeats of the last try pass
			own, database := b.cpu(p), b.cpu(db.server)
			if delays := b.hold(db, rate, time.Minute); quantile(delays, 0.99) < limit {
				percent := func(used time.Duration) float64 { return 100 * used.Minutes() }
				t.add(name, float64(rate/1000), quantile(delays, 0.5), quantile(delays, 0.99), percent(b.cpu(p)-own), percent(b.cpu(db.server)-database), float64(p.PeakMemory()>>20))
				break
			}
		}
		p.Kill()
		db.mysql.Exec("TRUNCATE items")
	}
	t.print()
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
