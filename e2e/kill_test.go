//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/invalidator/invalidator/e2e/lab"
)

// A table is a source of either kind, whose row n has the key p:n.
type table struct {
	source lab.Map
	rules  string
	insert func(id int) error
}

func mysqlTable(db *lab.MySQL) table {
	return table{db.Source(), ruleP, func(id int) error {
		_, err := db.DB.Exec("INSERT INTO p (id) VALUES (?)", id)
		return err
	}}
}

func postgresTable(db *lab.Postgres) table {
	return table{db.Source(), ruleP, func(id int) error {
		_, err := db.DB.Exec(context.Background(), "INSERT INTO p (id) VALUES ($1)", id)
		return err
	}}
}

func mongoTable(db *lab.Mongo) table {
	db.Exec(`{"create": "u"}`)
	return table{db.Source(), ruleU, func(id int) error {
		_, err := db.DB.Collection("u").InsertOne(context.Background(), bson.M{"_id": id})
		return err
	}}
}

// keepWriting caches a key and then writes its row, over and over. No row is written
// twice, so no later delete can hide a lost one. Stop returns the keys of the
// writes that succeeded.
func keepWriting(t *testing.T, to table, cache *lab.RedisCache) (stop func() []string) {
	ctx, cancel := context.WithCancel(t.Context())
	var keys []string
	var writing sync.WaitGroup
	writing.Go(func() {
		for id := 1; ctx.Err() == nil; id++ {
			key := fmt.Sprint("p:", id)
			if assert.NoError(t, cache.Client.Set(context.Background(), key, "old", 0).Err()) && to.insert(id) == nil {
				keys = append(keys, key)
			}
			time.Sleep(20 * time.Millisecond)
		}
	})
	t.Cleanup(writing.Wait)
	return func() []string {
		cancel()
		writing.Wait()
		require.NotEmpty(t, keys)
		return keys
	}
}

func TestNoKeyIsStaleAfterTwentyKills(t *testing.T) {
	t.Parallel()
	// With Kafka each kill costs a session's timeout, so all of these wait together.
	var waiting sync.WaitGroup
	defer waiting.Wait()
	for name, start := range map[string]func(*testing.T) table{
		"mysql":    func(t *testing.T) table { return mysqlTable(mysqlWithP(t)) },
		"mongodb":  func(t *testing.T) table { return mongoTable(lab.StartMongo(t, 1)) },
		"postgres": func(t *testing.T) table { return postgresTable(postgresWithP(t, lab.PostgreSQL)) },
		"topics":   func(t *testing.T) table { return newFeed(t, "canal", 3).table() },
	} {
		for queueName, queue := range map[string]func(*testing.T) lab.Map{"embedded": embedded, "kafka": onKafka} {
			waiting.Go(func() {
				t.Run(name+"/"+queueName, func(t *testing.T) { killTwentyTimes(t, start(t), queue(t)) })
			})
		}
	}
}

func killTwentyTimes(t *testing.T, db table, queue lab.Map) {
	cache := redisThatKeeps(t, bystander, unchanged)
	random := rand.New(rand.NewPCG(1, 2))
	w := startWorker(t, settings(db.source, cache.Settings(), db.rules).With(queue))
	stop := keepWriting(t, db, cache)
	for range 20 {
		// Some kills come while it starts, some while it catches up, some later.
		if random.IntN(3) > 0 {
			w.AwaitReady()
		}
		time.Sleep(time.Duration(math.Pow(1500, random.Float64())) * time.Millisecond)
		w.Kill()
		w.Launch()
	}
	gone(t, cache, stop()...)
	w.parked()
}

func TestAStopSavesItsPlace(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(queue).With(lab.Map{"delete_again_after": []string{}}))
		clears(t, db, cache, 1, 1)
		require.Zero(t, w.Stop())

		cache.Fill("p:1")
		w.Start()
		clears(t, db, cache, 2, 2)
		w.settle()
		kept(t, cache, "p:1")
	})
}

func TestServersThatAreAwayAtTheStartAreWaitedFor(t *testing.T) {
	t.Parallel()
	db, mongo, cache := mysqlWithP(t), lab.StartMongo(t, 1), lab.StartRedis(t, lab.Redis)
	servers := []*lab.Process{db.Process, mongo.Nodes[0], cache.Nodes[0].Process}
	for _, s := range servers {
		s.Stop()
	}
	w := newWorker(t, lab.Map{
		"sources": lab.Map{"a": db.Source(), "b": mongo.Source()}, "caches": lab.Map{"cache": cache.Settings()},
		"rules": parse(`[{name: r, source: a, table: p, keys: ["p:{id}"]}, {name: s, source: b, collection: t.u, keys: ["u:{_id}"]}]`),
	})
	w.Launch()
	for _, s := range servers {
		w.logs(s.Addr)
	}
	_, err := w.Get("/healthz")
	require.NoError(t, err)
	_, err = w.Get("/readyz")
	require.ErrorContains(t, err, "source a is connecting")
	for _, s := range servers {
		s.Start()
	}
	w.AwaitReady()
	clears(t, db, cache, 1, 1)
}

func TestACacheThatIsAwayHoldsItsPlaceAndSpendsNoRetry(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, sick, well := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged), redisThatKeeps(t, bystander, unchanged)
		link := lab.NewLink(t, sick.Nodes[0].Addr)
		w := startWorker(t, queue.With(lab.Map{
			"sources": lab.Map{"db": db.Source()}, "retry": lab.Map{"max_retries": 0},
			"caches": lab.Map{"sick": lab.Map{"type": "redis", "addresses": link.Addr}, "well": well.Settings()},
			"rules":  parse(`[{name: r, table: p, cache: [sick, well], keys: ["p:{id}", {pattern: "q:{id}:*"}]}]`),
		}))
		link.Cut()
		sick.Fill(append(keysP(1, 50), "q:1:x")...)
		clears(t, db, well, 1, 50)
		w.reaches(2, "invalidator_cache_waiting_seconds", `cache="sick"`)
		w.Kill()
		w.Start()
		link.Mend()
		gone(t, sick, append(keysP(1, 50), "q:1:x")...)
		require.Empty(t, w.settle().DeadLetters)
		require.Zero(t, w.Metric("invalidator_dead_lettered_total"))
	})
}

func TestASecondWorkerOnTheSameStateIsRefused(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
	config := settings(db.Source(), cache.Settings(), ruleP).With(lab.Map{"state_dir": lab.Dir(t)})
	startWorker(t, config)
	require.Contains(t, newWorker(t, config).run(1, "run"), "a worker is running on")
}
