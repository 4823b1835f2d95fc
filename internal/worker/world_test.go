package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/queue/embedded"
	"github.com/invalidator/invalidator/internal/repair"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/internal/testbed/cluster"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

// A world is what outlives a worker: the database, the cache, the queue and the stores.
// Transaction n changes the rows 2n and 2n+1, whose lookups find rows of the same ids.
type world struct {
	t                        *testing.T
	dice                     *testbed.Dice
	config                   *config.Config
	db                       *testbed.Source
	cache                    *testbed.Fleet
	checkpoints, deadLetters *testbed.Store
	// broker is nil for the embedded queue, whose log lies in dir.
	broker *cluster.Broker
	dir    string
	// blind and blinkered plant bugs in each worker's sink, and tamper one in what it stores.
	blind, blinkered bool
	tamper           func(key string, value []byte) []byte
	// onLetter, if set, is shown each revision of a dead letter that a worker stores.
	onLetter func(value []byte)
	// beside, if set, runs beside each worker until that stops. Radio then carries their messages.
	beside func(context.Context, *Worker)
	radio  radio
	// sweeps counts the readings of the table u, whose one row is named ann.
	sweeps atomic.Int64
	// full says that the stores take no writes.
	full atomic.Bool
}

var settings = `version: 1
caches: {cache: {type: redis, addresses: "cache:1"}}
sources: {db: {type: mysql, address: "db:1", user: u, database: t}}
rules:
  - {name: p, table: p, keys: ["p:{id}"]}
  - {name: l, table: p, lookup: {sql: "SELECT id AS other FROM t.q WHERE p = {id}"}, keys: ["q:{other}"]}
  - {name: pages, table: p, keys: [{pattern: "pages:{id}:*"}]}
  - {name: g, table: g, keys: [g]}
  - {name: o, table: "o_*", keys: ["order:{$1}:{id}", "owner:{$1}:{owner}"]}
  - {name: u, table: u, keys: ["user:{name}"]}
  - {name: b, table: b, vars: {pad: "` + padding + `"}, keys: ["big:{id}:{pad}"]}
`

// padding makes a key so long that a few hundred pass the cap on dead letters.
var padding = strings.Repeat("x", 16_000)

func catalogue() ([]sources.TableInfo, error) {
	var tables []sources.TableInfo
	for _, name := range []string{"p", "g", "b", "o_a", "o_b", "u"} {
		tables = append(tables, sources.TableInfo{Table: tableOf(name), Columns: []sources.Column{
			{Name: "id", Kind: sources.Integer}, {Name: "owner", Kind: sources.Integer}, {Name: "name", Kind: sources.Text},
		}})
	}
	return tables, nil
}

func tableOf(name string) sources.Table { return sources.Table{DB: "t", Name: name} }

func integer(n int) sources.Value { return sources.Value{Kind: sources.Integer, Text: fmt.Sprint(n)} }

// newWorld has so many transactions, the first after a minute.
func newWorld(t *testing.T, cfg *config.Config, seed uint64, transactions int) *world {
	dice := testbed.NewDice(seed)
	w := &world{
		t: t, dice: dice, config: cfg, db: &testbed.Source{Catalogue: catalogue}, cache: testbed.NewFleet(3), dir: t.TempDir(),
		checkpoints: &testbed.Store{}, deadLetters: &testbed.Store{},
	}
	w.db.Find = func(ctx context.Context, q sources.Query, sets [][]sources.Value) (found [][][]sources.Value, err error) {
		if q.Table == tableOf("u") {
			w.sweeps.Add(1)
			found = [][][]sources.Value{{{{Kind: sources.Text, Text: "ann"}}}}
		}
		for _, args := range sets {
			found = append(found, [][]sources.Value{args})
		}
		return found, dice.Call(ctx, "query")
	}
	var tx testbed.Transaction
	for n := range transactions {
		committed := cmp.Or(tx.Committed, time.Now().Add(time.Minute)).Add(time.Second + dice.Span(10*time.Second))
		replicated := slices.MaxFunc([]time.Time{tx.Replicated, committed.Add(dice.Span(time.Minute))}, time.Time.Compare)
		tx = testbed.Transaction{Committed: committed, Replicated: replicated, Changes: []sources.Change{inserted(2 * n), inserted(2*n + 1)}}
		w.db.Log = append(w.db.Log, tx)
	}
	return w
}

func inserted(id int) sources.Change {
	return sources.Change{Table: tableOf("p"), After: []sources.Value{integer(id)}}
}

func keysOf(tx testbed.Transaction) (keys []string) {
	for _, c := range tx.Changes {
		switch id := c.After[0].Text; c.Table.Name {
		case "p":
			keys = append(keys, "p:"+id, "q:"+id, "pages:"+id+":1")
		case "b":
			keys = append(keys, "big:"+id+":"+padding)
		default:
			tenant := strings.TrimPrefix(c.Table.Name, "o_")
			keys = append(keys, "order:"+tenant+":"+id, "owner:"+tenant+":"+c.After[1].Text)
		}
	}
	return keys
}

// read has readers store the old value of each key: half of them before its change, and half up to ten seconds
// after it is readable. Nothing stores a new value, so whatever stays in the cache is stale.
func (w *world) read() {
	for _, tx := range w.db.Log {
		w.readAround(tx, keysOf(tx)...)
	}
}

func (w *world) readAround(tx testbed.Transaction, keys ...string) {
	readable := tx.Committed
	if w.config.Sources["db"].WaitsForReplicas() {
		readable = tx.Replicated
	}
	for _, key := range keys {
		at := tx.Committed.Add(-time.Millisecond)
		if w.dice.OneIn(2) {
			at = readable.Add(time.Duration(w.dice.N(int(10 * time.Second))))
		}
		time.AfterFunc(time.Until(at), func() { w.cache.Store(key, "old") })
	}
}

// A life is the queue.Backend of one process. Once that is killed, nothing that it does has an effect.
type life struct {
	queue.Backend
	world  *world
	member *cluster.Member
	dice   *testbed.Dice
	alive  context.Context
}

func (l life) Checkpoints() state.Store { return mortalStore{l.world.checkpoints, l} }
func (l life) DeadLetters() state.Store { return mortalStore{l.world.deadLetters, l} }

func (l life) BesideLog() state.Store {
	if l.member != nil {
		return nil
	}
	return l.Backend.BesideLog()
}

func (l life) Queue() queue.Queue {
	if l.member != nil {
		return l.member
	}
	return l.Backend.Queue()
}

func (l life) Election() queue.Election {
	if l.member != nil {
		return l.member
	}
	return l.Backend.Election()
}

type mortalStore struct {
	state.Store
	life life
}

func (s mortalStore) Write(ctx context.Context, values map[string][]byte) error {
	kind := ""
	for key := range values {
		kind = max(kind, key[:min(len(key), 3)])
	}
	if s.Store == s.life.world.deadLetters { // whose keys are random
		kind = "letter"
	}
	ctx = testbed.Within(ctx, s.life.alive)
	w := s.life.world
	if w.full.Load() {
		return errors.New("the disk is full")
	}
	values = maps.Clone(values)
	for key, value := range values {
		if w.onLetter != nil && kind == "letter" && value != nil {
			w.onLetter(value)
		}
		if w.tamper != nil {
			values[key] = w.tamper(key, value)
		}
	}
	return cmp.Or(s.life.dice.Call(ctx, kind), s.Store.Write(ctx, values)) // a call that fails may have had its effect
}

// A process is a running worker.
type process struct {
	*Worker
	stop, kill func()
}

func (w *world) start() process {
	alive, die := context.WithCancel(context.Background())
	l := life{world: w, dice: w.dice.For("worker"), alive: alive}
	leave := func(bool) {}
	if w.broker != nil {
		l.member, leave = w.broker.Join(alive, l.dice)
		w.dir = w.t.TempDir()
	}
	l.Backend = embedded.New(w.dir, []string{"cache"}, int64(w.config.QueueLimit))
	var backend queue.Backend = l
	if w.beside != nil && w.broker != nil {
		backend = talkative{l}
	}
	sys := system.New(w.config, slog.New(slog.DiscardHandler), backend)
	sys.Sources = []*capture.Source{{Name: "db", Settings: w.config.Sources["db"], DB: w.db, OnError: func(error) {}}}
	sink := &testbed.Client{Fleet: w.cache, Dice: l.dice, Alive: alive, Forgetful: w.blind, Blinkered: w.blinkered}
	sys.Caches = []*apply.Cache{apply.NewCache("cache", w.config.Caches["cache"], sink, sys.Logger)}

	p := process{Worker: New(sys, All, "")}
	ctx, cancel := context.WithCancel(wait.WithTurns(alive, l.dice.Turn))
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(w.t, p.Run(ctx)) })
	if w.beside != nil {
		running.Go(func() { w.beside(ctx, p.Worker) })
	}
	end := func(killed bool) {
		cancel()
		running.Wait()
		die()
		leave(killed)
		assert.NoError(w.t, l.Close())
	}
	p.stop = func() { end(false) }
	p.kill = func() {
		synctest.Wait()
		if before := w.dir; w.broker == nil { // the next worker finds the files as they are now
			w.dir = filepath.Join(w.t.TempDir(), "state")
			require.NoError(w.t, os.CopyFS(w.dir, os.DirFS(before)))
		}
		die()
		end(true)
	}
	return p
}

func (w *world) stored() state.Snapshot {
	stored, _ := w.checkpoints.Load(context.Background())
	return stored
}

// passed counts the transactions before the saved position.
func (w *world) passed() int {
	saved, err := w.stored().Checkpoint("db")
	assert.NoError(w.t, err)
	return testbed.Count(saved.Position)
}

func (w *world) open() (gaps, others []*deadletter.Letter) {
	open, err := deadletter.NewStore(w.deadLetters).List(context.Background())
	assert.NoError(w.t, err)
	for _, l := range open {
		if l.Type == deadletter.Gap {
			gaps = append(gaps, l)
		} else {
			others = append(others, l)
		}
	}
	return gaps, others
}

// settle waits until a running worker has had nothing left to do for a while.
func (w *world) settle(p process) {
	deadline := w.db.Log[len(w.db.Log)-1].Replicated.Add(time.Hour)
	for quiet := 0; quiet < 20; quiet++ {
		time.Sleep(time.Second)
		synctest.Wait()
		backlog, err := p.Queue.Backlog(context.Background(), "cache")
		gaps, letters := w.open()
		stuck := w.stored().Healing("cache").Stuck
		for _, l := range gaps {
			if w.config.Rule(l.Rule).OnGap.Purges(l.Kind) && !strings.HasPrefix(stuck[l.ID], repair.ErrObstacle.Error()) {
				letters = append(letters, l)
			}
		}
		behind := w.stored().RulesBehind("db", w.config.Rules)
		if err != nil || backlog.Records > 0 || len(letters)+len(behind) > 0 || w.passed() < len(w.db.Log) {
			quiet = 0
		}
		if time.Now().After(deadline) {
			var reasons []string
			for _, l := range letters {
				reasons = append(reasons, fmt.Sprint(l.ID, " ", l.Kind, " of ", l.Rule, ": ", l.Reason, ": ", stuck[l.ID]))
			}
			w.t.Errorf("never settled: at %d, with %d records, the letters %q and %v behind", w.passed(), backlog.Records, reasons, behind)
			return
		}
	}
}

// finish runs a worker until all is done.
func (w *world) finish() {
	p := w.start()
	defer p.stop()
	w.settle(p)
}
