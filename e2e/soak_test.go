//go:build e2e && soak

package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
)

// lanes is how many faults go on at once, each on something else.
const lanes = 3

var bystanders = []string{"session:1", "p:count", "p:7:lock", "g:total", "u:all"}

// A soak is a plant that nobody attends to. Beside the workers on Kafka it has one on the embedded queue, with the cache solo.
type soak struct {
	*plant
	embedded worker
	// The address of PostgreSQL leads to postgres, and that of the cache moved to the first of its two servers.
	postgres, postgresStandby *lab.Postgres
	postgresAlias, movedAlias *lab.Alias
	moved                     atomic.Pointer[[2]*lab.RedisCache]

	mu       sync.Mutex
	injected []*injection
	// stale holds when each stale value came, and longest the most that any has lasted, by the faults on its way.
	stale   map[staleValue]span
	longest map[string]time.Duration
	// lookedAt holds when the last comparison of each view began. A value can be stale and unseen for no longer than blind.
	lookedAt map[view]time.Time
	blind    time.Duration
	compared int
}

// A view is the keys of one source in one cache.
type view struct{ cache, source string }

// A span reaches from one comparison of a view to the next. Those are further apart while a server cannot be asked.
type span struct{ from, to time.Time }

type injection struct {
	name        string
	begun, over time.Time
}

type staleValue struct {
	view
	key, value string
}

func newSoak(t *testing.T, failovers bool, settings lab.Map) *soak {
	s := &soak{plant: newServers(t, failovers), stale: map[staleValue]span{}, longest: map[string]time.Duration{}, lookedAt: map[view]time.Time{}}
	s.postgres = postgresWithP(t, lab.PostgreSQL)
	s.postgresStandby, s.postgresAlias = s.postgres.StartStandby("standby"), lab.NewAlias(t, s.postgres.Addr)
	s.config["sources"].(lab.Map)["g"] = lab.Map{"type": "postgres", "uri": lab.PostgresURI(s.link("postgres", s.postgresAlias.Addr, nil))}
	s.tables = append(s.tables, s.postgresCounters())
	s.moved.Store(&[2]*lab.RedisCache{lab.StartRedis(t, lab.Redis), lab.StartRedis(t, lab.Redis)})
	s.movedAlias = lab.NewAlias(t, s.moved.Load()[0].Nodes[0].Addr)
	s.config["caches"].(lab.Map)["moved"] = lab.Map{"type": "redis", "addresses": s.movedAlias.Addr}
	s.redises["solo"] = lab.StartRedis(t, lab.Redis, "--appendonly", "yes")
	solo := s.redises["solo"].Nodes[0]

	rules := func(caches ...string) (all []lab.Map) {
		for _, table := range s.tables {
			all = append(all, lab.Map{"name": table.source, "source": table.source, "table": table.name, "cache": caches, "keys": table.source + ":{" + table.id + "}"})
		}
		return all
	}
	delete(s.config, "shutdown_timeout")
	s.config = s.config.With(defaults).With(settings).With(lab.Map{"rules": rules(s.cacheNames()...)})
	s.startWorkers(plainBinary(), 2)
	alone := s.config.With(lab.Map{"name": "solo", "rules": rules("solo"), "caches": lab.Map{"solo": lab.Map{"type": "redis", "addresses": s.link("solo", solo.Addr, solo.Process)}}})
	delete(alone, "kafka")
	s.embedded = newWorkerOf(t, plainBinary(), alone)
	s.embedded.Start()
	for _, cache := range append(slices.Collect(maps.Values(s.redisCaches())), s.moved.Load()[1]) {
		cache.Fill(bystanders...)
	}
	return s
}

func (s *soak) redisCaches() map[string]*lab.RedisCache {
	all := maps.Clone(s.redises)
	all["moved"] = s.moved.Load()[0]
	return all
}

func (s *soak) postgresCounters() *counters {
	return &counters{
		source: "g", name: "t.p", id: "id", rules: []string{"g"},
		read: func(from, to int) (rows map[int]int, _ error) {
			var text []byte
			err := s.postgres.DB.QueryRow(context.Background(), "SELECT coalesce(json_object_agg(id, n), '{}') FROM p WHERE id BETWEEN $1 AND $2", from, to).Scan(&text)
			return rows, cmp.Or(err, json.Unmarshal(text, &rows))
		},
		increment: func(id int) error {
			_, err := s.postgres.DB.Exec(context.Background(), "INSERT INTO p VALUES ($1, 1) ON CONFLICT (id) DO UPDATE SET n = p.n + 1", id)
			return err
		},
	}
}

// serve is an application with the stale-fill race. It loads a row and changes it, and one reader in five
// stores what it loaded up to 8 s later. Most rows are written once, so that no later delete hides a lost one.
func (s *soak) serve(ctx context.Context, table *counters, random *rand.Rand) {
	var readers sync.WaitGroup
	defer readers.Wait()
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		table.mu.Lock()
		table.last++
		id, old := table.last, 1+random.IntN(table.last)
		if random.IntN(10) == 0 {
			id = old
		}
		store := s.load(table, id)
		if late := time.Duration(random.Int64N(int64(8 * time.Second))); random.IntN(5) == 0 {
			readers.Go(func() { store(late) })
		} else {
			store(0)
		}
		if table.increment(id) == nil {
			table.written++
		}
		if old != id && random.IntN(4) == 0 { // some rows are cached for good
			store := s.load(table, old)
			readers.Go(func() { store(0) })
		}
		table.mu.Unlock()
	}
}

// load reads a row. Store caches it wherever a cache takes it, some time after the read began.
func (s *soak) load(table *counters, id int) (store func(after time.Duration)) {
	began := time.Now()
	rows, err := table.read(id, id)
	return func(after time.Duration) {
		time.Sleep(time.Until(began.Add(after)))
		ctx, cancel := context.WithDeadline(context.Background(), began.Add(after+300*time.Millisecond))
		defer cancel()
		if err != nil || ctx.Err() != nil {
			return
		}
		key, value := fmt.Sprint(table.source, ":", id), fmt.Sprint(rows[id])
		var stores sync.WaitGroup
		stores.Go(func() { _ = s.memcached.Client.Set(&memcache.Item{Key: key, Value: []byte(value)}) })
		for _, cache := range s.redisCaches() {
			stores.Go(func() { cache.Client.Set(ctx, key, value, 0) })
		}
		stores.Wait()
	}
}

// look compares every cached value with its row, and fails if some server could not be asked.
func (s *soak) look() (failure error) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	cached := map[string]map[string]string{}
	for name, cache := range s.redisCaches() {
		values, err := redisValues(ctx, cache.Client)
		if failure = cmp.Or(failure, err); err == nil {
			cached[name] = values
		}
	}
	for _, table := range s.tables {
		if !table.mu.TryLock() {
			failure = errors.New("a table is busy")
			continue
		}
		cached["memcached"] = map[string]string{}
		if err := s.memcachedValues(table.source, table.last, cached["memcached"]); err != nil {
			failure = err
			delete(cached, "memcached")
		}
		rows, err := table.read(0, table.last)
		table.mu.Unlock()
		if failure = cmp.Or(failure, err); err == nil {
			for cache, values := range cached {
				s.compare(view{cache, table.source}, began, values, rows)
			}
		}
	}
	return failure
}

// compare takes a value to be stale from the last comparison that did not show it to the first that no longer does.
func (s *soak) compare(of view, began time.Time, values map[string]string, rows map[int]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	latest := span{cmp.Or(s.lookedAt[of], began), time.Now()}
	s.lookedAt[of], s.blind = began, max(s.blind, latest.to.Sub(latest.from))
	still := map[staleValue]bool{}
	for key, value := range values {
		if id, err := strconv.Atoi(strings.TrimPrefix(key, of.source+":")); err == nil {
			s.compared++
			if v := (staleValue{of, key, value}); value != fmt.Sprint(rows[id]) {
				still[v], s.stale[v] = true, cmp.Or(s.stale[v], latest)
			}
		}
	}
	for v, came := range s.stale {
		if v.view == of && !still[v] {
			s.charge(of, came, latest.to.Sub(came.from))
			delete(s.stale, v)
		}
	}
}

// charge counts the life of a stale value for each fault on its way that was under way when it came.
func (s *soak) charge(of view, came span, lasted time.Duration) {
	way := []string{of.cache, map[string]string{"p": "mysql", "u": "mongodb", "s": "replica-set", "g": "postgres"}[of.source], "workers", "kafka"}
	if of.cache == "solo" {
		way = append(way[:2], "embedded")
	}
	for _, in := range s.injected {
		if slices.Contains(way, targetOf(in.name)) && in.begun.Before(came.to) && (in.over.IsZero() || in.over.Add(time.Second).After(came.from)) {
			s.longest[in.name] = max(s.longest[in.name], lasted)
		}
	}
	s.longest["all"] = max(s.longest["all"], lasted)
}

func targetOf(fault string) string { return fault[strings.LastIndex(fault, " ")+1:] }

// inject runs the faults in their order, but passes over one while another has its target.
func (s *soak) inject(names []string) {
	faults, busy := s.faults(), map[string]bool{}
	next := func() (in *injection, more bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		i := slices.IndexFunc(names, func(name string) bool { return !busy[targetOf(name)] })
		if i >= 0 {
			in, busy[targetOf(names[i])] = &injection{name: names[i], begun: time.Now()}, true
			names, s.injected = slices.Delete(names, i, i+1), append(s.injected, in)
			s.t.Log(in.begun.Format(time.TimeOnly), len(s.injected), in.name)
		}
		return in, len(names) > 0 && !s.t.Failed()
	}
	var running sync.WaitGroup
	for lane := range uint64(lanes) {
		random := rand.New(rand.NewPCG(*faultSeed, 100+lane))
		running.Go(func() {
			for more := true; more; time.Sleep(time.Duration(100+random.IntN(900)) * time.Millisecond) {
				var in *injection
				if in, more = next(); in != nil {
					end := faults[in.name](random)
					time.Sleep(time.Duration(200+random.IntN(2000)) * time.Millisecond)
					end()
					s.mu.Lock()
					in.over, busy[targetOf(in.name)] = time.Now(), false
					s.mu.Unlock()
				}
			}
		})
	}
	running.Wait()
}

// An aftermath is what a soak has left, once the workers have done all that they will.
type aftermath struct {
	stale []staleValue
	open  []status.Letter
	gone  []string
	// harmed are the hot keys that have had a delete which was not owed.
	harmed []string
}

func (s *soak) run(names []string) (left aftermath) {
	ctx, stop := context.WithCancel(s.t.Context())
	looking, stopLooking := context.WithCancel(s.t.Context())
	var application, looker sync.WaitGroup
	for i, table := range s.tables {
		application.Go(func() { s.serve(ctx, table, rand.New(rand.NewPCG(*faultSeed, uint64(i)))) })
	}
	looker.Go(func() { _ = wait.Every(looking, time.Second, func() { _ = s.look() }) })
	hot := s.newResidents()
	looker.Go(func() { hot.watch(looking, append(slices.Clone(s.workers), s.embedded)...) })
	time.Sleep(3 * time.Second)
	s.inject(names)
	stop()
	application.Wait()
	for _, w := range []worker{s.workers[0], s.embedded, s.workers[1], s.embedded} { // the first round gives every probe the time to notice a failover
		w.AwaitReady()
		lab.Await(s.t, "all to heal that does", func() error {
			open := w.settle().DeadLetters
			return unless(!slices.ContainsFunc(open, func(l status.Letter) bool { return l.Healing || l.Type == "failed" }), "%+v", open)
		})
	}
	stopLooking()
	looker.Wait()
	lab.Await(s.t, "every server", s.look)
	left = aftermath{stale: slices.Collect(maps.Keys(s.stale)), open: append(s.workers[0].settle().DeadLetters, s.embedded.settle().DeadLetters...)}
	for name, cache := range s.redisCaches() {
		if present := cache.Present(bystanders...); len(present) < len(bystanders) {
			left.gone = append(left.gone, fmt.Sprint(name, " has only ", present))
		}
	}
	harmed, misses, paid := hot.harm(s.injected)
	left.harmed = harmed
	s.t.Logf("%d hot keys missed %d times, and their gaps pay for %d; %d missed too often", len(hot.all), misses, paid, len(harmed))
	written := 0
	for _, table := range s.tables {
		require.Positive(s.t, table.written)
		written += table.written
	}
	s.t.Logf("seed %d: %d faults, %d writes, %d comparisons; %d stale, %d open, %d caches lack a bystander", *faultSeed, len(s.injected), written, s.compared, len(left.stale), len(left.open), len(left.gone))
	s.t.Logf("longest between two comparisons: %.0f s", s.blind.Seconds())
	for _, name := range slices.Sorted(maps.Keys(s.longest)) {
		s.t.Logf("longest stale: %3.0f s, %s", s.longest[name].Seconds(), name)
	}
	return left
}

func TestTheSoakLeavesNothingStaleWithNobodyOnCall(t *testing.T) {
	t.Parallel()
	s := newSoak(t, true, nil)
	left := s.run(plan(slices.Sorted(maps.Keys(s.faults())), rand.New(rand.NewPCG(*faultSeed, 99))))
	assert.Empty(t, left.stale)
	assert.Empty(t, left.open)
	assert.Empty(t, left.gone)
	assert.Empty(t, left.harmed)
}

func TestTheSoakFailsWithoutRepeats(t *testing.T) {
	t.Parallel()
	require.NotEmpty(t, newSoak(t, false, lab.Map{"delete_again_after": []string{}}).run([]string{"cut: redis"}).stale)
}

func TestTheSoakFailsIfAPurgeHasNoGap(t *testing.T) {
	t.Parallel()
	s := newSoak(t, false, nil)
	purge := s.workers[0].Command("purge", "--rule", "p")
	require.NoError(t, purge.Start()) // it waits ten seconds for slow readers
	left := s.run(slices.Repeat([]string{"cut: redis"}, 6))
	require.NoError(t, purge.Wait())
	require.NotEmpty(t, left.harmed)
}

func TestTheSoakFailsWithoutPurges(t *testing.T) {
	t.Parallel()
	// The migration comes late, once some keys are past their repeats.
	left := newSoak(t, false, lab.Map{"on_gap": "park"}).run(append(slices.Repeat([]string{"cut: mysql"}, 15), "migration: mysql"))
	require.NotEmpty(t, left.stale)
	require.NotEmpty(t, left.open)
}
