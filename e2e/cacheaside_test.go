//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/cacheaside"
	"github.com/invalidator/invalidator/e2e/lab"
)

type asideStore struct {
	cacheaside.Store
	lab.Cache
	server *lab.Process
	delete func(key string)
}

func eachStore(t *testing.T, test func(*testing.T, asideStore)) {
	t.Parallel()
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		c := lab.StartRedis(t, lab.Redis)
		test(t, asideStore{cacheaside.Redis(c.Client), c, c.Nodes[0].Process, func(key string) { c.Nodes[0].Do("unlink", key) }})
	})
	t.Run("memcached", func(t *testing.T) {
		t.Parallel()
		c := lab.StartMemcached(t, 1)
		test(t, asideStore{cacheaside.Memcached(c.Client), c, c.Nodes[0], func(key string) { _ = c.Client.Delete(key) }})
	})
}

func gives(value string, err error) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return value, err }
}

func get(t *testing.T, c *cacheaside.Cache[string], key, loaded string) string {
	value, err := c.Get(t.Context(), key, gives(loaded, nil))
	assert.NoError(t, err)
	return value
}

// slowGet starts a Get of k and returns once it is loading. Finish lets it give its value.
func slowGet(t *testing.T, c *cacheaside.Cache[string], value string) (finish func()) {
	loading, release, done := make(chan bool), make(chan bool), make(chan bool)
	go func() {
		defer close(done)
		_, err := c.Get(t.Context(), "k", func(context.Context) (string, error) { close(loading); <-release; return value, nil })
		assert.NoError(t, err)
	}()
	<-loading
	return func() { close(release); <-done }
}

func TestADeleteVoidsALateFill(t *testing.T) {
	eachStore(t, func(t *testing.T, s asideStore) {
		opts := cacheaside.Options{LeaseTTL: time.Minute}
		a, b := cacheaside.New[string](s, opts), cacheaside.New[string](s, opts)
		finish := slowGet(t, a, "old")
		s.delete("k")
		finish()
		require.Empty(t, s.Present("k"))

		// Nor does another reader's lease let the old value in.
		finishOld := slowGet(t, a, "old")
		s.delete("k")
		finishNew := slowGet(t, b, "new")
		finishOld()
		finishNew()
		require.Equal(t, "new", get(t, a, "k", "loaded again"))
	})
}

func TestGetCachesAbsenceButNotFailuresOrHugeValues(t *testing.T) {
	eachStore(t, func(t *testing.T, s asideStore) {
		c := cacheaside.New[string](s, cacheaside.Options{MaxBytes: 100, LeaseTTL: time.Hour})
		for _, load := range []func(context.Context) (string, error){gives("", fmt.Errorf("row: %w", cacheaside.ErrNotFound)), gives("inserted", nil)} {
			_, err := c.Get(t.Context(), "absent", load)
			require.ErrorIs(t, err, cacheaside.ErrNotFound)
		}
		_, err := c.Get(t.Context(), "k", gives("", os.ErrPermission))
		require.ErrorIs(t, err, os.ErrPermission)
		_, err = c.Get(t.Context(), "k", func(context.Context) (string, error) { panic("oops") })
		require.ErrorContains(t, err, "oops")
		require.Equal(t, "v", get(t, c, "k", "v"))

		for _, huge := range []string{strings.Repeat("a", 200), strings.Repeat("b", 200)} {
			require.Equal(t, huge, get(t, c, "huge", huge))
		}
		s.Fill("foreign")
		require.Equal(t, []string{"ours", "ours"}, []string{get(t, c, "foreign", "ours"), get(t, c, "foreign", "again")})

		s.server.Kill()
		require.Equal(t, "loaded", get(t, c, "k", "loaded"))
	})
}

func TestTheLeaseOfAReaderThatDiedExpires(t *testing.T) {
	eachStore(t, func(t *testing.T, s asideStore) {
		defer slowGet(t, cacheaside.New[string](s, cacheaside.Options{LeaseTTL: time.Second}), "never")()
		c := cacheaside.New[string](s, cacheaside.Options{LeaseTTL: time.Minute})
		require.Equal(t, []string{"v", "v"}, []string{get(t, c, "k", "v"), get(t, c, "k", "again")})
	})
}

func TestARefreshServesTheOldValueAndIsVoidedByADelete(t *testing.T) {
	eachStore(t, func(t *testing.T, s asideStore) {
		c := cacheaside.New[string](s, cacheaside.Options{TTL: time.Hour, RefreshAhead: 1})
		require.Equal(t, "v1", get(t, c, "k", "v1"))
		lab.Await(t, "a refresh", func() error { return unless(get(t, c, "k", "v2") == "v2", "none yet") })

		refreshing, release := make(chan bool), make(chan bool)
		lab.Await(t, "another refresh", func() error {
			value, err := c.Get(t.Context(), "k", func(context.Context) (string, error) { close(refreshing); <-release; return "old", nil })
			require.NoError(t, err)
			require.Equal(t, "v2", value)
			select {
			case <-refreshing:
				return nil
			default:
				return errors.New("none yet")
			}
		})
		require.Equal(t, "v2", get(t, cacheaside.New[string](s, cacheaside.Options{}), "k", "unused"))
		s.delete("k")
		close(release)
		c.Close()
		require.Empty(t, s.Present("k"))
	})
}

func TestTTLsFollowUseAndHaveJitter(t *testing.T) {
	t.Parallel()
	server := lab.StartRedis(t, lab.Redis)
	c := cacheaside.New[string](cacheaside.Redis(server.Client), cacheaside.Options{HotTTL: 100 * time.Hour, TTL: 10 * time.Hour, ColdTTL: time.Hour})
	for _, want := range []struct{ reads, hours float64 }{{0, 1}, {5, 10}, {100, 100}} {
		key := fmt.Sprint("k", want.reads)
		for range int(want.reads) {
			get(t, c, key, "v")
		}
		server.Nodes[0].Do("del", key)
		get(t, c, key, "v")
		require.InEpsilon(t, 0.95*want.hours, server.Client.TTL(t.Context(), key).Val().Hours(), 0.08)
	}
	minutes := map[int]bool{}
	for _, key := range keysP(1, 100) {
		get(t, c, key, "v")
		minutes[int(server.Client.TTL(t.Context(), key).Val().Minutes())] = true
	}
	require.GreaterOrEqual(t, len(minutes), 5)
}

func TestTheFilterStopsOnlyKeysThatCannotExist(t *testing.T) {
	t.Parallel()
	server := lab.StartRedis(t, lab.Redis)
	filter := cacheaside.NewFilter(server.Client, "ids", 1000, 0.01)
	c := cacheaside.New[string](cacheaside.Redis(server.Client), cacheaside.Options{Filter: filter})
	passing := func(keys []string) (n int) {
		for _, key := range keys {
			if _, err := c.Get(t.Context(), key, gives("", os.ErrExist)); errors.Is(err, os.ErrExist) {
				n++
			}
		}
		return n
	}
	rows := func(midway func()) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) {
			for i, key := range keysP(1, 1000) {
				if i == 700 {
					midway()
				}
				yield(key, nil)
			}
		}
	}
	strangers := keysP(5001, 6000)
	require.NoError(t, filter.Add(t.Context(), "p:0"))
	require.Error(t, filter.Build(t.Context(), rows(func() { server.Nodes[0].Do("flushdb") })))
	require.Equal(t, 1000, passing(strangers))

	require.NoError(t, filter.Build(t.Context(), rows(func() {
		require.Equal(t, 1000, passing(strangers))
		require.NoError(t, filter.Add(t.Context(), "p:0"))
	})))
	require.Equal(t, 1001, passing(keysP(0, 1000)))
	require.Less(t, passing(strangers), 25)
}

func TestTheLocalTierIsClearedByNotifyAndByABrokenSubscription(t *testing.T) {
	t.Parallel()
	db, server := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	startWorker(t, settings(db.Source(), server.Settings().With(lab.Map{"notify": "gone"}), ruleP).With(lab.Map{"delete_again_after": []string{}}))
	link := lab.NewLink(t, server.Nodes[0].Addr)
	subscriber := redis.NewClient(&redis.Options{Addr: link.Addr})
	defer subscriber.Close()
	local := cacheaside.NewLocal(subscriber, "gone", 100)
	go local.Run(t.Context())
	c := cacheaside.New[string](cacheaside.Redis(server.Client), cacheaside.Options{Local: local})
	// Only the local tier can give a value that was removed from Redis unannounced.
	held := func(loaded string) string {
		get(t, c, "p:1", loaded)
		server.Nodes[0].Do("del", "p:1")
		value, _ := c.Get(t.Context(), "p:1", gives("", os.ErrNotExist))
		return value
	}
	holds := func(loaded, want string) {
		lab.Await(t, "the local tier to hold "+want, func() error { return unless(held(loaded) == want, "it does not") })
	}
	holds("v1", "v1")
	require.Equal(t, "v1", held("v2"))
	insert(db, 1, 1)
	holds("v2", "v2")
	link.Stall()
	holds("v3", "")
	link.Mend()
	holds("v4", "v4")
}

// crowd is the work of a child process: 500 misses at once. Its loads end when
// the file "go" appears.
func crowd(kind, address, dir string) {
	var store cacheaside.Store
	if kind == "redis" {
		store = cacheaside.Redis(redis.NewClient(&redis.Options{Addr: address, PoolTimeout: time.Minute, ReadTimeout: time.Minute}))
	} else {
		client := memcache.New(address)
		client.Timeout = time.Minute
		store = cacheaside.Memcached(client)
	}
	c := cacheaside.New[string](store, cacheaside.Options{LeaseTTL: time.Minute, OnError: func(err error) { fmt.Println(err) }})
	var asking, all sync.WaitGroup
	asking.Add(500)
	for range 500 {
		all.Go(func() {
			asking.Done()
			value, err := c.Get(context.Background(), "k", func(context.Context) (string, error) {
				fmt.Println("load")
				lab.Await(lab.NewSession(), "go", func() error { _, err := os.Stat(dir + "/go"); return err })
				return "v", nil
			})
			fmt.Println("got", value, err)
		})
	}
	asking.Wait()
	fmt.Println("all are asking")
	all.Wait()
}

func TestAThousandMissesFromTwoProcessesCauseOneLoad(t *testing.T) {
	eachStore(t, func(t *testing.T, s asideStore) {
		self, err := os.Executable()
		require.NoError(t, err)
		var children []*lab.Process
		for range 2 {
			p := lab.NewProcess(t)
			p.Cmd = exec.Command(self, "crowd", s.Settings()["type"].(string), s.server.Addr, s.server.Dir)
			p.Ready = func() error { return unless(strings.Contains(p.Log(), "all are asking"), "not yet") }
			p.Start()
			children = append(children, p)
		}
		s.server.Write("go", "")
		said := ""
		for _, p := range children {
			require.True(t, p.Wait().Success())
			said += p.Log()
		}
		require.Equal(t, 1000, strings.Count(said, "got v <nil>"), said)
		require.Equal(t, 1, strings.Count(said, "load\n"))
	})
}
