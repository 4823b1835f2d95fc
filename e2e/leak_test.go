//go:build e2e

package e2e

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/system"
	inprocess "github.com/invalidator/invalidator/internal/worker"
)

// It is not parallel, so that every new goroutine is the worker's.
func TestAWorkerThatStopsLeavesNoGoroutine(t *testing.T) {
	db, mongo, redis, memcached := mysqlWithP(t), lab.StartMongo(t, 1), redisThatKeeps(t, bystander, unchanged), lab.StartMemcached(t, 2)
	require.NoError(t, mongo.DB.Client().Disconnect(t.Context())) // its monitors start goroutines all the time
	link := lab.NewLink(t, db.Addr)
	for id, queue := range []lab.Map{{}, onKafka(t)} {
		w := newWorker(t, queue.With(lab.Map{
			"sources": lab.Map{"a": db.Source().With(lab.Map{"address": link.Addr, "wait_for_replicas": db.Addr}), "b": mongo.Source()},
			"caches":  lab.Map{"redis": redis.Settings(), "memcached": memcached.Settings()},
			"rules": parse(`[{name: a, source: a, table: p, cache: [redis, memcached], keys: [{key: "p:{id}", audit: {compare: {n: n}}}, {pattern: "q:*"}]},
				{name: b, source: b, collection: t.u, cache: redis, keys: ["u:{_id}"]}]`),
		}))
		cfg, err := config.Load(w.Path("invalidator.yaml"), config.Everything)
		require.NoError(t, err)
		before := []goleak.Option{goleak.IgnoreCurrent(), goleak.IgnoreAnyFunction("github.com/Shopify/toxiproxy/v2.(*Proxy).server"), goleak.IgnoreAnyFunction("github.com/Shopify/toxiproxy/v2.(*Proxy).freeBlocker")}
		sys, err := system.Open(cfg, io.Discard, true)
		require.NoError(t, err)
		running, ended := inprocess.New(sys, inprocess.All, ""), make(chan error)
		ctx, stop := context.WithCancel(t.Context())
		go func() { ended <- running.Run(ctx) }()
		lab.Await(t, "readiness", func() error {
			reasons := running.Board.Snapshot().NotReady()
			return unless(len(reasons) == 0, "%v", reasons)
		})
		link.Mend() // makes it reconnect
		clears(t, db, redis, id, id)
		stop()
		require.NoError(t, <-ended)
		require.NoError(t, sys.Close())
		lab.Await(t, "goroutines to end", func() error { return goleak.Find(before...) })
	}
}
