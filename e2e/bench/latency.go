package main

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/e2e/lab"
)

// latency measures from just before a write is sent until Redis announces the delete. The contestants take turns.
func (b *bench) latency(title string, db *database) {
	t := table{title: title + ", write to delete in ms", columns: []string{"quiet p50", "quiet p99", "5000/s p50", "5000/s p99", "% of a core", "broker %"}}
	// The floor must know its keys beforehand.
	contestants := slices.DeleteFunc(entered(db), func(name string) bool { return name == "floor" })
	if slices.Contains(contestants, "kafka") {
		b.latencyTurn("kafka", db, &table{}) // warms up the broker
	}
	for range *runs {
		for _, name := range contestants {
			b.latencyTurn(name, db, &t)
		}
		slices.Reverse(contestants) // so that none always has the same forerunner
	}
	t.print("bare")
}

// latencyTurn starts a contestant anew, and adds one measurement of it to a table.
func (b *bench) latencyTurn(name string, db *database, t *table) {
	const busyStatements = 12_000 // which reach the last repeat
	db.dropIdleSlots()
	p := b.startAfresh(db, name)
	defer p.Kill()
	if isJava(name) {
		b.load(db, b.redis.Nodes, 8000, 5, time.Millisecond) // has its code compiled
	}
	// Quiet comes first, since the repeats of busy writes go on for ten seconds.
	quiet := b.load(db, b.redis.Nodes, 300, 1, 10*time.Millisecond)

	own, broker := b.meter(p), b.meter(b.broker.Process)
	busy := b.load(db, b.redis.Nodes, busyStatements, 5, time.Millisecond)
	t.add(name, quantile(quiet, 0.5), quantile(quiet, 0.99), quantile(busy, 0.5), quantile(busy, 0.99), own(), broker())
}

// load sends statements on a fixed schedule, whether or not the last has been
// answered, and returns the milliseconds that each key on some nodes took to go.
func (b *bench) load(db *database, nodes []*lab.RedisNode, statements, rowsEach int, interval time.Duration) (milliseconds []float64) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	l := backlog{db.reserve(statements * rowsEach), statements * rowsEach, rowsEach}
	sent, deleted := make([]time.Time, statements), make([]time.Time, l.rows)
	var g errgroup.Group
	g.SetLimit(len(nodes) + 16)
	for _, node := range nodes {
		g.Go(b.timeDeletes(ctx, node, l, deleted))
	}
	for i, started := 0, time.Now(); i < statements; i++ {
		time.Sleep(time.Until(started.Add(time.Duration(i) * interval)))
		sent[i] = time.Now()
		g.Go(func() error { return db.insert(l.from+i*rowsEach, rowsEach) })
	}
	lab.Must(b, g.Wait())
	for i, at := range deleted {
		if !at.IsZero() {
			milliseconds = append(milliseconds, at.Sub(sent[i/rowsEach]).Seconds()*1000)
		}
	}
	return milliseconds
}

// timeDeletes stores those of a backlog's keys that a node takes. Listen notes when each goes.
func (b *bench) timeDeletes(ctx context.Context, node *lab.RedisNode, l backlog, deleted []time.Time) (listen func() error) {
	pipe := node.Client.Pipeline()
	for id := l.from; id < l.from+l.rows; id++ {
		pipe.Set(ctx, key(id), "cached", 0)
	}
	replies, _ := pipe.Exec(ctx) // a node of a cluster refuses the keys of the others
	stored := slices.DeleteFunc(replies, func(reply redis.Cmder) bool { return reply.Err() != nil })
	node.Do("config", "set", "notify-keyspace-events", "Eg")
	subscription := node.Client.Subscribe(ctx, "__keyevent@0__:del")
	_, err := subscription.Receive(ctx)
	lab.Must(b, err)
	return func() error {
		defer node.Do("config", "set", "notify-keyspace-events", "")
		defer subscription.Close()
		for left := len(stored); left > 0; {
			message, err := subscription.ReceiveMessage(ctx)
			if err != nil {
				return err
			}
			if id, _ := strconv.Atoi(strings.TrimPrefix(message.Payload, "item:")); id >= l.from && id < l.from+l.rows {
				deleted[id-l.from] = time.Now()
				left--
			}
		}
		return nil
	}
}

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)))]
}

// idle measures a worker with both sources and nothing to do.
func (b *bench) idle(mysql, mongodb *database) {
	t := table{title: "Idle, with both sources", columns: []string{"% of a core"}}
	for _, name := range []string{"embedded", "kafka"} {
		w := lab.NewWorker(b, b.binary, b.queue(name == "kafka").With(lab.Map{
			"sources": lab.Map{"a": mysql.source, "b": mongodb.source}, "caches": lab.Map{"cache": b.redis.Settings()},
			"rules": []lab.Map{mysql.rules[0].With(lab.Map{"name": "a", "source": "a"}), mongodb.rules[0].With(lab.Map{"name": "b", "source": "b"})},
		}))
		w.Start()
		for range *runs {
			used := b.meter(w.Process)
			time.Sleep(10 * time.Second)
			t.add(name, used())
		}
		w.Kill()
	}
	t.print()
}
