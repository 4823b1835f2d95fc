//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/sinks"
)

func openSink(t *testing.T, cache lab.Map) sinks.Sink {
	sink, err := system.OpenSink(loadConfig(t, settings(lab.Map{"type": "mongodb", "uri": "mongodb://127.0.0.1:1"}, cache, ruleU)).Caches["cache"])
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, sink.Close()) })
	return sink
}

func deletesOf(rule string, keys ...string) (deletes []sinks.Delete) {
	for _, key := range keys {
		deletes = append(deletes, sinks.Delete{Rule: rule, Key: key})
	}
	return deletes
}

// A sinkContract holds the checks that every sink must pass.
type sinkContract struct {
	cache lab.Cache
	sink  sinks.Sink
}

func TestEverySinkKeepsTheContract(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) lab.Cache{
		"redis":     func(t *testing.T) lab.Cache { return lab.StartRedis(t, lab.Redis) },
		"valkey":    func(t *testing.T) lab.Cache { return lab.StartRedis(t, lab.Valkey) },
		"sentinel":  func(t *testing.T) lab.Cache { return lab.StartRedisSentinel(t) },
		"cluster":   func(t *testing.T) lab.Cache { return lab.StartRedisCluster(t) },
		"memcached": func(t *testing.T) lab.Cache { return lab.StartMemcached(t, 3) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := sinkContract{cache: start(t)}
			c.sink = openSink(t, c.cache.Settings())
			t.Run("each node keeps its markers, and no scan shows them", c.probes)
			t.Run("it deletes just the keys, and counts those that it found", c.deletes)
			t.Run("it bumps a counter only if that exists", c.bumps)
			t.Run("a scan takes its prefix as text", c.scans)
			t.Run("it reads values", c.reads)
			t.Run("a cache that is away is an error", c.isAway)
		})
	}
}

func (c sinkContract) probes(t *testing.T) {
	markers := map[string]string{sinks.OwnPrefix + "a": "1", sinks.OwnPrefix + "b": "2"}
	names := slices.Collect(maps.Keys(markers))
	first := c.sink.Probe(t.Context(), names)
	require.Empty(t, first.Doubts)
	require.NotEmpty(t, first.Nodes)
	require.Len(t, c.sink.Mark(t.Context(), markers), len(first.Nodes))
	for _, sink := range []sinks.Sink{c.sink, openSink(t, c.cache.Settings())} {
		for i, n := range sink.Probe(t.Context(), names).Nodes {
			before := first.Nodes[i]
			require.Equal(t, []any{nil, true, map[string]string{}}, []any{before.Err, before.Empty, before.Markers})
			require.NotEmpty(t, n.Process)
			require.Equal(t, []any{nil, before.Process, before.Link, markers}, []any{n.Err, n.Process, n.Link, n.Markers})
		}
	}
	require.NoError(t, c.sink.Scan(t.Context(), sinks.Listing{}, func(page []sinks.Entry) error { return unless(len(page) == 0, "it shows %v", page) }))
}

func (c sinkContract) deletes(t *testing.T) {
	odd := []string{"p:*", "p:{1}", "名"}
	c.cache.Fill(slices.Concat(keysP(1, 2000), odd)...)
	batch := slices.Concat(deletesOf("many", keysP(2, 3000)...), deletesOf("odd", odd...), []sinks.Delete{{Op: sinks.OpPattern, Key: "p:*"}})
	for _, hits := range [][]int{{1999, 3}, {0, 0}} {
		result, err := c.sink.Delete(t.Context(), batch)
		require.NoError(t, err)
		require.Equal(t, hits, []int{result.Hits["many"], result.Hits["odd"]})
		require.Len(t, result.Failures, 1, "a pattern is not a sink's to do")
		require.Equal(t, []any{len(batch) - 1, true}, []any{result.Failures[0].Index, result.Failures[0].Permanent})
	}
	require.Equal(t, []string{"p:1"}, c.cache.Present(slices.Concat(keysP(1, 2000), odd)...))
}

func (c sinkContract) bumps(t *testing.T) {
	c.cache.Store("generation", "41")
	result, err := c.sink.Delete(t.Context(), []sinks.Delete{{Op: sinks.OpBump, Key: "generation"}, {Op: sinks.OpBump, Key: "absent"}})
	require.NoError(t, err)
	require.Empty(t, result.Failures)
	require.Equal(t, []string{"42", ""}, []string{c.cache.Value("generation"), c.cache.Value("absent")})
}

func (c sinkContract) scans(t *testing.T) {
	var want []string
	for i := range 2500 {
		want = append(want, fmt.Sprint("s[*]:", i))
	}
	c.cache.Fill(append(want, "s*:1", "s[x]:1")...)
	found := map[string]bool{}
	require.NoError(t, c.sink.Scan(t.Context(), sinks.Listing{Prefix: "s[*]:"}, func(page []sinks.Entry) error {
		for _, e := range page {
			found[e.Key] = true
		}
		return nil
	}))
	slices.Sort(want)
	require.Equal(t, want, slices.Sorted(maps.Keys(found)))
	nodes, err := c.sink.Nodes(t.Context(), "")
	require.NoError(t, err)
	for _, node := range nodes {
		named, err := c.sink.Nodes(t.Context(), node)
		require.NoError(t, err)
		require.NoError(t, c.sink.Scan(t.Context(), sinks.Listing{Nodes: named}, func(page []sinks.Entry) error {
			for _, e := range page {
				require.Equal(t, node, e.Node)
				delete(found, e.Key)
			}
			return nil
		}))
	}
	require.Empty(t, found, "the scans of the single nodes have all the keys between them")
	require.ErrorIs(t, c.sink.Scan(t.Context(), sinks.Listing{Prefix: "s"}, func([]sinks.Entry) error { return errEnough }), errEnough)
}

func (c sinkContract) reads(t *testing.T) {
	c.cache.Store("v", "text")
	items, err := c.sink.Read(t.Context(), []string{"v", "absent"})
	require.NoError(t, err)
	require.Len(t, items, 1)
	require.Equal(t, []string{"v", "text"}, []string{items[0].Key, string(items[0].Value)})

	leads := []sinks.Lead{{Key: "v"}, {Key: "absent"}}
	failures, err := c.sink.(sinks.Follower).Follow(t.Context(), leads)
	require.NoError(t, err)
	require.Empty(t, failures)
	require.Equal(t, [][]string{{"text"}, nil}, [][]string{leads[0].Texts, leads[1].Texts})
}

func (c sinkContract) isAway(t *testing.T) {
	away := openSink(t, c.cache.Settings().With(lab.Map{"addresses": lab.Loopback(lab.Port(t))}))
	_, err := away.Delete(t.Context(), deletesOf("r", "k"))
	require.Error(t, err)
	require.Error(t, away.Scan(t.Context(), sinks.Listing{}, func([]sinks.Entry) error { return nil }))
	require.Error(t, away.Probe(t.Context(), nil).Nodes[0].Err)
}

func TestASetIsReadWholeThoughAnotherServerTakesOverMidway(t *testing.T) {
	t.Parallel()
	first, second := lab.StartRedis(t, lab.Redis), lab.StartRedis(t, lab.Redis)
	link := lab.NewLink(t, first.Nodes[0].Addr)
	sink := openSink(t, lab.Map{"type": "redis", "addresses": link.Addr}).(sinks.Follower)
	for _, add := range []string{"'sadd', KEYS[1]", "'zadd', KEYS[1], 0"} {
		for _, cache := range []*lab.RedisCache{first, second} {
			cache.Nodes[0].Do("eval", "for i = 1, 5000 do redis.call("+add+", 'p:' .. i) end return 1", 1, add)
		}
		link.LeadTo(first.Nodes[0].Addr)
		members, leads := map[string]bool{}, []sinks.Lead{{Key: add, Page: 500}}
		for step := 0; step == 0 || leads[0].Cursor != ""; step++ {
			if step == 5 {
				link.LeadTo(second.Nodes[0].Addr)
			}
			lab.Await(t, "a page", func() error { _, err := sink.Follow(t.Context(), leads); return err })
			for _, member := range leads[0].Texts {
				members[member] = true
			}
		}
		require.Equal(t, 5000, len(members), add)
	}
}
