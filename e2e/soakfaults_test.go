//go:build e2e && soak

package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"syscall"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

// faults are those of a plant that wait for no quiet, and some more.
func (s *soak) faults() map[string]fault {
	all := s.plant.faults()
	maps.DeleteFunc(all, func(name string, _ fault) bool { return targetOf(name) == "workers" })
	mysql, postgres := s.tables[0], s.tables[len(s.tables)-1]
	once := func(do func()) fault { return func(*rand.Rand) func() { do(); return func() {} } }
	maps.Copy(all, map[string]fault{
		lossyFailover: s.failOverMySQL, "lossy failover: postgres": s.failOverPostgres, "restart: postgres": s.restartPostgres, "moved address: moved": once(s.moveRedis),
		"truncate: mysql": once(func() { s.mysql.Exec("TRUNCATE p") }), "truncate: postgres": once(func() { s.postgres.Exec("TRUNCATE p") }),
		"drop: mongodb":       once(func() { s.mongo.Exec(`{"drop": "u"}`) }),
		"migration: mysql":    once(func() { s.mysql.Exec(fmt.Sprint("ALTER TABLE p DROP n, ADD n INT DEFAULT ", mysql.next())) }),
		"migration: postgres": once(func() { s.postgres.Exec(fmt.Sprint("ALTER TABLE p ALTER n TYPE int USING n + ", postgres.next())) }),
		"lost state: kafka":   once(s.loseCheckpoints),
		"lost state: embedded": func(*rand.Rand) func() {
			s.embedded.Kill()
			require.NoError(s.t, os.RemoveAll(s.embedded.Path("invalidator-state")))
			return s.embedded.Launch
		},
	})
	for target, workers := range map[string][]worker{"workers": s.workers, "embedded": {s.embedded}} {
		for verb, signal := range map[string]syscall.Signal{"kill": syscall.SIGKILL, "stop": syscall.SIGTERM, "freeze": syscall.SIGSTOP, "reload": syscall.SIGHUP} {
			all[verb+": "+target] = func(random *rand.Rand) func() { return s.strike(workers[random.IntN(len(workers))], signal, random) }
		}
	}
	return all
}

// next returns a number that no row has had.
func (c *counters) next() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return 1000 + c.last
}

func (s *soak) strike(w worker, signal syscall.Signal, random *rand.Rand) (end func()) {
	lab.Await(s.t, "the worker to run", func() error { _, err := w.Get("/healthz"); return err })
	if signal == syscall.SIGHUP { // which does nothing unless the file has changed
		text := regexp.MustCompile(`(?m)^late_after.*\n`).ReplaceAllString(read(s.t, w.Path("invalidator.yaml")), "")
		w.Write("invalidator.yaml", fmt.Sprintf("%slate_after: %dms\n", text, 10_000+random.IntN(1000)))
	}
	w.Signal(signal)
	switch signal {
	case syscall.SIGHUP:
		return func() {}
	case syscall.SIGSTOP:
		return func() { time.Sleep(5 * time.Second); w.Signal(syscall.SIGCONT) } // past its session
	default:
		return func() { w.Wait(); w.Launch() }
	}
}

// loseWrites makes and caches some, once a standby has been cut off. The table must be locked.
func (s *soak) loseWrites(table *counters) {
	for range 10 {
		table.last++
		require.NoError(s.t, table.increment(table.last))
	}
	time.Sleep(time.Second)
	for id := table.last - 9; id <= table.last; id++ {
		s.load(table, id)(0)
	}
}

func (s *soak) failOverMySQL(*rand.Rand) func() {
	table := s.tables[0]
	table.mu.Lock()
	defer table.mu.Unlock()
	catchUp(s.t, s.standby, s.mysql)
	s.standby.Exec("STOP REPLICA")
	s.loseWrites(table)
	s.mysql.Kill()
	s.promote()
	return s.replaceStandby
}

func (s *soak) failOverPostgres(*rand.Rand) func() {
	table, old := s.tables[len(s.tables)-1], s.postgres
	table.mu.Lock()
	defer table.mu.Unlock()
	s.postgresStandby.Becomes("true", "pg_last_wal_replay_lsn() >= '"+old.Text("pg_current_wal_flush_lsn()")+"'")
	s.postgresStandby.Halt(syscall.SIGINT)
	s.loseWrites(table)
	old.Halt(syscall.SIGQUIT)
	s.postgres = s.postgresStandby
	s.postgres.Start()
	s.postgres.Exec("SELECT pg_promote()")
	s.postgresAlias.LeadTo(s.postgres.Addr)
	return func() {
		require.NoError(s.t, os.RemoveAll(old.Dir))
		s.postgresStandby = s.postgres.StartStandby("standby")
	}
}

func (s *soak) restartPostgres(random *rand.Rand) func() {
	s.postgres.Halt([]syscall.Signal{syscall.SIGINT, syscall.SIGQUIT}[random.IntN(2)])
	return s.postgres.Start
}

// moveRedis leads the address to the other server, which still has the keys from when it last had it.
func (s *soak) moveRedis() {
	servers := s.moved.Load()
	s.moved.Store(&[2]*lab.RedisCache{servers[1], servers[0]})
	s.movedAlias.LeadTo(servers[1].Nodes[0].Addr)
}

func (s *soak) loseCheckpoints() {
	lab.Await(s.t, "the topic to be deleted", func() error {
		client := &kafka.Client{Addr: kafka.TCP(s.links["kafka"][0].Addr), Transport: &kafka.Transport{}, Timeout: 10 * time.Second}
		defer client.Transport.(*kafka.Transport).CloseIdleConnections()
		_, err := client.DeleteTopics(s.t.Context(), &kafka.DeleteTopicsRequest{Topics: []string{"invalidator.checkpoints"}})
		return err
	})
}
