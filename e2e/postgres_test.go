//go:build e2e

package e2e

import (
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/sources"
)

func eachPostgres(t *testing.T, test func(t *testing.T, program lab.Program)) {
	t.Parallel()
	t.Run("18", func(t *testing.T) { t.Parallel(); test(t, lab.PostgreSQL) })
	t.Run("15", func(t *testing.T) { t.Parallel(); test(t, lab.PostgreSQL15) })
}

// postgresWithP starts PostgreSQL with the table of ruleP, and publishes that.
func postgresWithP(t *testing.T, program lab.Program, settings ...string) *lab.Postgres {
	db := servers.Postgres(t, program, settings...)
	db.Exec("CREATE TABLE p (id int PRIMARY KEY, n int DEFAULT 0); CREATE PUBLICATION invalidator FOR TABLE p")
	return db
}

// A postgresShop is a worker that follows the table p, and parks its gaps.
type postgresShop struct {
	worker
	db    *lab.Postgres
	cache *lab.RedisCache
	rows  int
}

func startPostgresShop(t *testing.T, db *lab.Postgres, source lab.Map) *postgresShop {
	s := &postgresShop{db: db, cache: redisThatKeeps(t, bystander)}
	s.worker = startWorker(t, settings(db.Source().With(source), s.cache.Settings(), ruleP))
	s.works()
	return s
}

// write caches the key of a new row, and writes the row.
func (s *postgresShop) write() (key string) {
	s.rows++
	key = fmt.Sprint("p:", s.rows)
	s.cache.Fill(key)
	s.db.Exec(fmt.Sprint("INSERT INTO p VALUES (", s.rows, ")"))
	return key
}

func (s *postgresShop) works() { s.t.Helper(); gone(s.t, s.cache, s.write()) }

// heals expects a gap whose purge takes a key, and a worker that goes on.
func (s *postgresShop) heals(key, reason string) {
	s.t.Helper()
	// The log has the first reason of several that come at once, and the dead letter has the last.
	lab.Await(s.t, "a gap that says "+reason, func() error {
		return unless(strings.Contains(s.parked("history")[0].Reason+s.Log(), reason), "there is none")
	})
	s.settle()
	s.run(0, "dead-letters", "retry")
	gone(s.t, s.cache, key)
	s.works()
}

// rest stops the worker, and waits for the server to notice.
func (s *postgresShop) rest() {
	require.Zero(s.t, s.Stop())
	s.db.Becomes("0", "SELECT count(*) FROM pg_replication_slots WHERE active")
}

func (s *postgresShop) slotPasses(lsn string) {
	s.db.Becomes("true", "SELECT confirmed_flush_lsn >= '"+lsn+"' FROM pg_replication_slots WHERE slot_name LIKE '%\\_db'")
}

func TestASlotThatHasPassedChangesIsAGap(t *testing.T) {
	eachPostgres(t, func(t *testing.T, program lab.Program) {
		s := startPostgresShop(t, postgresWithP(t, program, "max_slot_wal_keep_size=1MB"), nil)
		const drop = "SELECT pg_drop_replication_slot('invalidator_db')"
		for _, harm := range [][]string{
			{drop},
			{drop, "SELECT pg_create_logical_replication_slot('invalidator_db', 'pgoutput')"},
			{"SELECT pg_replication_slot_advance('invalidator_db', pg_current_wal_lsn())"},
			{"CREATE TABLE filler AS SELECT repeat('x', 500) FROM generate_series(1, 10000)", "CHECKPOINT"},
		} {
			s.rest()
			key := s.write()
			s.db.Exec(harm...)
			require.Contains(t, s.run(1, "check"), "the saved position is lost")
			s.Start()
			s.heals(key, "is past the position")
		}
		require.Contains(t, s.db.Log(), "invalidating", "the last harm")
	})
}

func TestASlotIsConfirmedOnlyUpToTheStoredCheckpoint(t *testing.T) {
	t.Parallel()
	s := startPostgresShop(t, postgresWithP(t, lab.PostgreSQL), nil)
	mend := spoil(t, s.worker, lab.Map{}, "checkpoints")
	s.works()
	s.shows("sources.0.unsaved", "cannot be saved")
	before := s.db.Text("pg_current_wal_lsn()")
	s.works()
	replied := s.db.Text("now() + interval '2s'")
	s.db.Becomes("true", "SELECT reply_time > '"+replied+"' FROM pg_stat_replication")
	require.Equal(t, "true", s.db.Text("SELECT confirmed_flush_lsn <= '"+before+"' FROM pg_replication_slots"))
	mend()
	s.slotPasses(s.db.Text("pg_current_wal_lsn()"))
}

func TestASlotFollowsOtherWritesAndGoesWithItsSource(t *testing.T) {
	eachPostgres(t, func(t *testing.T, program lab.Program) {
		s := startPostgresShop(t, postgresWithP(t, program), nil)
		s.reaches(1, "invalidator_source_held_bytes")
		s.db.Exec("CREATE TABLE unpublished AS SELECT 1", "CREATE DATABASE other")
		s.slotPasses(s.db.Text("pg_current_wal_lsn()"))

		require.Contains(t, s.run(1, "checkpoint", "forget", "db"), "stop its workers first")

		s.rest()
		key := s.write()
		s.Configure(settings(nil, s.cache.Settings(), ruleP).With(lab.Map{"sources": lab.Map{"New-name": s.db.Source()}}))
		s.Start()
		gone(t, s.cache, key)
		require.Empty(t, s.settle().DeadLetters)
		require.Equal(t, "invalidator_new_name", s.db.Text("SELECT slot_name FROM pg_replication_slots"))
		s.rest()
		s.run(0, "checkpoint", "forget", "New-name")
		require.Empty(t, s.db.Text("SELECT slot_name FROM pg_replication_slots"))
	})
}

func TestAFastShutdownWaitsForNoWorkerAndIsNoGap(t *testing.T) {
	eachPostgres(t, func(t *testing.T, program lab.Program) {
		db, cache := postgresWithP(t, program), redisThatKeeps(t, bystander, unchanged)
		w := startWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: t.p, keys: ["p:{id}", "{id|sha256}{id|sha1}{id|md5}"]}]`).With(lab.Map{"queue_limit": "8MiB"}))
		cache.Fill("p:1", "p:100000")
		cache.Nodes[0].Signal(syscall.SIGSTOP)
		db.Exec("INSERT INTO p SELECT generate_series(1, 100000)")
		w.reaches(1, "invalidator_cache_waiting_seconds")
		db.Signal(syscall.SIGINT)
		lab.Await(t, "the server to stop", func() error { return unless(strings.Contains(db.Log(), "database system is shut down"), "it runs") })
		require.NotContains(t, db.Log(), "replication timeout")
		db.Halt(syscall.SIGINT)
		db.Start()
		cache.Nodes[0].Signal(syscall.SIGCONT)
		gone(t, cache, "p:1", "p:100000")
		require.Empty(t, w.settle().DeadLetters)
	})
}

func TestACommitThatWaitsForAStandbyIsDeletedOnceItIsReadable(t *testing.T) {
	eachPostgres(t, func(t *testing.T, program lab.Program) {
		s := startPostgresShop(t, postgresWithP(t, program), nil)
		s.db.Set("synchronous_standby_names", "*")
		s.db.Becomes("0/0", "SELECT coalesce(max(flush_lsn), '0/0') FROM pg_stat_replication")
		var writing sync.WaitGroup
		writing.Go(func() {
			_, err := s.db.DB.Exec(t.Context(), "UPDATE p SET n = 1")
			assert.NoError(t, err)
		})
		const waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
		s.db.Becomes("1", waiting)
		refill := func() { s.cache.Client.SetNX(t.Context(), "p:1", s.db.Text("SELECT n FROM p"), 0) }
		lab.Await(t, "the worker to name the wait", func() error {
			refill()
			return unless(strings.Contains(s.Log(), "not readable yet"), "it has not")
		})
		refill()
		require.Equal(t, "1", s.db.Text(waiting), "the worker must not count as the standby")
		s.db.Set("synchronous_standby_names", "")
		writing.Wait()
		gone(t, s.cache, "p:1")
		require.Empty(t, s.settle().DeadLetters)
		s.slotPasses(s.db.Text("pg_current_wal_lsn()"))
	})
}

func TestASlotMovesThoughTheWorkerMayNotConfirm(t *testing.T) {
	t.Parallel()
	s := startPostgresShop(t, postgresWithP(t, lab.PostgreSQL, "synchronous_standby_names=*", "synchronous_commit=local"), nil)
	s.works()
	s.slotPasses(s.db.Text("pg_current_wal_lsn()"))
	s.works()
	require.Empty(t, s.settle().DeadLetters)
}

func TestAFailoverOfPostgresIsAGap(t *testing.T) {
	eachPostgres(t, func(t *testing.T, program lab.Program) {
		primary := postgresWithP(t, program)
		standby := primary.StartStandby("standby")
		s := startPostgresShop(t, primary, lab.Map{"uri": lab.PostgresURI(standby.Addr, primary.Addr), "wait_for_replicas": standby.Addr})

		standby.Exec("SELECT pg_wal_replay_pause()")
		standby.Becomes("paused", "pg_get_wal_replay_pause_state()")
		key := s.write()
		gone(t, s.cache, key)
		s.shows("sources.#(replica_seconds>2).name", "db")
		s.cache.Fill(key) // from the replica, after the last repeat
		standby.Exec("SELECT pg_wal_replay_resume()")
		gone(t, s.cache, key)
		require.Empty(t, s.settle().DeadLetters)

		standby.Halt(syscall.SIGINT)
		lost := s.write()
		gone(t, s.cache, lost)
		primary.Halt(syscall.SIGQUIT)
		standby.Start()
		standby.Exec("SELECT pg_promote()")
		s.db = standby
		s.cache.Fill(lost) // as a reader of the old primary did
		s.heals(lost, "new timeline")
		s.shows("sources.0.problems", "SELECT pg_drop_replication_slot('invalidator_db')")
	})
}

func TestARestoreOfPostgresIsAGap(t *testing.T) {
	eachPostgres(t, func(t *testing.T, program lab.Program) {
		s := startPostgresShop(t, postgresWithP(t, program), nil)
		for reason, c := range map[string]struct {
			stop  syscall.Signal
			after string
		}{
			"recovered from a crash":  {syscall.SIGQUIT, ""},
			"past the end of the log": {syscall.SIGINT, ""},
			"is no longer in the log": {syscall.SIGINT, "INSERT INTO p SELECT generate_series(1000, 50000); DELETE FROM p WHERE id >= 1000"},
		} {
			s.rest()
			s.db.Halt(c.stop)
			backup := filepath.Join(t.TempDir(), "data")
			lab.Output(t, exec.Command("cp", "-a", s.db.Data(), backup))
			s.db.Start()
			s.Start()
			if c.stop == syscall.SIGQUIT {
				s.heals("none", reason)
			}
			s.db.Exec("CREATE TABLE filler AS SELECT generate_series(1, 5000)")
			lost := s.write()
			s.settle()
			s.rest()
			s.cache.Fill(lost)
			s.db.Halt(syscall.SIGINT)
			require.NoError(t, os.RemoveAll(s.db.Data()))
			lab.Output(t, exec.Command("cp", "-a", backup, s.db.Data()))
			s.db.Start()
			s.db.Exec(c.after, "DROP TABLE IF EXISTS filler")
			s.Start()
			s.heals(lost, reason)
		}
	})
}

func TestWhatPostgresDoesNotLogIsAGap(t *testing.T) {
	const parted = "CREATE TABLE $ (id int PRIMARY KEY, n int) PARTITION BY RANGE (id); CREATE TABLE $_1 PARTITION OF $ FOR VALUES FROM (0) TO (10)"
	const plain, leave, back = "CREATE TABLE $ (id int PRIMARY KEY, n int)", "ALTER PUBLICATION invalidator DROP TABLE $", "ALTER PUBLICATION invalidator ADD TABLE $"
	harms := map[string]struct{ setup, steps, kind string }{
		"rewritten":    {plain, "ALTER TABLE $ ALTER n TYPE int USING n * 100", "alter"},
		"widened":      {plain, "ALTER TABLE $ ADD m int DEFAULT 5", "columns"},
		"relabelled":   {"CREATE TYPE $_t AS ENUM ('a'); CREATE TABLE $ (id int PRIMARY KEY, n $_t[])", "ALTER TYPE $_t RENAME VALUE 'a' TO 'b'", "alter"},
		"renamed":      {plain, "ALTER TABLE $ RENAME TO $_old", "rename"},
		"swapped":      {plain, "ALTER TABLE $ RENAME TO $_old | ALTER TABLE $_old RENAME TO $", "rename"},
		"dropped":      {plain, "DROP TABLE $", "truncate"},
		"remade":       {plain, "DROP TABLE $; " + plain + "; " + back, "rename"},
		"away":         {plain, leave + " | DELETE FROM $ | " + back, "history"},
		"left":         {plain, leave, "history"},
		"filtered":     {plain, leave + "; " + back + " WHERE (id > 5)", "history"},
		"truncated":    {parted, "TRUNCATE $_1", "truncate"},
		"detached":     {parted, "ALTER TABLE $ DETACH PARTITION $_1", "truncate"},
		"attached":     {parted, "CREATE TABLE $_2 (LIKE $); INSERT INTO $_2 VALUES (11); ALTER TABLE $ ATTACH PARTITION $_2 DEFAULT", "rename"},
		"unlogged":     {parted, "ALTER TABLE $_1 SET UNLOGGED", "history"},
		"relogged":     {parted, "ALTER TABLE $_1 SET UNLOGGED; UPDATE $ SET n = 2; ALTER TABLE $_1 SET LOGGED", "truncate"},
		"inherited":    {plain, "CREATE TABLE $_1 () INHERITS ($)", "history"},
		"not_involved": {plain, "ANALYZE $", ""},
	}
	eachPostgres(t, func(t *testing.T, program lab.Program) {
		// Under a root, not even the TRUNCATE of a partition is sent.
		db, cache := servers.Postgres(t, program), redisThatKeeps(t, bystander)
		db.Exec("CREATE PUBLICATION invalidator WITH (publish_via_partition_root)")
		run := func(sql, table string) { db.Exec(strings.Split(strings.ReplaceAll(sql, "$", table), "|")...) }
		var rules []lab.Map
		want := map[string]string{}
		for name, harm := range harms {
			for _, table := range []string{name + "_running", name + "_stopped"} {
				run(harm.setup+"; INSERT INTO $ VALUES (1);"+back, table)
				rules = append(rules, lab.Map{"name": table, "table": table, "keys": table + ":{id}"})
				if harm.kind != "" {
					want[table] = harm.kind
				}
			}
		}
		w := startWorker(t, settings(db.Source(), cache.Settings(), "").With(lab.Map{"rules": rules}))
		for name, harm := range harms {
			run(harm.steps, name+"_running")
		}
		w.logs("rule=rewritten_running")
		require.Zero(t, w.Stop())
		for name, harm := range harms {
			run(harm.steps, name+"_stopped")
		}
		w.Start()
		lab.Await(t, "the gaps", func() error {
			have, others := map[string]string{}, []status.Letter(nil)
			for _, l := range w.settle().DeadLetters {
				have[l.Rule] = string(l.Kind)
				if want[l.Rule] != string(l.Kind) {
					others = append(others, l)
				}
			}
			return unless(others == nil && len(have) == len(want), "%d of %d rules have one; unexpected are %v", len(have), len(want), others)
		})
		w.shows("sources.0.problems", `ADD TABLE ONLY \"t\".\"left_stopped\"`)

		// Even a table that the log lacks does not stay stale.
		w.run(0, "dead-letters", "retry")
		db.Exec("UPDATE left_running SET n = 5")
		w.shows(`dead_letters.#(rule=="left_running").reason`, "not in the publication")
	})
}

func TestAPublicationThatIsMissingIsWaitedForAndThenAGap(t *testing.T) {
	eachPostgres(t, func(t *testing.T, program lab.Program) {
		const create = "CREATE PUBLICATION invalidator FOR TABLE p"
		s := &postgresShop{db: postgresWithP(t, program), cache: redisThatKeeps(t, bystander)}
		s.db.Exec("DROP PUBLICATION invalidator")
		writer, err := s.db.DB.Begin(t.Context())
		require.NoError(t, err)
		_, err = writer.Exec(t.Context(), "CREATE TABLE other ()")
		require.NoError(t, err)
		s.worker = newWorker(t, settings(s.db.Source(), s.cache.Settings(), ruleP))
		s.Launch()
		s.logs("CREATE PUBLICATION")
		s.db.Exec(create)
		s.logs(fmt.Sprint("the open transaction of process ", writer.Conn().PgConn().PID()))
		require.NoError(t, writer.Commit(t.Context()))
		s.AwaitReady()
		s.works()

		s.rest()
		s.db.Exec("DROP PUBLICATION invalidator")
		key := s.write()
		s.db.Exec(create)
		s.Start()
		s.heals(key, "the publication did not exist")

		s.db.Exec("ALTER PUBLICATION invalidator SET (publish = 'insert')")
		s.parked("history")
		require.Contains(t, s.run(1, "check"), "SET (publish = 'insert, update, delete, truncate')")
	})
}

func TestTheStatementsOfInitAndCheckLeaveEveryTableWritable(t *testing.T) {
	eachPostgres(t, func(t *testing.T, program lab.Program) {
		db, cache := servers.Postgres(t, program), redisThatKeeps(t, bystander, unchanged)
		tables := map[string]string{
			"keyless": "(id int, n int)", "deferred": "(id int PRIMARY KEY DEFERRABLE, n int)", "unindexed": "(id int NOT NULL, n int)", "filtered": "(id int PRIMARY KEY, n int)",
			"listed": "(id int PRIMARY KEY, n int)", "computed": "(id int PRIMARY KEY, n int UNIQUE, m int GENERATED ALWAYS AS (n) STORED)",
		}
		var rules []lab.Map
		for name, columns := range tables {
			db.Exec("CREATE TABLE public." + name + columns + "; INSERT INTO " + name + " VALUES (1, 1)")
			rules = append(rules, lab.Map{"name": name, "table": name, "keys": name + ":{n}"})
		}
		db.Exec("CREATE UNIQUE INDEX i ON unindexed (id); ALTER TABLE unindexed REPLICA IDENTITY USING INDEX i; DROP INDEX i; ALTER TABLE listed REPLICA IDENTITY FULL")

		w := newWorker(t, lab.Map{})
		require.NoError(t, os.Remove(w.Path("invalidator.yaml")))
		_, statements, _ := strings.Cut(w.run(0, "init", "--database", lab.PostgresURI(db.Addr), "--cache", "redis://"+cache.Nodes[0].Addr+"/1"), "in this order:")
		require.NotContains(t, read(t, w.Path("invalidator.yaml")), lab.Password)
		for statement := range strings.Lines(statements) {
			db.Exec(statement, "UPDATE computed SET n = 1; UPDATE deferred SET n = 1")
		}
		w.Cmd.Env = append(w.Cmd.Env, "POSTGRES_URI="+lab.PostgresURI(db.Addr))
		w.run(0, "test")
		require.NotContains(t, w.run(0, "check"), "ALTER TABLE")

		db.Exec("DROP PUBLICATION invalidator; ALTER TABLE deferred REPLICA IDENTITY DEFAULT",
			"CREATE PUBLICATION invalidator FOR TABLE keyless, deferred, unindexed, filtered WHERE (n > 0), listed (id)")
		w.Configure(settings(lab.Map{"type": "postgres", "uri": lab.PostgresURI(db.Addr)}, cache.Settings(), "").With(lab.Map{"rules": rules}))
		report := w.run(1, "check")
		for _, name := range []string{"keyless", "deferred", "unindexed", "filtered", "listed"} {
			_, err := db.DB.Exec(t.Context(), "UPDATE "+name+" SET n = 1")
			require.Error(t, err, name)
			require.Contains(t, report, "UPDATE and DELETE on public."+name+" fail")
		}
		db.Exec(blockOf(t, report))
		w.run(0, "check")
		w.Start()
		for name := range tables {
			cache.Fill(name+":1", name+":2")
			db.Exec("UPDATE " + name + " SET n = 2")
			gone(t, cache, name+":1", name+":2")
		}
		require.Empty(t, w.settle().DeadLetters)
	})
}

func TestTheCommandsWorkOnPostgresAndLeaveItsSlotAlone(t *testing.T) {
	t.Parallel()
	certs := lab.NewCerts(t)
	db := postgresWithP(t, lab.PostgreSQL, "ssl=on", "ssl_cert_file="+certs.Cert, "ssl_key_file="+certs.Key)
	db.Write("data/pg_hba.conf", "host all postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n")
	db.Exec("SELECT pg_reload_conf()")
	s := &postgresShop{db: db, cache: redisThatKeeps(t, bystander)}
	source := lab.Map{"type": "postgres", "uri_file": db.Write("uri", lab.PostgresURI(db.Addr)+"?sslmode=disable\n"), "tls": lab.Map{"ca_file": certs.CA}}
	config := settings(source, s.cache.Settings(), `[{name: r, table: t.p, keys: [{key: "p:{id}", audit: {compare: {n: n}}}]}]`).With(onKafka(t))
	leader := startWorker(t, config)
	s.worker = startWorker(t, config)
	s.works()

	db.Exec("ALTER ROLE " + lab.User + " PASSWORD 'rotated-secret'")
	db.Write("uri", strings.Replace(lab.PostgresURI(db.Addr), lab.Password, "rotated-secret", 1))
	db.Exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '" + lab.User + "'")
	leader.Kill()
	s.works()

	tail := lab.NewProcess(t)
	tail.Cmd = s.Command("tail")
	tail.Ready = func() error { return unless(strings.Contains(tail.Log(), "tailing"), "it is not tailing") }
	tail.Start()
	key := s.write()
	lab.Await(t, "tail to show the key", func() error { return unless(strings.Contains(tail.Log(), key), "it does not") })
	require.Zero(t, tail.Stop())
	require.Empty(t, s.settle().DeadLetters)
	s.cache.Store("p:1", `{"n": 0}`)
	require.Contains(t, s.run(0, "audit"), "0 of 1 cached value stale")
	s.run(0, "purge", "--rule", "r")
	gone(t, s.cache, "p:1")

	s.rest()
	from, key := db.Text("pg_current_wal_lsn()"), s.write()
	s.run(0, "replay", "--from", from)
	gone(t, s.cache, key)
	s.cache.Fill(key)
	s.Start()
	gone(t, s.cache, key)
	require.Empty(t, s.settle().DeadLetters)
	db.Becomes("1", "SELECT count(*) FROM pg_replication_slots")
	require.NotContains(t, s.Log(), "rotated-secret")
}

func TestInitWorksRulesAndJoinsOutFromACacheOfPostgres(t *testing.T) {
	t.Parallel()
	db, cache := servers.Postgres(t, lab.PostgreSQL), lab.StartRedis(t, lab.Redis)
	db.Exec(`CREATE TABLE public.brands (id uuid PRIMARY KEY, name text);
		CREATE TABLE public.goods (id smallint PRIMARY KEY, brand uuid REFERENCES brands, name text, made date UNIQUE);
		INSERT INTO brands SELECT md5(n::text)::uuid, 'Brand ' || left(md5('b' || n), 8) FROM generate_series(0, 9) n;
		INSERT INTO goods SELECT n, md5((n % 10)::text)::uuid, 'Good ' || left(md5('g' || n), 8), '2026-01-01'::date + n FROM generate_series(1, 40) n`)
	for id := 1; id <= 40; id++ {
		cache.Store(fmt.Sprint("good:", id), db.Text(fmt.Sprint("SELECT json_build_array(g.name, b.name) FROM goods g JOIN brands b ON b.id = brand WHERE g.id = ", id)))
		cache.Store(fmt.Sprint("visit:", 70_000+id), "too large for the column")
	}
	w := newWorker(t, lab.Map{})
	require.NoError(t, os.Remove(w.Path("invalidator.yaml")))
	w.Cmd.Env = append(w.Cmd.Env, "PGPASSWORD="+lab.Password, "INVALIDATOR_HTTP_LISTEN="+w.Addr)
	printed := w.run(0, "init", "--from-cache", "--database", "postgres://"+lab.User+"@"+db.Addr+"/t", "--cache", "redis://"+cache.Nodes[0].Addr)
	_, statements, _ := strings.Cut(printed, "in this order:")
	db.Exec(statements)
	w.Start()
	db.Exec("UPDATE brands SET name = 'renamed' WHERE id = md5('3')::uuid", "DELETE FROM goods WHERE id = 4")
	gone(t, cache, "good:3", "good:13", "good:4")
	kept(t, cache, "good:5", "visit:70003")
	w.shows("healed.0", "")
}

func TestEveryTypeOfPostgresGivesOneValueFromTheLogAndFromAQuery(t *testing.T) {
	samples := map[string]string{
		"bool": "t", "bytea": `\x00ff5c`, "char": "c", "name": "n", "int2": "-1", "int4": "7", "int8": "9007199254740993", "oid": "4000000000", "text": `a"b\ é,{}`, "bpchar": "b  ", "varchar": "",
		"float4": "0.1", "float8": "0.30000000000000004", "numeric": "10.50", "money": "-1234.5", "bit": "1", "varbit": "101", "uuid": "550e8400-e29b-41d4-a716-44665544000A",
		"date": "2026-01-02", "time": "03:04:05.25", "timetz": "03:04:05+05:30", "timestamp": "2026-01-02 03:04:05.1", "timestamptz": "2026-01-02 03:04:05.1+09", "interval": "1 day 2 hours",
		"json": `[1, "a"]`, "jsonb": `"s"`, "jsonpath": "$.a", "xml": "<a/>", "inet": "10.0.0.1/8", "cidr": "10.0.0.0/8", "macaddr": "08:00:2b:01:02:03", "macaddr8": "08:00:2b:01:02:03:04:05",
		"point": "(1,2)", "lseg": "[(1,2),(3,4)]", "path": "[(1,2),(3,4)]", "box": "(1,2),(3,4)", "polygon": "((1,2),(3,4),(5,0))", "line": "{1,2,3}", "circle": "<(1,2),3>",
		"tsvector": "a b", "tsquery": "a & b", "pg_lsn": "1/A", "tid": "(1,2)", "xid": "5", "xid8": "5", "cid": "5", "pg_snapshot": "10:20:15", "txid_snapshot": "10:20:15",
		"int2vector": "1 2", "oidvector": "1 2", "refcursor": "c", "aclitem": "postgres=r/postgres", "int4range": "[1,5)", "int8range": "[1,5)", "numrange": "[1.5,2)",
		"daterange": "[2026-01-02,)", "tsrange": "[2026-01-02,)", "tstzrange": "[2026-01-02 00:00+09,)", "int4multirange": "{[1,5)}", "int8multirange": "{[1,5)}", "nummultirange": "{[1,5)}",
		"datemultirange": "{[2026-01-02,)}", "tsmultirange": "{[2026-01-02,)}", "tstzmultirange": "{[2026-01-02 00:00+09,)}",
		"mood": "so so", "moment": "infinity", "numbers": "{{1,2},{NULL,4}}", "pair": "(1,2026-01-02)",
	}
	spelt := map[string]string{
		"bool": "true", "bytea": "\x00\xff\\", "numeric": "10.50", "money": "-1234.50", "bit": "true", "varbit": "5", "uuid": "550e8400-e29b-41d4-a716-44665544000a", "date": "2026-01-02", "timetz": "21:34:05Z",
		"timestamp": "2026-01-02 03:04:05.1", "timestamptz": "2026-01-01 19:04:05.1", "interval": "1 day 02:00:00", "float8": "0.30000000000000004", "jsonb": "s", "moment": "infinity", "text": samples["text"],
	}
	eachPostgres(t, func(t *testing.T, program lab.Program) {
		db := servers.Postgres(t, program)
		for name := range strings.FieldsSeq(db.Text(`SELECT string_agg(typname, ' ') FROM pg_type WHERE typtype IN ('b', 'r', 'm') AND typarray <> 0 AND typname !~ '^reg|^gts'`)) {
			require.Contains(t, samples, name, "a built-in type")
		}
		db.Exec(`CREATE TYPE mood AS ENUM ('so so'); CREATE DOMAIN moment AS timestamptz; CREATE DOMAIN numbers AS int[]; CREATE TYPE pair AS (n int, d date); CREATE PUBLICATION invalidator FOR ALL TABLES`)
		var fields, columns, values []string
		for name, sample := range samples {
			quoted := pgx.Identifier{name}.Sanitize()
			literal := "'" + sample + "'::" + quoted
			fields, columns = append(fields, name, name+"_array"), append(columns, quoted+" "+quoted, name+"_array "+quoted+"[]")
			values = append(values, literal, map[bool]string{true: "NULL", false: "ARRAY[" + literal + ", NULL::" + quoted + "]"}[strings.HasSuffix(name, "2vector") || name == "oidvector"])
		}
		db.Exec("CREATE TABLE p (" + strings.Join(columns, ", ") + ")")
		for setting := range strings.SplitSeq("DateStyle = 'SQL, DMY'; TimeZone = 'Asia/Tokyo'; bytea_output = escape; extra_float_digits = -5; IntervalStyle = iso_8601; client_encoding = LATIN1", ";") {
			db.Exec("ALTER DATABASE t SET " + setting)
		}
		cfg := loadConfig(t, settings(db.Source().With(lab.Map{"timezone": "Europe/Paris"}), lab.Map{"type": "redis", "addresses": "127.0.0.1:1"}, ruleP))
		source, err := system.OpenSource(cfg.Sources["db"], sources.Watches{{Table: tableP, Fields: fields}}, slog.New(slog.DiscardHandler), nil)
		require.NoError(t, err)
		defer source.Close()
		var logged []sources.Value
		write := sync.OnceFunc(func() { db.Exec("SET client_encoding = UTF8", "INSERT INTO p VALUES ("+strings.Join(values, ", ")+")") })
		require.ErrorIs(t, source.Stream(t.Context(), sources.Range{}, func(b sources.Batch) error {
			write()
			if len(b.Changes) == 0 {
				return nil
			}
			logged = slices.Clone(b.Changes[0].After)
			return errEnough
		}), errEnough)
		reader := source.(sources.Reader)
		rows, err := sources.Collect(t.Context(), reader, sources.Query{Table: tableP, Fields: fields, Limit: 1})
		require.NoError(t, err)
		for i, name := range fields {
			assert.Equal(t, rows[0][i], logged[i], name)
			assert.NotEqual(t, sources.Unknown, logged[i].Kind, name)
			if want, ok := spelt[name]; ok {
				assert.Equal(t, want, logged[i].Text, name)
				assert.Equal(t, []sources.Value{logged[i], {Kind: sources.Null}}, logged[i+1].Items, name)
			}
		}
		for _, name := range strings.Fields("bool bytea int8 text bpchar numeric uuid date time timestamp timestamptz interval inet mood moment jsonb") {
			for _, column := range []string{name, name + "_array"} {
				if column != "jsonb_array" {
					found, err := sources.Collect(t.Context(), reader, sources.Query{Table: tableP, Match: []string{column}, Limit: 2},
						[]sources.Value{logged[slices.Index(fields, name)]}, []sources.Value{{Kind: sources.Text, Text: "no \x00 such"}})
					assert.NoError(t, err, column)
					assert.Len(t, found, 1, column)
				}
			}
		}
	})
}
