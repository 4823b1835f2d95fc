//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"

	"github.com/invalidator/invalidator/e2e/lab"
)

// A plant is the whole system under the fault test, with an application.
type plant struct {
	t       *testing.T
	workers []worker
	// links lead from the workers to each server that can be restarted.
	links   map[string][]*lab.Link
	servers map[string][]*lab.Process

	// The address of MySQL leads to mysql, of which standby is a replica.
	mysql, standby *lab.MySQL
	alias          *lab.Alias
	serverID       int
	mongo          *lab.Mongo
	// replicaSet is a further source; it and two of the redises are there only with failovers.
	replicaSet *lab.Mongo
	redises    map[string]*lab.RedisCache
	memcached  *lab.MemcachedCache

	config lab.Map
	tables []*counters
}

// newPlant with failovers gives each kind of server its replicas.
func newPlant(t *testing.T, binary string, failovers bool) *plant {
	p := newServers(t, failovers)
	for _, table := range p.tables {
		p.addRule(table, table.source)
	}
	p.startWorkers(binary, 3)
	return p
}

func (p *plant) startWorkers(binary string, n int) {
	for i := range n {
		p.workers = append(p.workers, newWorkerOf(p.t, binary, p.config))
		p.workers[i].Start()
	}
}

// newServers returns a plant with no rule or worker yet.
func newServers(t *testing.T, failovers bool) *plant {
	p := &plant{
		t: t, links: map[string][]*lab.Link{}, servers: map[string][]*lab.Process{},
		mysql: mysqlWithP(t), serverID: 2, memcached: lab.StartMemcached(t, 2),
		// It keeps its keys through a restart, so that nothing wipes out a stale key.
		redises: map[string]*lab.RedisCache{"redis": lab.StartRedis(t, lab.Redis, "--appendonly", "yes")},
	}
	p.alias = lab.NewAlias(t, p.mysql.Addr)
	single, redisNode := lab.StartMongo(t, 1), p.redises["redis"].Nodes[0]
	p.mongo = single
	sources := lab.Map{
		"p": p.mysql.Source().With(lab.Map{"address": p.link("mysql", p.alias.Addr, p.mysql.Process)}),
		"u": lab.Map{"type": "mongodb", "uri": "mongodb://" + p.link("mongodb", single.Nodes[0].Addr, single.Nodes[0]) + "/?directConnection=true"},
	}
	caches := lab.Map{
		"redis":     lab.Map{"type": "redis", "addresses": p.link("redis", redisNode.Addr, redisNode.Process)},
		"memcached": lab.Map{"type": "memcached", "addresses": []string{p.link("memcached", p.memcached.Nodes[0].Addr, p.memcached.Nodes[0]), p.memcached.Nodes[1].Addr}},
	}
	p.tables = []*counters{p.mysqlCounters(), mongoCounters("u", single)}
	brokers := 1
	if failovers {
		brokers = 3
		p.standby, p.replicaSet = replicaOf(t, p.mysql, 0), lab.StartMongo(t, 3)
		p.redises["sentinel"], p.redises["cluster"] = lab.StartRedisSentinel(t), lab.StartRedisCluster(t)
		p.redises["cluster"].AddReplica(p.redises["cluster"].Nodes[0])
		sources["s"], caches["sentinel"], caches["cluster"] = p.replicaSet.Source(), p.redises["sentinel"].Settings(), p.redises["cluster"].Settings()
		p.tables = append(p.tables, mongoCounters("s", p.replicaSet))
	}

	p.config = lab.Map{"kafka": lab.Map{"brokers": p.startKafka(brokers)}, "shutdown_timeout": "2s", "sources": sources, "caches": caches, "rules": []lab.Map{}}
	for _, table := range p.tables {
		table.rules = []string{table.source}
	}
	return p
}

// link returns the address at which workers reach a server.
func (p *plant) link(name, upstream string, server *lab.Process) string {
	link := lab.NewLink(p.t, upstream)
	p.links[name], p.servers[name] = append(p.links[name], link), append(p.servers[name], server)
	return link.Addr
}

func (p *plant) startKafka(brokers int) (addresses []string) {
	var listeners []*lab.Listener
	for range brokers {
		inner := lab.Loopback(lab.Port(p.t))
		addresses = append(addresses, p.link("kafka", inner, nil))
		listeners = append(listeners, &lab.Listener{Protocol: "PLAINTEXT", Addr: inner, Advertised: addresses[len(addresses)-1]})
	}
	for i, b := range lab.StartKafkaCluster(p.t, listeners...) {
		p.servers["kafka"][i] = b.Process
	}
	return addresses
}

func (p *plant) cacheNames() []string { return slices.Sorted(maps.Keys(p.config["caches"].(lab.Map))) }

// addRule gives the configuration a rule whose keys are its name and a row's id.
func (p *plant) addRule(table *counters, name string) {
	p.config["rules"] = append(p.config["rules"].([]lab.Map), lab.Map{
		"name": name, "source": table.source, "table": table.name, "cache": p.cacheNames(),
		"keys": []lab.Map{{"key": name + ":{" + table.id + "}", "purge_match": name + ":*"}},
	})
}

// counters are the rows of one source. One that does not exist is 0.
type counters struct {
	source, name, id string
	// read returns the rows from one id to another.
	read      func(from, to int) (map[int]int, error)
	increment func(id int) error

	// The application holds mu for each step, so taking it pauses the application.
	mu sync.Mutex
	// rules are those whose keys have been filled; the application fills the last.
	rules         []string
	last, written int
}

func (p *plant) mysqlCounters() *counters {
	return &counters{
		source: "p", name: "t.p", id: "id",
		read: func(from, to int) (map[int]int, error) {
			var text []byte
			err := p.mysql.DB.QueryRow("SELECT COALESCE(JSON_OBJECTAGG(id, n), '{}') FROM p WHERE id BETWEEN ? AND ?", from, to).Scan(&text)
			var rows map[int]int
			if err == nil {
				err = json.Unmarshal(text, &rows)
			}
			return rows, err
		},
		increment: func(id int) error {
			_, err := p.mysql.DB.Exec("INSERT INTO p VALUES (?, 1) ON DUPLICATE KEY UPDATE n = n + 1", id)
			return err
		},
	}
}

func mongoCounters(source string, db *lab.Mongo) *counters {
	db.Exec(`{"create": "u"}`)
	u := db.DB.Collection("u", options.Collection().SetReadConcern(readconcern.Majority()))
	return &counters{
		source: source, name: "t.u", id: "_id",
		read: func(from, to int) (map[int]int, error) {
			var docs []struct {
				ID int `bson:"_id"`
				N  int
			}
			cursor, err := u.Find(context.Background(), bson.M{"_id": bson.M{"$gte": from, "$lte": to}})
			if err == nil {
				err = cursor.All(context.Background(), &docs)
			}
			rows := map[int]int{}
			for _, doc := range docs {
				rows[doc.ID] = doc.N
			}
			return rows, err
		},
		increment: func(id int) error {
			_, err := u.UpdateOne(context.Background(), bson.M{"_id": id}, bson.M{"$inc": bson.M{"n": 1}}, options.UpdateOne().SetUpsert(true))
			return err
		},
	}
}

// fill caches a row wherever a cache takes it, and reports whether it could be read.
func (p *plant) fill(table *counters, id int) bool {
	rows, err := table.read(id, id)
	if err != nil {
		return false
	}
	key, value := fmt.Sprint(table.rules[len(table.rules)-1], ":", id), fmt.Sprint(rows[id])
	_ = p.memcached.Client.Set(&memcache.Item{Key: key, Value: []byte(value)})
	for _, cache := range p.redises {
		cache.Client.Set(context.Background(), key, value, 0)
	}
	return true
}

// write is an application without the stale-fill race: it caches a row and only
// then changes it. Most rows are written once, so that no later delete hides a
// lost one, and some are cached again for good.
func (p *plant) write(ctx context.Context, table *counters, random *rand.Rand) {
	for ; ctx.Err() == nil; time.Sleep(25 * time.Millisecond) {
		table.mu.Lock()
		table.last++
		id := table.last
		if random.IntN(10) == 0 {
			id = 1 + random.IntN(table.last)
		}
		if p.fill(table, id) && table.increment(id) == nil {
			table.written++
		}
		if random.IntN(10) == 0 {
			p.fill(table, 1+random.IntN(table.last))
		}
		table.mu.Unlock()
	}
}

// cached returns the values of all the keys in a cache.
func (p *plant) cached(cache string) (values map[string]string) {
	lab.Await(p.t, "the keys of "+cache, func() (err error) {
		if redis := p.redises[cache]; redis != nil {
			values, err = redisValues(p.t.Context(), redis.Client)
		} else {
			values = map[string]string{}
			for _, table := range p.tables {
				for _, rule := range table.rules {
					err = cmp.Or(err, p.memcachedValues(rule, table.last, values))
				}
			}
		}
		return err
	})
	return values
}

func redisValues(ctx context.Context, client redis.UniversalClient) (map[string]string, error) {
	var mu sync.Mutex
	values := map[string]string{}
	read := func(ctx context.Context, node redis.Cmdable) error {
		keys, err := node.Keys(ctx, "[^i]*").Result() // all but the markers
		if err != nil {
			return err
		}
		pipe := node.Pipeline()
		for _, key := range keys {
			pipe.Get(ctx, key)
		}
		replies, err := pipe.Exec(ctx)
		mu.Lock()
		defer mu.Unlock()
		for i, reply := range replies {
			values[keys[i]] = reply.(*redis.StringCmd).Val()
		}
		return err
	}
	if cluster, ok := client.(*redis.ClusterClient); ok {
		return values, cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error { return read(ctx, node) })
	}
	return values, read(ctx, client)
}

// memcachedValues adds to values those of a rule's keys, up to some id.
func (p *plant) memcachedValues(rule string, last int, values map[string]string) error {
	for from := 1; from <= last; from += 2000 {
		var keys []string
		for id := from; id < from+2000; id++ {
			keys = append(keys, fmt.Sprint(rule, ":", id))
		}
		items, err := p.memcached.Client.GetMulti(keys)
		if err != nil {
			return err
		}
		for key, item := range items {
			values[key] = string(item.Value)
		}
	}
	return nil
}
