package main

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/invalidator/invalidator/e2e/lab"
)

// repeats counts the queries that misses cost, under several settings of delete_again_after.
func (b *bench) repeats(db *database) {
	const rows = 1000
	first := b.write(db, rows, 100).from
	t := table{title: "1,000 reads and 10 writes a second on the same hot rows", columns: []string{"queries a second"}}
	for _, setting := range []struct {
		name  string
		other lab.Map
	}{
		{"no repeat", lab.Map{"delete_again_after": []string{}}},
		{"2s", lab.Map{"delete_again_after": []string{"2s"}}},
		{"500ms, 2s and 10s", nil},
	} {
		b.redis.Nodes[0].Do("flushall")
		w := lab.NewWorker(b, b.binary, b.queue(false).With(settings(db, b.redis)).With(setting.other))
		w.Start()
		b.redisTarget().fill(backlog{from: first, rows: rows})
		hot := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 1, rows-1)
		pick := func() int { return first + int(hot.Uint64()) }
		b.readAndWrite(db, pick, 10*time.Second) // until the last repeats have begun
		const span = 20 * time.Second
		t.add(setting.name, float64(b.readAndWrite(db, pick, span))/span.Seconds())
		w.Kill()
	}
	t.print("no repeat")
}

// readAndWrite reads a key each millisecond and fills it if it is missing, and updates a row after each hundred reads.
func (b *bench) readAndWrite(db *database, pick func() (id int), span time.Duration) (misses int) {
	started := time.Now()
	for read := range span.Milliseconds() {
		time.Sleep(time.Until(started.Add(time.Duration(read) * time.Millisecond)))
		filled, err := b.redis.Client.SetNX(context.Background(), key(pick()), "cached", 0).Result()
		lab.Must(b, err)
		if filled {
			misses++
		}
		if read%100 == 0 {
			db.mysql.Exec("UPDATE items SET owner = owner + 1 WHERE id = ?", pick())
		}
	}
	return misses
}
