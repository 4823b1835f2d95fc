package main

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/redis"
)

// patterns times one unpaced scan for some waiting patterns, and for ten times as many.
func (b *bench) patterns() {
	b.redisTarget().fill(backlog{rows: 1_000_000})
	sink := redis.New(redis.Options{Addresses: []string{b.redis.Nodes[0].Addr}})
	defer sink.Close()
	scanner := scan.NewScanner(sink, math.MaxInt32, 0, slog.Default())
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
