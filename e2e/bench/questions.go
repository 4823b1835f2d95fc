package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/invalidator/invalidator/e2e/lab"
)

// wait measures what the call adds after a write, when all is quiet. With Kafka, the worker that is asked neither reads the source nor has all the partitions.
func (b *bench) wait(title string, db *database) {
	t := table{title: title + ", a wait after a write in ms", columns: []string{"p50", "p99", "command p50"}}
	for _, name := range []string{"embedded", "kafka"} {
		config := b.queue(name == "kafka").With(settings(db, b.redis))
		workers := []*lab.Worker{lab.NewWorker(b, b.binary, config)}
		if name == "kafka" {
			workers = append(workers, lab.NewWorker(b, b.binary, config, "--role", "apply"))
		}
		for _, w := range workers {
			w.Start()
		}
		asked := workers[len(workers)-1]
		get := func() {
			_, err := asked.Get("/wait")
			lab.Must(b, err)
		}
		b.afterWrites(db, 300, get) // warms up the broker
		for range *runs {
			byHTTP := b.afterWrites(db, 200, get)
			byCommand := b.afterWrites(db, 20, func() { lab.Output(b, asked.Command("wait")) })
			t.add(name, quantile(byHTTP, 0.5), quantile(byHTTP, 0.99), quantile(byCommand, 0.5))
		}
		for _, w := range workers {
			w.Kill()
		}
	}
	t.print()
}

// afterWrites returns the milliseconds that a wait takes after each of some writes, whose keys must then be gone.
func (b *bench) afterWrites(db *database, writes int, wait func()) (milliseconds []float64) {
	for range writes {
		id := db.reserve(1)
		b.redis.Fill(key(id))
		lab.Must(b, db.insert(id, 1))
		began := time.Now()
		wait()
		milliseconds = append(milliseconds, 1000*time.Since(began).Seconds())
		if len(b.redis.Present(key(id))) > 0 {
			b.Fatalf("a wait has returned early")
		}
	}
	return milliseconds
}

// why measures the command over a log of so many deletes, of which the first names its key.
func (b *bench) why(db *database, deletes int) {
	const keysPerRow = 500
	t := table{title: fmt.Sprintf("why, over %d deletes", deletes), columns: []string{"seconds", "whole log"}}
	rule := db.rules[0].With(lab.Map{"vars": lab.Map{"n": lab.Map{"from": 1, "to": keysPerRow}}, "keys": []string{"item:{id}:{n}"}})
	for _, name := range []string{"embedded", "kafka"} {
		// The long repeat keeps every record in the log.
		w := lab.NewWorker(b, b.binary, b.queue(name == "kafka").With(settings(db, b.redis)).With(lab.Map{"rules": []lab.Map{rule}, "delete_again_after": "1h"}))
		w.Start()
		first := db.reserve(deletes / keysPerRow)
		for id := first; id < first+deletes/keysPerRow; id += 100 {
			lab.Must(b, db.insert(id, 100))
		}
		lab.Output(b, w.Command("wait", "--timeout", "30m"))
		for range *runs {
			began, whole := time.Now(), 0.0
			if strings.Contains(lab.Output(b, w.Command("why", "--json", key(first)+":1")), `"whole_log":true`) {
				whole = 1
			}
			t.add(name, time.Since(began).Seconds(), whole)
		}
		w.Kill()
	}
	t.print()
}
