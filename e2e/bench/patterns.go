package main

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"time"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/redis"
)

// pattern compares a pattern with a plain key among a million others, and measures what tracking costs Redis.
func (b *bench) pattern(db *database) {
	node := b.redis.Nodes[0]
	store := func(prefix string) (perKey float64) {
		const keys = 1_000_000
		before := b.cpu(node.Process)
		for from := 0; from < keys; from += 1000 {
			pipe := node.Client.Pipeline()
			for id := from; id < from+1000; id++ {
				pipe.Set(context.Background(), fmt.Sprint(prefix, id%1000), "cached", 0)
			}
			_, err := pipe.Exec(context.Background())
			lab.Must(b, err)
		}
		return float64((b.cpu(node.Process) - before).Microseconds()) / keys
	}
	for from := 0; from < 1_000_000; from += 10_000 {
		var pairs []string
		for id := from; id < from+10_000; id++ {
			pairs = append(pairs, fmt.Sprint("other:", id), "cached")
		}
		lab.Must(b, node.Client.MSet(context.Background(), pairs).Err())
	}
	t := table{title: "Among a million keys", columns: []string{"write to delete p50 ms", "SCANs meanwhile", "Redis µs for a SET that fits", "for another"}}
	rule := func(name string, key lab.Map) lab.Map {
		return lab.Map{"name": name, "table": "items", "keys": []lab.Map{key}}
	}
	many := []lab.Map{rule("items", lab.Map{"pattern": "item:{id}*"})}
	for i := 1; i < 500; i++ {
		many = append(many, rule(fmt.Sprint("r", i), lab.Map{"pattern": fmt.Sprint("list", i, ":{id}:*")}))
	}
	for _, c := range []struct {
		name  string
		rules []lab.Map
	}{{"key", []lab.Map{rule("items", lab.Map{"key": "item:{id}"})}}, {"pattern", many[:1]}, {"500 patterns", many}} {
		w := lab.NewWorker(b, b.binary, b.queue(false).With(settings(db.with(c.rules...), b.redis)))
		w.Start()
		lab.Await(b, "the first scan", func() error { return b.ping(db) })
		lab.Output(b, w.Command("dead-letters", "retry")) // the purge of a first start would scan meanwhile
		for range *runs {
			node.Do("config", "resetstat")
			delays := b.load(db, b.redis.Nodes, 300, 1, 10*time.Millisecond)
			scans := 0
			_, calls, _ := strings.Cut(node.Do("info", "commandstats"), "cmdstat_scan:calls=")
			_, _ = fmt.Sscanf(calls, "%d", &scans) // there is no line for none
			t.add(c.name, quantile(delays, 0.5), float64(scans), store("item:-"), store("other:"))
		}
		w.Kill()
	}
	t.print("key")
}

// scans times one unpaced scan for some waiting patterns, and for ten times as many.
func (b *bench) scans() {
	b.redisTarget().fill(backlog{rows: 1_000_000})
	sink := redis.New(redis.Options{Addresses: []string{b.redis.Nodes[0].Addr}})
	defer sink.Close()
	scanner := scan.NewScanner(sink, math.MaxInt32, slog.Default())
	t := table{title: "One scan of a million keys for item:*:{id}", columns: []string{"seconds"}}
	for range *runs {
		for _, count := range []int{5000, 50_000} {
			waiting := make([]sinks.Delete, count)
			for id := range waiting {
				waiting[id] = sinks.Delete{Op: sinks.OpPattern, Key: fmt.Sprint("item:*:", id)}
			}
			started := time.Now()
			result, err := scanner.Delete(context.Background(), waiting)
			if err != nil || len(result.Failures) > 0 {
				b.Fatalf("the scan failed: %v %v", err, result.Failures[:min(len(result.Failures), 1)])
			}
			t.add(fmt.Sprint(count, " patterns"), time.Since(started).Seconds())
		}
	}
	t.print("5000 patterns")
}
