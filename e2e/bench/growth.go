package main

import (
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/invalidator/invalidator/e2e/lab"
)

// sources measures what each idle source costs, among few and among many.
func (b *bench) sources(db *database) {
	const span = 10 * time.Second
	db.mysql.Exec("SET GLOBAL max_connections = 1000")
	connections := func() float64 {
		count, err := strconv.Atoi(db.mysql.Text("SELECT COUNT(*) FROM information_schema.processlist WHERE user = '" + lab.User + "'"))
		lab.Must(b, err)
		return float64(count)
	}
	t := table{title: "Each idle source", columns: []string{"KiB read a second", "% of a core", "connections"}}
	for _, count := range []int{10, 100} {
		sources := lab.Map{}
		var rules []lab.Map
		for i := range count {
			name := fmt.Sprint("s", i)
			sources[name] = db.source
			rules = append(rules, db.rules[0].With(lab.Map{"name": name, "source": name}))
		}
		w := lab.NewWorker(b, b.binary, b.queue(false).With(lab.Map{"sources": sources, "caches": lab.Map{"cache": b.redis.Settings()}, "rules": rules}))
		w.Start()
		time.Sleep(span) // connections that only the start needed are closed meanwhile
		for range *runs {
			read := b.bytesRead(w.Process)
			used := b.cpu(w.Process)
			time.Sleep(span)
			read = b.bytesRead(w.Process) - read
			used = b.cpu(w.Process) - used
			each := span.Seconds() * float64(count)
			t.add(fmt.Sprint("of ", count), read/1024/each, 100*used.Seconds()/each, connections()/float64(count))
		}
		w.Kill()
	}
	t.print("of 10")
}

// bytesRead returns how much a process has read, from files and from sockets.
func (b *bench) bytesRead(p *lab.Process) (bytes float64) {
	counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", p.PID()))
	lab.Must(b, err)
	_, err = fmt.Sscanf(string(counts), "rchar: %f", &bytes)
	lab.Must(b, err)
	return bytes
}

// delays measures 300 rules that share their repeat, and 300 that each have their own.
func (b *bench) delays(db *database) {
	const rules = 300
	t := table{title: "300 rules, 100 rows a second", columns: []string{"% of a core"}}
	for _, distinct := range []int{1, rules} {
		var all []lab.Map
		for i := range rules {
			delay := 2*time.Second + time.Duration(i%distinct)*10*time.Millisecond
			all = append(all, db.rules[0].With(lab.Map{"name": fmt.Sprint("r", i), "delete_again_after": delay.String()}))
		}
		w := lab.NewWorker(b, b.binary, b.queue(false).With(settings(db.with(all...), b.redis)))
		w.Start()
		b.load(db, b.redis.Nodes, 500, 1, 10*time.Millisecond) // until the last repeats have begun
		for range *runs {
			used := b.meter(w.Process)
			b.load(db, b.redis.Nodes, 500, 1, 10*time.Millisecond)
			t.add(fmt.Sprint("delays: ", distinct), used())
		}
		w.Kill()
	}
	t.print("delays: 1")
}
