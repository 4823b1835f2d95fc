//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/cacheaside"
	"github.com/invalidator/invalidator/e2e/lab"
)

// TestTheStaleFillRace is the experiment of docs/freshness.md. Three applications
// read the same rows through caches of their own, each after a slow load. Every row
// is written once, so a stale fill stays for the count at the end. It is not
// parallel: a worker that is short of processor deletes late, and hides the race.
func TestTheStaleFillRace(t *testing.T) {
	const writes, perStatement, writers, readEvery = 100_000, 20, 4, 5
	db := mysqlWithP(t)
	db.DB.SetMaxOpenConns(16)
	insert(db, 0, writes-1)
	names := []string{"one delete", "the default", "leases"}
	caches := []*lab.RedisCache{lab.StartRedis(t, lab.Redis), lab.StartRedis(t, lab.Redis), lab.StartRedis(t, lab.Redis)}
	once := lab.Map{"delete_again_after": []string{}}
	w := newWorkerOf(t, plainBinary(), lab.Map{
		"sources": lab.Map{"db": db.Source()},
		"caches":  lab.Map{"one": caches[0].Settings().With(once), "default": caches[1].Settings(), "leases": caches[2].Settings().With(once)},
		"rules":   parse(`[{name: r, table: p, cache: [one, default, leases], keys: ["p:{id}"]}]`),
	}.With(defaults))
	w.Start()
	leased := cacheaside.New[int](cacheaside.Redis(caches[2].Client), cacheaside.Options{LeaseTTL: time.Minute})

	var reading, writing sync.WaitGroup
	var next atomic.Int64
	// read has all three read one row with one query, so that they meet the same race.
	read := func(id int, pause time.Duration) {
		key := fmt.Sprint("p:", id)
		var plain sync.WaitGroup
		defer plain.Wait()
		_, err := leased.Get(t.Context(), key, func(ctx context.Context) (n int, err error) {
			err = db.DB.QueryRowContext(ctx, "SELECT n FROM p WHERE id = ?", id).Scan(&n)
			time.Sleep(pause)
			for _, c := range caches[:2] {
				plain.Go(func() { assert.NoError(t, c.Client.Set(t.Context(), key, n, 0).Err()) })
			}
			return n, err
		})
		assert.NoError(t, err)
	}
	for writer := range writers {
		writing.Go(func() {
			random := rand.New(rand.NewPCG(7, uint64(writer)))
			for from := int(next.Add(perStatement)); from <= writes; from = int(next.Add(perStatement)) {
				for id := from - perStatement; id < from; id += readEvery {
					// Most readers take up to 100 ms, and one in fifty stalls for up to a second.
					longest := []time.Duration{time.Second, 100 * time.Millisecond}[min(random.IntN(50), 1)]
					pause := time.Duration(random.Int64N(int64(longest)))
					reading.Go(func() { read(id, pause) })
				}
				time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
				_, err := db.DB.Exec("UPDATE p SET n = 1 WHERE id >= ? AND id < ?", from-perStatement, from)
				assert.NoError(t, err)
			}
		})
	}
	writing.Wait()
	reading.Wait()
	w.settle()
	require.Equal(t, strconv.Itoa(writes), db.Text("SELECT SUM(n) FROM p"))

	stale := make([]int, len(caches))
	for i, c := range caches {
		for keys := range slices.Chunk(keysP(0, writes-1), 5000) {
			values, err := c.Client.MGet(t.Context(), keys...).Result()
			require.NoError(t, err)
			for _, value := range values {
				if text, ok := value.(string); ok && (text == "0" || gjson.Get(text, "value").Raw == "0") {
					stale[i]++
				}
			}
		}
		t.Logf("%-11s %5d stale keys after %d writes and %d slow reads", names[i], stale[i], writes, writes/readEvery)
	}
	require.Positive(t, stale[0])
	require.Zero(t, stale[1])
	require.Zero(t, stale[2])
}
