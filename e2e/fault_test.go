//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/invalidator/invalidator/e2e/lab"
)

var (
	faultCount = flag.Int("faults", 0, "how many faults to inject; 0 is each kind once")
	faultSeed  = flag.Uint64("seed", 1, "the seed of the faults")
)

// A plant is the whole system, with a link from the workers to each server.
type plant struct {
	t         *testing.T
	mysql     *lab.MySQL
	mongo     *lab.Mongo
	redis     *lab.RedisCache
	memcached *lab.MemcachedCache
	servers   map[string]*lab.Process
	links     map[string]*lab.Link
	workers   []worker
	rows      []*rows
}

func newPlant(t *testing.T, binary string) *plant {
	p := &plant{
		t: t, mysql: mysqlWithP(t), mongo: lab.StartMongo(t, 1), memcached: lab.StartMemcached(t, 2), links: map[string]*lab.Link{},
		// Redis keeps its keys through a restart, and gaps are not purged, so that nothing wipes out a stale key.
		redis: lab.StartRedis(t, lab.Redis, "--appendonly", "yes"),
	}
	inner := lab.Loopback(lab.Port(t))
	p.links["kafka"] = lab.NewLink(t, inner)
	kafka := lab.StartKafka(t, &lab.Listener{Protocol: "PLAINTEXT", Addr: inner, Advertised: p.links["kafka"].Addr})
	p.servers = map[string]*lab.Process{"mysql": p.mysql.Process, "mongodb": p.mongo.Nodes[0], "redis": p.redis.Nodes[0].Process, "memcached": p.memcached.Nodes[0]}
	for name, s := range p.servers {
		p.links[name] = lab.NewLink(t, s.Addr)
	}
	p.servers["kafka"] = kafka.Process
	p.mongo.Exec(`{"create": "u"}`)
	config := lab.Map{
		"kafka": lab.Map{"brokers": p.links["kafka"].Addr}, "shutdown_timeout": "2s",
		"sources": lab.Map{
			"mysql": p.mysql.Source().With(lab.Map{"address": p.links["mysql"].Addr}),
			"mongo": lab.Map{"type": "mongodb", "uri": "mongodb://" + p.links["mongodb"].Addr + "/?directConnection=true"},
		},
		"caches": lab.Map{
			"redis":     lab.Map{"type": "redis", "addresses": p.links["redis"].Addr},
			"memcached": lab.Map{"type": "memcached", "addresses": []string{p.links["memcached"].Addr, p.memcached.Nodes[1].Addr}},
		},
		"rules": parse(`[{name: p, source: mysql, table: p, cache: [redis, memcached], keys: ["p:{id}"]},
			{name: u, source: mongo, collection: t.u, cache: [redis, memcached], keys: ["u:{_id}"]}]`),
	}
	for i := range 3 {
		p.workers = append(p.workers, newWorkerOf(t, binary, config))
		p.workers[i].Start()
	}
	p.rows = []*rows{p.mysqlRows(), p.mongoRows()}
	return p
}

// rows are counters in one database. One that does not exist is 0.
type rows struct {
	prefix        string
	read          func(ctx context.Context, id int) (int, error)
	increment     func(ctx context.Context, id int) error
	last, written int
}

func (p *plant) mysqlRows() *rows {
	return &rows{
		prefix: "p:",
		read: func(ctx context.Context, id int) (n int, err error) {
			err = p.mysql.DB.QueryRowContext(ctx, "SELECT COALESCE(MAX(n), 0) FROM p WHERE id = ?", id).Scan(&n)
			return n, err
		},
		increment: func(ctx context.Context, id int) error {
			_, err := p.mysql.DB.ExecContext(ctx, "INSERT INTO p VALUES (?, 1) ON DUPLICATE KEY UPDATE n = n + 1", id)
			return err
		},
	}
}

func (p *plant) mongoRows() *rows {
	u := p.mongo.DB.Collection("u")
	return &rows{
		prefix: "u:",
		read: func(ctx context.Context, id int) (int, error) {
			var doc struct{ N int }
			if err := u.FindOne(ctx, bson.M{"_id": id}).Decode(&doc); !errors.Is(err, mongo.ErrNoDocuments) {
				return doc.N, err
			}
			return 0, nil
		},
		increment: func(ctx context.Context, id int) error {
			_, err := u.UpdateOne(ctx, bson.M{"_id": id}, bson.M{"$inc": bson.M{"n": 1}}, options.UpdateOne().SetUpsert(true))
			return err
		},
	}
}

// write is an application without the stale-fill race: it caches a row and only
// then changes it. Most rows are written once, so that no later delete hides a
// lost one, and some are cached again for good.
func (p *plant) write(ctx context.Context, r *rows, random *rand.Rand) {
	fill := func(id int) bool {
		n, err := r.read(ctx, id)
		if err == nil {
			key, value := fmt.Sprint(r.prefix, id), fmt.Sprint(n)
			_, _ = p.redis.Client.Set(context.Background(), key, value, 0), p.memcached.Client.Set(&memcache.Item{Key: key, Value: []byte(value)})
		}
		return err == nil
	}
	for ; ctx.Err() == nil; time.Sleep(15 * time.Millisecond) {
		r.last++
		id := r.last
		if random.IntN(10) == 0 {
			id = 1 + random.IntN(r.last)
		}
		if fill(id) && r.increment(context.Background(), id) == nil {
			r.written++
		}
		if random.IntN(10) == 0 {
			fill(1 + random.IntN(r.last))
		}
	}
}

// A fault begins when it is called, and ends when its result is.
type fault func(random *rand.Rand) (end func())

// faults are named "what happens: to what".
func (p *plant) faults() map[string]fault {
	signal := func(s, undo syscall.Signal) fault {
		return func(random *rand.Rand) func() {
			w := p.workers[random.IntN(len(p.workers))]
			w.AwaitReady()
			w.Signal(s)
			if undo != 0 {
				return func() { time.Sleep(5 * time.Second); w.Signal(undo) } // past its session
			}
			return func() { w.Wait(); w.Launch() }
		}
	}
	all := map[string]fault{
		"kill: workers": signal(syscall.SIGKILL, 0), "stop: workers": signal(syscall.SIGTERM, 0), "freeze: workers": signal(syscall.SIGSTOP, syscall.SIGCONT),
		"kill all while redis is cut off: workers": p.killAllDuringAnOutage,
	}
	for name, s := range p.servers {
		all["restart: "+name] = func(*rand.Rand) func() { s.Kill(); return s.Start }
		all["cut: "+name] = func(*rand.Rand) func() { p.links[name].Cut(); return p.links[name].Mend }
		all["stall: "+name] = func(*rand.Rand) func() { p.links[name].Stall(); return p.links[name].Mend }
	}
	return all
}

func (p *plant) killAllDuringAnOutage(*rand.Rand) func() {
	p.links["redis"].Cut()
	return func() {
		time.Sleep(3 * time.Second) // long enough for positions to be saved
		for _, w := range p.workers {
			w.Kill()
			w.Launch()
		}
		p.links["redis"].Mend()
	}
}

// suffer runs the faults, two at a time where they strike different things, and
// returns the cached values that differ from the database afterwards.
func (p *plant) suffer(names []string, random *rand.Rand) (stale []string) {
	ctx, stop := context.WithCancel(p.t.Context())
	defer stop()
	var writing sync.WaitGroup
	p.t.Cleanup(writing.Wait)
	for i, r := range p.rows {
		writing.Go(func() { p.write(ctx, r, rand.New(rand.NewPCG(*faultSeed, uint64(i)))) })
	}
	hold := func() { time.Sleep(time.Duration(200+random.IntN(2000)) * time.Millisecond) }
	target := func(name string) string { return name[strings.LastIndex(name, " "):] }
	for faults, left := p.faults(), names; len(left) > 0; hold() {
		p.t.Log(left[0])
		end := faults[left[0]](random)
		hold()
		if len(left) > 1 && target(left[1]) != " workers" && !strings.Contains(left[0], target(left[1])) {
			p.t.Log("and", left[1])
			second := faults[left[1]](random)
			hold()
			second()
			left = left[1:]
		}
		end()
		left = left[1:]
	}
	stop()
	writing.Wait()
	for _, w := range p.workers {
		w.AwaitReady()
	}
	lab.Await(p.t, "only the gaps of Redis's restarts to be left", func() error {
		open := slices.DeleteFunc(p.workers[0].settle().DeadLetters, func(l letter) bool { return l.Node == p.links["redis"].Addr && l.Kind == "history" })
		return unless(len(open) == 0, "%+v", open)
	})
	return p.compare(len(names))
}

func (p *plant) compare(faults int) (stale []string) {
	cached, written := 0, 0
	for _, r := range p.rows {
		require.Positive(p.t, r.written)
		written += r.written
		for id := 1; id <= r.last; id++ {
			key := fmt.Sprint(r.prefix, id)
			values := []string{p.redis.Client.Get(p.t.Context(), key).Val()}
			if item, err := p.memcached.Client.Get(key); err == nil {
				values = append(values, string(item.Value))
			}
			for _, value := range slices.DeleteFunc(values, func(v string) bool { return v == "" }) {
				n, err := r.read(p.t.Context(), id)
				require.NoError(p.t, err)
				cached++
				if value != fmt.Sprint(n) {
					stale = append(stale, key)
				}
			}
		}
	}
	require.Positive(p.t, cached)
	p.t.Logf("seed %d: %d faults, %d writes, %d cached values compared, %d stale", *faultSeed, faults, written, cached, len(stale))
	return stale
}

func TestFaultsLeaveNothingStale(t *testing.T) {
	t.Parallel()
	p, random := newPlant(t, binary()), rand.New(rand.NewPCG(*faultSeed, 99))
	kinds := slices.Sorted(maps.Keys(p.faults()))
	var names []string
	for len(names) < cmp.Or(*faultCount, len(kinds)) {
		random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
		names = append(names, kinds...)
	}
	require.Empty(t, p.suffer(names[:cmp.Or(*faultCount, len(kinds))], random))
}

func TestTheFaultTestFailsIfPositionsMoveBeforeTheWorkIsDone(t *testing.T) {
	t.Parallel()
	original, err := filepath.Abs("../internal/queue/watermark/watermark.go")
	require.NoError(t, err)
	text, err := os.ReadFile(original)
	require.NoError(t, err)
	const right, wrong = "t.markAfter(t.open.Back(), &position)", "t.markAfter(nil, &position)"
	require.Contains(t, string(text), right)
	files := lab.NewProcess(t)
	overlay, err := json.Marshal(lab.Map{"Replace": lab.Map{original: files.Write("watermark.go", strings.Replace(string(text), right, wrong, 1))}})
	require.NoError(t, err)

	p := newPlant(t, lab.Build(t, "-overlay", files.Write("overlay.json", string(overlay))))
	require.NotEmpty(t, p.suffer([]string{"kill all while redis is cut off: workers"}, rand.New(rand.NewPCG(1, 99))))
}
