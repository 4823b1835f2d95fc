//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/e2e/lab"
)

const rulesPQ = `[{name: r, table: t.p, keys: ["p:{id}"]}, {name: q, table: t.p, keys: ["q:{id}"]}]`

// stopsSaying waits until the command status no longer prints text, but among the problems that have cleared.
func (w worker) stopsSaying(text string) {
	w.t.Helper()
	lab.Await(w.t, "status to stop saying "+text, func() error {
		out, err := w.Command("status").Output()
		current := regexp.MustCompile(`(?m)^cleared at .*`).ReplaceAllString(string(out), "")
		return cmp.Or(err, unless(!strings.Contains(current, text), "%s", out))
	})
}

func TestARuleCountsFromTheFirstReplicaThatHasIt(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) table{
		"mysql":   func(t *testing.T) table { return mysqlTable(mysqlWithP(t)) },
		"mongodb": func(t *testing.T) table { return mongoTable(lab.StartMongo(t, 1)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, cache := start(t), lab.StartRedis(t, lab.Redis)
			before := settings(db.source, cache.Settings(), db.rules).With(onKafka(t))
			added := strings.NewReplacer("name: r", "name: q", "p:{", "q:{").Replace(db.rules)
			after := before.With(lab.Map{"rules": slices.Concat(parse(db.rules).([]any), parse(added).([]any))})
			write := func(id int) {
				cache.Fill(fmt.Sprint("p:", id), fmt.Sprint("q:", id))
				require.NoError(t, db.insert(id))
				gone(t, cache, fmt.Sprint("p:", id))
			}
			old := startWorker(t, before)
			next := startWorker(t, after)
			write(1)
			// The rule counts even while no replica has it.
			next.Kill()
			write(2)
			old.settle()
			cache.Fill("p:1", "p:2")
			next.Start()
			require.Contains(t, next.run(0, "status"), "rule q is behind")
			require.Zero(t, old.Stop())
			gone(t, cache, "q:1", "q:2")
			next.stopsSaying("behind")
			next.settle()
			kept(t, cache, "p:1", "p:2") // rules that did not change are not repeated

			// An old replica that gets the lead back drops the rule again.
			old.Start()
			require.Zero(t, next.Stop())
			write(3)
			old.settle()
			next.Start()
			require.Zero(t, old.Stop())
			gone(t, cache, "q:3")
			require.Empty(t, next.settle().DeadLetters)
		})
	}
}

func TestAddingKafkaCarriesOnAndRemovingItIsAGap(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander)
	embedded := settings(db.Source(), cache.Settings(), ruleP)
	w := startWorker(t, embedded)
	db.Exec("TRUNCATE p")
	letters := w.settle().DeadLetters
	require.Len(t, letters, 1)
	require.Zero(t, w.Stop())
	cache.Fill("p:1")
	insert(db, 1, 1)

	w.Configure(embedded.With(onKafka(t)))
	require.Contains(t, w.run(0, "check"), "state_dir")
	w.Start()
	gone(t, cache, "p:1")
	require.Equal(t, letters, w.settle().DeadLetters)
	require.NotContains(t, w.run(0, "check"), "state_dir")
	w.run(0, "dead-letters", "retry")
	require.Zero(t, w.Stop())
	w.Start()
	require.Empty(t, w.settle().DeadLetters)
	require.Zero(t, w.Stop())

	cache.Fill("p:1")
	w.Configure(embedded.With(noGapIgnored))
	w.Start()
	w.parked("start")
	w.run(0, "dead-letters", "retry")
	require.Zero(t, w.Stop())
	w.Start()
	require.Empty(t, w.settle().DeadLetters)
}

func TestStateIsTakenInThoughAnotherReplicaReachedKafkaFirst(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
	config := settings(db.Source(), cache.Settings(), ruleP)
	w := startWorker(t, config)
	require.Zero(t, w.Stop())
	cache.Fill("p:1")
	insert(db, 1, 1)
	config = config.With(onKafka(t))
	startWorker(t, config)
	w.Configure(config)
	w.Start()
	gone(t, cache, "p:1")
	require.Empty(t, w.settle().DeadLetters)
}

func TestStoredWorkOutlivesTheNamesOfItsSourceCacheAndRule(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		config := settings(db.Source(), cache.Settings(), ruleP).With(queue)
		w := startWorker(t, config)
		db.Exec("TRUNCATE p")
		clears(t, db, cache, 100, 100)
		w.settle()
		require.Zero(t, w.Stop())
		cache.Fill(keysP(1, 100)...)
		insert(db, 1, 50)
		if queue["kafka"] != nil {
			capture := startWorker(t, config, "--role", "capture")
			capture.reaches(50, "invalidator_changes_total")
			require.Zero(t, capture.Stop())
		}
		insert(db, 51, 60)

		w.Configure(queue.With(lab.Map{
			"sources": lab.Map{"shop": db.Source()}, "caches": lab.Map{"objects": cache.Settings()},
			"rules": parse(strings.Replace(ruleP, "name: r", "name: products", 1)),
		}))
		w.Start()
		gone(t, cache, keysP(1, 60)...)
		w.settle()
		kept(t, cache, keysP(61, 100)...)
		require.Equal(t, "products", w.parked("truncate")[0].Rule)
		w.run(0, "dead-letters", "retry")
		require.Empty(t, cache.Present(keysP(61, 100)...))
		w.stopsSaying("no longer configured")
	})
}

func TestStateThatNoNameClaimsIsListedAndWhatIsInDoubtIsAGap(t *testing.T) {
	t.Parallel()
	db, cache, queue := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged), onKafka(t)
	named := func(sources []string, caches ...string) lab.Map {
		config := queue.With(lab.Map{"sources": lab.Map{}, "caches": lab.Map{}})
		var rules []lab.Map
		for _, name := range sources {
			config["sources"].(lab.Map)[name] = db.Source()
			rules = append(rules, lab.Map{"name": name, "source": name, "table": "p", "cache": caches, "keys": []string{name + ":{id}"}})
		}
		for _, name := range caches {
			config["caches"].(lab.Map)[name] = cache.Settings()
		}
		return config.With(lab.Map{"rules": rules})
	}
	w := startWorker(t, named([]string{"kept", "removed"}, "a", "b"))
	require.Zero(t, w.Stop())

	w.Configure(named([]string{"kept"}, "c", "d"))
	w.Start()
	require.Len(t, w.parked("history"), 2, "which cache became which cannot be told")
	for _, command := range []string{"check", "status"} {
		out := w.run(0, command)
		require.Contains(t, out, `the checkpoint of source "removed" is stored, but no longer configured`)
		require.Contains(t, out, `the queue of cache "a" is stored`)
	}
	require.Contains(t, w.run(1, "checkpoint", "forget", "kept"), "in use")
	w.run(0, "checkpoint", "forget", "removed", "a", "b")
	require.NotContains(t, w.run(0, "status"), "no longer configured")
}

func TestAStandbyProvesItsLoginAndAFailingLeaderGivesWay(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
	config, link := settings(db.Source(), cache.Settings(), ruleP).With(onKafka(t)), lab.NewLink(t, db.Addr)
	with := func(source lab.Map) lab.Map {
		return config.With(lab.Map{"sources": lab.Map{"db": db.Source().With(source)}})
	}
	first := startWorker(t, with(lab.Map{"address": link.Addr}))

	db.Exec("CREATE USER blind IDENTIFIED BY 'no-stream'; GRANT REPLICATION CLIENT, SELECT ON *.* TO blind")
	for _, login := range []lab.Map{{"password": "mistyped"}, {"user": "blind", "password": "no-stream"}} {
		w := newWorker(t, with(login))
		w.Launch()
		w.shows("sources.0.error", "Access denied")
		w.shows("caches.0.consuming", "true")
		require.Error(t, w.Ready())
	}

	second := startWorker(t, config)
	link.Cut()
	clears(t, db, cache, 1, 1)
	require.Equal(t, 1, leader(t, first, second))
	link.Mend()
	first.shows("sources.0.error", "")
	require.Equal(t, 1, leader(t, first, second))
	require.Zero(t, second.Stop())
	clears(t, db, cache, 2, 2)
	require.Empty(t, first.settle().DeadLetters)
}

func TestSIGHUPReadsTheFilesAgainAndKeepsWhatWorksIfTheyAreFaulty(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), redisThatKeeps(t, bystander)
		config := settings(db.Source(), cache.Settings(), ruleP).With(queue).With(lab.Map{"delete_again_after": "3s"})
		w := startWorker(t, config)
		page, err := w.Get("/status")
		require.NoError(t, err)
		digest := gjson.Get(page, "config_digest").String()
		require.NotEmpty(t, digest)
		label := `digest="` + digest + `"`
		require.Equal(t, 1.0, w.Metric("invalidator_config_info", label))

		for id, faulty := range []lab.Map{{"on_gaps": "purge"}, {"http": lab.Map{"listen": db.Addr}}} {
			w.Configure(config.With(faulty))
			w.Signal(syscall.SIGHUP)
			w.shows("config_error", slices.Collect(maps.Keys(faulty))[0])
			clears(t, db, cache, id, id)
			require.Equal(t, 1.0, w.Metric("invalidator_config_info", label))
		}

		w.Configure(config.With(lab.Map{"rules": parse(rulesPQ)}))
		w.Signal(syscall.SIGHUP)
		w.becomes(0, "invalidator_config_info", label)
		w.shows("config_error", "")
		cache.Fill("q:5")
		clears(t, db, cache, 5, 5)
		gone(t, cache, "q:5")
		require.Empty(t, w.settle().DeadLetters)
		require.Zero(t, w.Stop())
	})
}

// A broker makes the first member of an empty group wait, by default for 3 s.
func TestSIGHUPLeavesNoGroupOfKafkaEmpty(t *testing.T) {
	t.Parallel()
	db, cache, broker := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged), lab.StartKafka(t, nil)
	config := settings(db.Source(), cache.Settings(), ruleP).With(lab.Map{"kafka": broker.Settings()})
	w := startWorker(t, config)
	clears(t, db, cache, 1, 1)
	w.Configure(config.With(lab.Map{"rules": parse(rulesPQ)}))
	w.Signal(syscall.SIGHUP)
	w.shows("rules.#", "2")
	clears(t, db, cache, 2, 2)
	const emptied = "is now empty"
	require.NotContains(t, broker.Log(), emptied)
	require.Zero(t, w.Stop())
	lab.Await(t, "each group to be left", func() error { return unless(strings.Count(broker.Log(), emptied) == 3, "%s", broker.Log()) })
}

func TestAWorkerWithAWrongCacheIsNotReadyAndAnOutageHoldsUpNoRestart(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := lab.StartMySQL(t, lab.MySQL84, lab.MySQL84.Recommended()...), redisThatKeeps(t, bystander)
		db.Exec("CREATE TABLE p (id INT PRIMARY KEY)")
		cache.Nodes[0].Do("acl", "setuser", "worker", "on", ">its-secret", "~*", "&*", "+@all")
		link := lab.NewLink(t, cache.Nodes[0].Addr)
		config := func(change lab.Map) lab.Map {
			access := lab.Map{"addresses": link.Addr, "user": "worker", "password": "its-secret"}
			return settings(db.Source(), cache.Settings().With(access).With(change), ruleP).With(queue)
		}
		staysUnready := func(w worker) {
			w.Launch()
			w.shows("caches.0.nodes.0.error", " ")
			w.shows("sources.0.position", ":")
			w.shows("caches.0.unreached", "127.0.0.1")
			_, err := w.Get("/readyz")
			require.ErrorContains(t, err, "cache cache has not been reached")
		}
		w := startWorker(t, config(nil))
		wrongAddress := config(lab.Map{"addresses": lab.Loopback(lab.Port(t))})
		if queue["kafka"] != nil {
			for i, wrong := range []lab.Map{wrongAddress, config(lab.Map{"password": "another"})} {
				newcomer := newWorker(t, wrong)
				staysUnready(newcomer)
				for id := range 12 { // which go to every partition
					clears(t, db, cache, 100*i+id, 100*i+id)
				}
				require.Zero(t, newcomer.Stop())
			}
		}
		require.Zero(t, w.Stop())
		w.Configure(wrongAddress)
		staysUnready(w)
		require.Zero(t, w.Stop())

		link.Cut()
		w.Configure(config(nil))
		w.Start()
		link.Mend()
		clears(t, db, cache, 500, 500)

		db.Exec("ALTER USER " + lab.User + " IDENTIFIED BY 'rotated'")
		require.Regexp(t, "problem: source: .*Access denied", w.run(1, "status", "--check"))
	})
}
