// Package strain holds the situations in which a worker's memory would grow with its rules, its caches or
// its rows. The tests hold each against the chart's limit, and the benchmark gives its figures.
package strain

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/e2e/lab"
)

// A Situation is a configuration, the keys of its caches, and a write that must delete them all.
type Situation struct {
	Name  string
	setUp func(*scene)
}

// All are the situations.
var All = []Situation{
	{"20 rules show a shop with 90,000 goods", renamedShop},
	{"a join finds 50,000 rows with 8 KB of jsonb", wideRows},
	{"ten caches have 300,000 keys under a pattern", trackedShards},
	{"50 caches in one rule get 10 MB of keys", manyCaches},
	{"10,000 rules have a gap", manyRules},
}

type scene struct {
	t      lab.T
	db     *lab.Postgres
	caches lab.Map
	rules  []lab.Map
	// stores are the databases of Redis that the caches are.
	stores []store
	// fill stores the keys once the worker runs, and strike then makes them stale.
	fill, strike func(*lab.Worker)
}

type store struct {
	node   *lab.RedisNode
	number int
}

// bystander stays in every cache.
const bystander = "session:of:another:program"

// Run takes a worker through it, with default settings but for those of its queue. It returns the worker's peak of memory in bytes.
func (situation Situation) Run(t lab.T, binary string, db *lab.Postgres, queue lab.Map) int64 {
	s := &scene{t: t, db: db, caches: lab.Map{}}
	situation.setUp(s)
	db.Exec("CREATE PUBLICATION invalidator FOR ALL TABLES")
	w := lab.NewWorker(t, binary, queue.With(lab.Map{"sources": lab.Map{"db": db.Source()}, "caches": s.caches, "rules": s.rules}))
	w.Start()
	defer w.Kill()
	s.each("set", bystander, 1)
	s.fill(w)
	s.strike(w)
	for _, st := range s.stores {
		lab.Await(t, "every key to go", func() error { return st.holdsOnlyBystander(t) })
	}
	lab.Await(t, "the repeats and purges to end", func() error { return idle(w) })
	return w.PeakMemory()
}

func idle(w *lab.Worker) error {
	for _, metric := range []string{"invalidator_queue_lag_records", "invalidator_dead_letters"} {
		if value, err := w.Scrape(metric); err != nil || value > 0 {
			return cmp.Or(err, fmt.Errorf("%s is %v", metric, value))
		}
	}
	return nil
}

// addCaches starts one server with so many databases, of which each is a cache, and returns their names.
func (s *scene) addCaches(count int) (names []string) {
	server := lab.StartRedis(s.t, lab.Redis, "--enable-debug-command", "yes", "--databases", strconv.Itoa(count))
	for number := range count {
		name := fmt.Sprint("c", len(s.stores))
		s.caches[name] = server.Settings().With(lab.Map{"db": number})
		s.stores = append(s.stores, store{server.Nodes[0], number})
		names = append(names, name)
	}
	return names
}

// each runs a command in every cache.
func (s *scene) each(command ...any) {
	for _, st := range s.stores {
		st.do(s.t, command...)
	}
}

// populate stores the keys from PREFIX:0 on in every cache. The server does not announce them.
func (s *scene) populate(count int, prefix string) { s.each("debug", "populate", count, prefix) }

func (st store) do(t lab.T, command ...any) any {
	ctx, pipe := context.Background(), st.node.Client.Pipeline()
	pipe.Select(ctx, st.number)
	reply := pipe.Do(ctx, command...)
	_, err := pipe.Exec(ctx)
	lab.Must(t, err)
	return reply.Val()
}

func (st store) holdsOnlyBystander(t lab.T) error {
	const mostMarkers = 20
	if size, _ := st.do(t, "dbsize").(int64); size > mostMarkers {
		return fmt.Errorf("%d are left", size)
	}
	if st.do(t, "exists", bystander) != int64(1) {
		t.Fatalf("the key of another program is gone")
	}
	keys, _ := st.do(t, "keys", "*").([]any)
	for _, key := range keys {
		if key != bystander && !strings.HasPrefix(fmt.Sprint(key), "invalidator:") {
			return fmt.Errorf("%s is left", key)
		}
	}
	return nil
}

func (s *scene) writes(statement string) { s.strike = func(*lab.Worker) { s.db.Exec(statement) } }

const shopWithGoods = `CREATE TABLE shops (id int PRIMARY KEY, name text); ALTER TABLE shops REPLICA IDENTITY FULL; INSERT INTO shops VALUES (1, 'old');
	CREATE TABLE goods (id int PRIMARY KEY, shop_id int REFERENCES shops, doc jsonb); ALTER TABLE goods REPLICA IDENTITY FULL; CREATE INDEX ON goods (shop_id)`

func renamedShop(s *scene) {
	const rules, goods = 20, 90_000
	s.addCaches(1)
	s.db.Exec(shopWithGoods, fmt.Sprintf("INSERT INTO goods SELECT n, 1 FROM generate_series(0, %d) n", goods-1))
	for i := range rules {
		s.rules = append(s.rules, lab.Map{"name": fmt.Sprint("r", i), "table": "t.goods", "keys": fmt.Sprint("view", i, ":{id}"), "depends_on": []lab.Map{{"table": "shops"}}})
	}
	s.fill = func(*lab.Worker) {
		for i := range rules {
			s.populate(goods, fmt.Sprint("view", i))
		}
	}
	s.writes("UPDATE shops SET name = 'new'")
}

func wideRows(s *scene) {
	const goods = 50_000
	s.addCaches(1)
	s.db.Exec(shopWithGoods, fmt.Sprintf("INSERT INTO goods SELECT n, 1, jsonb_build_object('sku', n, 'text', repeat('x', 8000)) FROM generate_series(0, %d) n", goods-1))
	s.rules = []lab.Map{{"name": "r", "table": "t.goods", "keys": "sku:{doc.sku}", "depends_on": []lab.Map{{"table": "shops", "timeout": "1m"}}}}
	s.fill = func(*lab.Worker) { s.populate(goods, "sku") }
	s.writes("UPDATE shops SET name = 'new'")
}

func trackedShards(s *scene) {
	const shards, keys = 10, 300_000
	var names []string
	for range shards {
		names = append(names, s.addCaches(1)...)
	}
	s.db.Exec("CREATE TABLE shops (id int PRIMARY KEY)")
	s.rules = []lab.Map{{"name": "r", "table": "t.shops", "cache": names, "keys": []lab.Map{{"pattern": "shop:{id}:page:*"}}}}
	s.fill = func(w *lab.Worker) {
		lab.Await(s.t, "the first checkpoint", func() error { return idle(w) })
		w.Stop()
		s.populate(keys, "shop:1:page")
		w.Start()
		lab.Await(s.t, "each cache to be tracked or given up", func() error {
			if settled := strings.Count(w.Log()[strings.LastIndex(w.Log(), "msg=starting"):], `msg="patterns are `); settled < shards {
				return fmt.Errorf("%d are", settled)
			}
			return nil
		})
	}
	s.writes("INSERT INTO shops VALUES (1)")
}

func manyCaches(s *scene) {
	const caches, rows = 50, 40_000
	prefix := strings.Repeat("k", 244)
	s.db.Exec("CREATE TABLE goods (id int PRIMARY KEY)")
	s.rules = []lab.Map{{"name": "r", "table": "t.goods", "cache": s.addCaches(caches), "keys": prefix + ":{id}"}}
	s.fill = func(*lab.Worker) { // populate would cut keys this long
		s.each("eval", "for id = 0, ARGV[2] - 1 do redis.call('set', ARGV[1] .. ':' .. id, 1) end return 1", 0, prefix, rows)
	}
	s.writes(fmt.Sprintf("INSERT INTO goods SELECT generate_series(0, %d)", rows-1))
}

func manyRules(s *scene) {
	const rules = 10_000
	s.addCaches(1)
	s.db.Exec("CREATE TABLE goods (id int PRIMARY KEY)")
	for i := range rules {
		s.rules = append(s.rules, lab.Map{"name": fmt.Sprint("r", i), "table": "t.goods", "keys": fmt.Sprint("view", i, ":{id}")})
	}
	s.fill = func(*lab.Worker) {
		for i := range rules {
			s.populate(2, fmt.Sprint("view", i))
		}
	}
	s.strike = func(w *lab.Worker) {
		w.Stop()
		s.db.Exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
		w.Start()
	}
}
