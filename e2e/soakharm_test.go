//go:build e2e && soak

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
)

// A resident is a hot key of a row that never changes, on a node that no fault empties. So only a purge can make it miss.
// Each gap whose scope holds it pays for two misses, or for one if it is unhurried. The end of a worker pays for one
// more if such a gap is open, since that may cut a pass short.
type resident struct {
	cache, rule, key string
	// node is empty if the cache has no other.
	node   string
	in     lab.Cache
	store  func()
	misses int
}

// A sighting is one gap, from its first occurrence until it has healed.
type sighting struct {
	status.Letter
	lastSeen time.Time
}

type residents struct {
	all []*resident

	mu   sync.Mutex
	gaps map[string]sighting
}

func (s *soak) newResidents() *residents {
	r := &residents{gaps: map[string]sighting{}}
	for _, table := range s.tables {
		key := table.source + ":-1"
		add := func(cache, node, key string, in lab.Cache, store func()) {
			store()
			r.all = append(r.all, &resident{cache: cache, rule: table.source, key: key, node: node, in: in, store: store})
		}
		inRedis := func(cache, node, key string) {
			in := s.redises[cache]
			add(cache, node, key, in, func() { in.Client.Set(context.Background(), key, "0", 0) })
		}
		inRedis("redis", "", key)
		inRedis("solo", "", key)
		steady := s.memcached.Only(1)
		add("memcached", steady.Nodes[0].Addr, key, steady, func() { _ = steady.Client.Set(&memcache.Item{Key: key, Value: []byte("0")}) })
		if cluster := s.redises["cluster"]; cluster != nil {
			for id := -1; !errors.Is(cluster.Nodes[2].Client.Get(context.Background(), key).Err(), redis.Nil); id-- { // else it answers MOVED
				key = fmt.Sprint(table.source, ":", id)
			}
			inRedis("cluster", cluster.Nodes[2].Addr, key)
		}
	}
	return r
}

// watch reads the residents, and the gaps that some workers show, until ctx ends.
func (r *residents) watch(ctx context.Context, workers ...worker) {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	for _, each := range r.all {
		watchers.Go(func() { _ = wait.Every(ctx, 200*time.Millisecond, each.read) })
	}
	for _, w := range workers {
		watchers.Go(func() { _ = wait.Every(ctx, 500*time.Millisecond, func() { r.noteGaps(w) }) })
	}
}

func (r *resident) read() {
	if present, err := r.in.Find(r.key); err != nil || len(present) > 0 {
		return
	}
	r.store()
	if present, _ := r.in.Find(r.key); len(present) > 0 { // else the next read counts it
		r.misses++
	}
}

func (r *residents) noteGaps(w worker) {
	var status struct {
		DeadLetters []sighting `json:"dead_letters"`
	}
	if page, err := w.Get("/status"); err != nil || json.Unmarshal([]byte(page), &status) != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range status.DeadLetters {
		id := fmt.Sprint(l.ID, l.First)
		l.Count, l.lastSeen = max(l.Count, r.gaps[id].Count), time.Now()
		if l.Type == "gap" {
			r.gaps[id] = l
		}
	}
}

// harm lists the residents that have missed more often than their gaps pay for, and counts the misses and what was paid.
func (r *residents) harm(faults []*injection) (harmed []string, misses, paid int) {
	for _, each := range r.all {
		var gaps []sighting
		owed := 0
		for _, g := range r.gaps {
			if g.Cache != each.cache || g.Rule != each.rule || g.Node != "" && each.node != "" && g.Node != each.node {
				continue
			}
			gaps = append(gaps, g)
			owed += g.Count
			if g.Kind != "columns" && g.Kind != "start" {
				owed += g.Count
			}
		}
		ends := map[bool]string{false: "workers", true: "embedded"}[each.cache == "solo"]
		for _, in := range faults {
			open := func(g sighting) bool { return g.First.Before(in.over) && g.lastSeen.Add(time.Second).After(in.begun) }
			if targetOf(in.name) == ends && slices.ContainsFunc(gaps, open) {
				owed++
			}
		}
		if each.misses > owed {
			harmed = append(harmed, fmt.Sprintf("%s in %s has missed %d times, and its gaps pay for %d", each.key, each.cache, each.misses, owed))
		}
		misses, paid = misses+each.misses, paid+owed
	}
	return harmed, misses, paid
}
