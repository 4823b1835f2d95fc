package main

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/e2e/lab"
)

// A backlog is rows that have been written and not yet read.
type backlog struct{ from, rows, perTransaction int }

func (b *bench) write(db *database, rows, perTransaction int) backlog {
	l := backlog{db.reserve(rows), rows, perTransaction}
	var g errgroup.Group
	g.SetLimit(4)
	for id := l.from; id < l.from+rows; id += perTransaction {
		g.Go(func() error { return db.insert(id, perTransaction) })
	}
	lab.Must(b, g.Wait())
	return l
}

// A target is a cache that is filled with the keys of a backlog. Left also counts the markers that a worker has stored since.
type target struct {
	server *lab.Process
	fill   func(backlog)
	left   func() int
}

// markers is more than a worker stores in one node.
const markers = 10

func (b *bench) redisTarget() target {
	size := func() int {
		n, err := b.redis.Client.DBSize(context.Background()).Result()
		lab.Must(b, err)
		return int(n)
	}
	others := size()
	return target{
		server: b.redis.Nodes[0].Process,
		fill: func(l backlog) {
			for from := l.from; from < l.from+l.rows; from += 10_000 {
				var pairs []string
				for id := from; id < min(from+10_000, l.from+l.rows); id++ {
					pairs = append(pairs, key(id), "cached")
				}
				lab.Must(b, b.redis.Client.MSet(context.Background(), pairs).Err())
			}
		},
		left: func() int { return size() - others },
	}
}

func (b *bench) memcachedTarget(server *lab.Process) target {
	conn, err := net.Dial("tcp", server.Addr)
	lab.Must(b, err)
	link := bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn))
	left := func() (n int) {
		fmt.Fprint(link, "stats\r\n")
		lab.Must(b, link.Flush())
		for line := ""; line != "END\r\n"; {
			line, err = link.ReadString('\n')
			lab.Must(b, err)
			_, _ = fmt.Sscanf(line, "STAT curr_items %d", &n) // other lines leave n alone
		}
		return n
	}
	return target{server: server, left: left, fill: func(l backlog) {
		for id := l.from; id < l.from+l.rows; id++ {
			fmt.Fprintf(link, "set %s 0 0 6 noreply\r\ncached\r\n", key(id))
		}
		if n := left(); n < l.rows {
			b.Fatalf("memcached holds %d of %d keys", n, l.rows)
		}
	}}
}

// race times one contestant from its first delete to its last. One in Java is timed
// only over the second half, when its code has been compiled.
func (b *bench) race(c contestant, l backlog, to target, into *table) {
	to.fill(l)
	b.racing = l
	p := c.launch()
	defer p.Kill()
	awaitLeft := func(most int) (left int) {
		for deadline := time.Now().Add(10 * time.Minute); ; time.Sleep(5 * time.Millisecond) {
			left = to.left()
			if left <= most {
				return left
			}
			if time.Now().After(deadline) {
				b.Fatalf("%s left %d keys:\n%s", c.name, left, p.Log())
			}
		}
	}
	timedFrom := l.rows - markers
	if isJava(c.name) {
		timedFrom = l.rows / 2
	}
	rows, started := float64(awaitLeft(timedFrom)), time.Now()
	meter := func(processes ...*lab.Process) (perRow func() float64) {
		before := b.cpu(processes...)
		return func() float64 { return float64((b.cpu(processes...) - before).Microseconds()) / rows }
	}
	own, database, broker, cache := meter(p), meter(b.databases...), meter(b.broker.Process), meter(to.server)
	awaitLeft(markers)
	into.add(c.name, rows/time.Since(started).Seconds()/1000, own(), database(), broker(), cache(), float64(p.PeakMemory()>>20))
}

func catchUpTable(title string) table {
	return table{title: title, columns: []string{"1000 rows/s", "CPU µs/row", "database µs", "broker µs", "cache µs", "peak MiB"}}
}

func (b *bench) catchUp(title string, db *database, rows, perTransaction int) {
	contestants := b.contestants(db, entered(db)...)
	var drain func() time.Duration
	if db.postgres != nil && chosen(names, "floor") {
		drain = b.drain(db.postgres)
	}
	l, t := b.write(db, rows, perTransaction), catchUpTable(title)
	turns := *runs
	if db.mysql != nil { // whose races take under a second
		turns *= 3
	}
	for run := range turns {
		if drain != nil {
			t.add("floor", float64(rows)/drain().Seconds()/1000, 0, 0, 0, 0, 0)
		}
		for _, c := range contestants {
			if !isJava(c.name) || run == 0 { // one takes as long as all the others' runs together
				b.race(c, l, b.redisTarget(), &t)
			}
		}
		slices.Reverse(contestants) // so that none always has the same forerunner
	}
	t.print("floor", "bare", "embedded", "debezium", "canal")
	t.names = slices.DeleteFunc(t.names, func(name string) bool { return strings.HasSuffix(name, ofBaseline) }) // from the chart
	b.rates = append(b.rates, t)
}

// scale compares Redis with Memcached, on a backlog so long that it fills the worker's queue.
func (b *bench) scale(db *database, rows int) {
	memcached := lab.StartMemcached(b, 1)
	toMemcached, onMemcached := b.memcachedTarget(memcached.Nodes[0]), contestant{"embedded, Memcached", b.worker(db, false, memcached)}
	contestants := b.contestants(db, slices.DeleteFunc([]string{"embedded", "kafka"}, func(name string) bool { return !chosen(names, name) })...)
	l, t := b.write(db, rows, 100), catchUpTable(fmt.Sprintf("MySQL, a backlog of %d rows", rows))
	for range *runs {
		for _, c := range contestants {
			b.race(c, l, b.redisTarget(), &t)
		}
		b.race(onMemcached, l, toMemcached, &t)
	}
	t.print("embedded")
}

// cascades compares a plain table with one that a foreign key could cascade to, though none does.
func (b *bench) cascades(db *database, rows int) {
	db.mysql.Exec("CREATE TABLE owner (id INT PRIMARY KEY)")
	alter := func(clause string) { db.mysql.InSession("SET foreign_key_checks = 0", "ALTER TABLE items "+clause) }
	db.mysql.Exec("INSERT INTO owner SELECT n - 1 FROM JSON_TABLE(CONCAT('[', REPEAT('0,', 999), '0]'), '$[*]' COLUMNS (n FOR ORDINALITY)) j")
	plain := contestant{"none", b.worker(db, false, b.redis)}
	before := b.write(db, rows, 100)
	t := catchUpTable("MySQL, with a foreign key that cascades")
	for range *runs {
		b.race(plain, before, b.redisTarget(), &t)
	}
	alter("ADD CONSTRAINT owned FOREIGN KEY (owner) REFERENCES owner (id) ON DELETE CASCADE")
	keyed := contestant{"one", b.worker(db, false, b.redis)}
	after := b.write(db, rows, 100)
	for range *runs {
		b.race(keyed, after, b.redisTarget(), &t)
	}
	alter("DROP FOREIGN KEY owned, DROP INDEX owned")
	t.print("none")
}
