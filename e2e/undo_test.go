//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/sinks"
)

// marked waits until a server's markers have caught up with all that is done.
func marked(w worker, server *lab.RedisNode) {
	w.t.Helper()
	w.settle()
	// Copies of a marker arrive one by one, so only a newer time shows that the last round is whole.
	newest := func() (at time.Time) {
		for _, key := range server.Client.Keys(w.t.Context(), "invalidator:*").Val() {
			if stored := gjson.Get(server.Client.Get(w.t.Context(), key).Val(), "at").Time(); stored.After(at) {
				at = stored
			}
		}
		return at
	}
	for range 2 {
		before := newest()
		lab.Await(w.t, "new markers", func() error { return unless(newest().After(before), "they are of %s", before) })
	}
}

func TestJustTheDeletesThatAPromotedReplicaMissedAreRepeatedByTheNextWorker(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedisSentinel(t)
		primary, replica := cache.Nodes[0], cache.Nodes[1]
		w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(queue))
		clears(t, db, cache, 101, 101)
		marked(w, replica)
		cache.Fill(keysP(1, 102)...)
		replica.AwaitReply("cached", "mget", "p:102")
		cutReplication(cache)
		insert(db, 1, 100)
		gone(t, cache, keysP(1, 100)...)
		w.settle()
		require.Equal(t, "cached", replica.Do("get", "p:100"))

		w.Kill()
		primary.Kill()
		replica.AwaitReply("role:master", "info", "replication")
		w.Start()
		gone(t, cache, keysP(1, 100)...)
		require.Empty(t, w.settle().DeadLetters)
		kept(t, cache, "p:101", "p:102")
	})
}

func TestARestartFromASnapshotIsMendedOrAGapAndAnEmptyOneIsNeither(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		// hidden are the lines of INFO that the server lacks.
		hidden, rights string
		gap            bool
	}{
		"redis":      {},
		"redis 6":    {hidden: "rdb_last_load_keys_loaded"},
		"dragonfly":  {hidden: "run_id master_replid2 master_repl_offset rdb_last_load_keys_loaded"},
		"no info":    {rights: "-info"},
		"no markers": {rights: "-set", gap: true},
		"no means":   {rights: "-set -info", gap: true},
	} {
		t.Run(name, func(t *testing.T) {
			test := func(t *testing.T, queue lab.Map) {
				db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis, slices.Concat([]string{"--save", "3600 1", "--user", "worker", "on", ">secret", "~*", "+@all"}, strings.Fields(c.rights))...)
				server := cache.Nodes[0]
				address := lab.NewMask(t, server.Addr, strings.Fields(c.hidden)...)
				w := startWorker(t, settings(db.Source(), lab.Map{"type": "redis", "addresses": address, "user": "worker", "password": "secret"}, ruleP).With(queue))
				seen := func(id int) {
					clears(t, db, cache, id, id)
					w.settle()
					if !c.gap {
						marked(w, server)
					}
					w.becomes(1, "invalidator_cache_nodes", `state="up"`)
				}
				seen(1)
				server.Kill()
				w.becomes(1, "invalidator_cache_nodes", `state="down"`)
				server.Start()
				w.becomes(1, "invalidator_cache_nodes", `state="up"`)
				seen(2)
				w.parked()

				cache.Fill("p:3", "p:4", "session:1")
				if !c.gap {
					server.Stop() // which saves
					server.Start()
					seen(5)
					w.parked()
				}
				server.Do("save")
				seen(3)
				server.Kill()
				server.Start()
				gone(t, cache, "p:3")
				if c.gap {
					w.parked("history")
					require.Contains(t, w.run(0, "check"), "allow the user +get +set on ~invalidator:*")
				} else {
					require.Empty(t, w.settle().DeadLetters)
				}
				kept(t, cache, "p:4", "session:1")
			}
			if name == "redis" {
				eachQueue(t, test)
			} else {
				t.Parallel()
				test(t, lab.Map{})
			}
		})
	}
}

func TestDeletesFollowAnAddressThatMovesWhileTheOldServerLives(t *testing.T) {
	for name, start := range map[string]func(*testing.T) lab.Cache{
		"redis":     func(t *testing.T) lab.Cache { return lab.StartRedis(t, lab.Redis) },
		"memcached": func(t *testing.T) lab.Cache { return lab.StartMemcached(t, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			eachQueue(t, func(t *testing.T, queue lab.Map) {
				db, old, next := mysqlWithP(t), start(t), start(t)
				address := func(c lab.Cache) string { return c.Settings()["addresses"].([]string)[0] }
				alias := lab.NewAlias(t, address(old))
				w := startWorker(t, settings(db.Source(), lab.Map{"type": name, "addresses": alias.Addr}, ruleP).With(queue))
				next.Fill("p:1", "p:2", "p:3")
				clears(t, db, old, 1, 1)
				w.settle()

				alias.LeadTo(address(next))
				insert(db, 2, 2)
				gone(t, next, "p:1", "p:2")
				clears(t, db, next, 4, 4)
				require.Empty(t, w.settle().DeadLetters)
				kept(t, next, "p:3")
			})
		})
	}
}

func TestAShardBehindTheAddressThatComesBackWithOldKeysIsNoticed(t *testing.T) {
	t.Parallel()
	db, shards := mysqlWithP(t), lab.StartShards(t, 3, "--save", "3600 1")
	w := startWorker(t, settings(db.Source(), lab.Map{"type": "redis", "addresses": shards.Addr}, ruleP))
	keeps(t, shards.Of(bystander), bystander)
	shards.Of(bystander).Nodes[0].Do("save")
	id := 0
	for _, shard := range shards.Servers {
		for id++; shards.Of(keysP(id, id)[0]) != shard; {
			id++
		}
		server := shard.Nodes[0]
		shard.Fill(keysP(id, id)...)
		marked(w, server) // a snapshot with only some copies of the first marker would rightly be a gap
		server.Do("save")
		clears(t, db, shard, id, id)
		marked(w, server)
		server.Kill()
		server.Start()
		gone(t, shard, keysP(id, id)...)
	}
	require.Empty(t, w.settle().DeadLetters)

	last := shards.Servers[2]
	require.Zero(t, w.Stop())
	last.Nodes[0].Do("flushall")
	last.Fill("p:1") // of unknown age
	w.Start()
	w.parked("history")
}

func TestEachStartIsAGapWhereAFailoverWouldLeaveNoTrace(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis, "--user", "worker", "on", ">secret", "~*", "+@all", "-set", "-info")
	blind := cache.Settings().With(lab.Map{"user": "worker", "password": "secret"})
	w := startWorker(t, settings(db.Source(), blind, ruleP).With(noGapIgnored))
	require.Empty(t, w.settle().DeadLetters, "an empty cache has no stale key")
	require.Zero(t, w.Stop())
	keeps(t, cache, bystander)
	w.Start()
	require.Contains(t, w.parked("start")[0].Reason, "neither")
}

func TestANewMarkerDoesNotHideAShardThatHasJustGoneBack(t *testing.T) {
	t.Parallel()
	const name = sinks.OwnPrefix + "a"
	shards := lab.StartShards(t, 3, "--save", "3600 1")
	sink := openSink(t, lab.Map{"type": "redis", "addresses": shards.Addr})
	probe := func() (node sinks.Node) {
		lab.Await(t, "a probe", func() error {
			node = sink.Probe(t.Context(), []string{name}).Nodes[0]
			return node.Err
		})
		return node
	}
	mark := func(value string) {
		lab.Await(t, "the marker "+value, func() error {
			node := probe()
			sink.Mark(t.Context(), map[string]string{name: value})
			return unless(node.Markers[name] == value, "the probe found %+v", node)
		})
	}
	server := shards.Servers[1].Nodes[0]
	mark("old")
	server.Do("save")
	mark("new")

	probe()
	server.Kill()
	server.Start()
	sink.Mark(t.Context(), map[string]string{name: "newest"})
	require.Contains(t, probe().Uneven[name], "old")
}
