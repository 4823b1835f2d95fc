//go:build e2e

package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

// This file tests that the worker does PostgreSQL no harm, and that PostgreSQL does not stall the worker.

const slots = "SELECT count(*) FROM pg_replication_slots WHERE slot_type = 'logical'"

// blockOf returns the SQL of a report of check, which must have just one block.
func blockOf(t *testing.T, report string) string {
	require.Equal(t, 1, strings.Count(report, "in this order: "), report)
	_, rest, _ := strings.Cut(report, "in this order: ")
	block, _, _ := strings.Cut(rest, "\n")
	return block
}

func TestASlotThatHoldsMoreThanMaxHeldIsDropped(t *testing.T) {
	t.Parallel()
	s := startPostgresShop(t, postgresWithP(t, lab.PostgreSQL), lab.Map{"max_held": "8MiB"})
	mend := spoil(t, s.worker, lab.Map{}, "checkpoints")
	s.db.Exec("CREATE TABLE filler AS SELECT repeat('x', 500) FROM generate_series(1, 30000)")
	s.logs("dropping the slot")
	s.db.Becomes("true", "SELECT coalesce(max(pg_current_wal_lsn() - restart_lsn), 0) < 8e6 FROM pg_replication_slots")
	mend()
	s.cache.Fill("p:100")
	s.heals("p:100", "more than max_held")

	// So does a worker that has never reached its queue.
	s.rest()
	away := lab.Map{"kafka": lab.Map{"brokers": lab.Loopback(lab.Port(t))}}
	s.Configure(settings(s.db.Source().With(lab.Map{"max_held": "8MiB"}), s.cache.Settings(), ruleP).With(away))
	s.Launch()
	s.db.Exec("INSERT INTO filler TABLE filler")
	s.db.Becomes("0", slots)
}

func TestAFirstStartNeedsALimitOnItsSlot(t *testing.T) {
	t.Parallel()
	s := &postgresShop{db: postgresWithP(t, lab.PostgreSQL, "max_slot_wal_keep_size=-1"), cache: redisThatKeeps(t, bystander, unchanged)}
	plain := settings(s.db.Source(), s.cache.Settings(), ruleP)
	s.worker = newWorker(t, plain)
	require.Contains(t, s.run(1, "check"), "set max_slot_wal_keep_size to 20GB, in the parameters of your service")
	s.Launch()
	s.logs("give the source a max_held")
	require.Zero(t, s.Stop())
	require.Equal(t, "0", s.db.Text(slots))

	s.Configure(settings(s.db.Source().With(lab.Map{"max_held": "10GiB"}), s.cache.Settings(), ruleP))
	s.run(0, "check")
	s.Start()
	s.works()

	// With a checkpoint it needs none, not even for a new slot.
	s.rest()
	s.Configure(plain)
	s.db.Exec("SELECT pg_drop_replication_slot('invalidator_db')")
	s.Start()
	s.works()
}

func TestASwitchoverLeavesNoSlotOnTheFormerPrimary(t *testing.T) {
	eachPostgres(t, func(t *testing.T, program lab.Program) {
		former := postgresWithP(t, program)
		next := former.StartStandby("next")
		s := startPostgresShop(t, former, lab.Map{"uri": lab.PostgresURI(former.Addr, next.Addr)})
		former.Halt(syscall.SIGINT)
		next.Exec("SELECT pg_promote()")
		s.db = next
		s.shows("sources.0.problems", "SELECT pg_drop_replication_slot('invalidator_db')")

		former.Write("data/standby.signal", "")
		former.Write("data/postgresql.auto.conf", "primary_conninfo = 'host=127.0.0.1 user=postgres port="+next.Port+"'")
		former.Start()
		former.Becomes("0", slots)
		s.shows("sources.0.problems.0", "")
		s.works()
		require.Equal(t, "1", next.Text(slots))
	})
}

func TestTheBlockThatCheckPrintsCoversLaterTablesAndSetsNoTrap(t *testing.T) {
	eachPostgres(t, func(t *testing.T, program lab.Program) {
		db, cache := servers.Postgres(t, program), redisThatKeeps(t, bystander)
		for i := range 44 {
			db.Exec(fmt.Sprintf("CREATE TABLE p%d (id int PRIMARY KEY, n int); INSERT INTO p%[1]d VALUES (1, 1)", i))
		}
		db.Exec("CREATE TABLE events (id int, n int) PARTITION BY RANGE (id); CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM (0) TO (10)", "CREATE PUBLICATION invalidator")
		w := newWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: "t.*", keys: ["n:{n}"], ignore_gaps: [columns, start]}]`).With(defaults))
		report := w.run(1, "check")
		require.Contains(t, report, "1 error")
		db.Exec(blockOf(t, report))
		require.Contains(t, w.run(0, "check"), "0 errors")
		w.Start()
		cache.Fill("n:" + unwritten)

		n := 1
		follows := func(table, ddl string) {
			n += 2
			keys := []string{fmt.Sprint("n:", n), fmt.Sprint("n:", n+1)}
			db.Exec(ddl, fmt.Sprintf("INSERT INTO %s (id, n) VALUES (%d, %[2]d)", table, n))
			cache.Fill(keys...)
			db.Exec(fmt.Sprintf("UPDATE %s SET n = n + 1 WHERE id = %d", table, n))
			gone(t, cache, keys...)
		}
		follows("later", "CREATE TABLE later (id int PRIMARY KEY, n int)")
		follows("keyless", "CREATE TABLE keyless (id int, n int)")
		follows("p0", "ALTER TABLE p0 ADD twice int GENERATED ALWAYS AS (n * 2) STORED")
		follows("p1", "ALTER TABLE p1 DROP CONSTRAINT p1_pkey")
		follows("events", "CREATE TABLE events_2 PARTITION OF events DEFAULT")
		db.Exec("CREATE TABLE public.unwatched (id int); INSERT INTO unwatched VALUES (1); UPDATE unwatched SET id = 2")
		require.Empty(t, w.settle().DeadLetters)
		require.Empty(t, w.healed())
		kept(t, cache, "n:"+unwritten)

		if program.Dir(t) == lab.PostgreSQL.Dir(t) { // under REPLICA IDENTITY FULL, a virtual column makes every update fail
			db.Exec("ALTER TABLE p2 ADD v int GENERATED ALWAYS AS (n) VIRTUAL; ALTER TABLE events ADD v int GENERATED ALWAYS AS (n) VIRTUAL")
			db.Exec("UPDATE events SET n = 0; UPDATE p2 SET n = 0")
		}
	})
}

func TestAPublishedTableThatRefusesWritesIsAProblemWhileTheWorkerRuns(t *testing.T) {
	t.Parallel()
	db, cache := servers.Postgres(t, lab.PostgreSQL), redisThatKeeps(t, bystander, unchanged)
	db.Exec("CREATE TABLE p (id int PRIMARY KEY); CREATE PUBLICATION invalidator FOR ALL TABLES")
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP))
	w.settle()
	db.Exec("ALTER TABLE p DROP CONSTRAINT p_pkey")
	w.shows("sources.0.problems", "UPDATE and DELETE on t.p fail")
	db.Exec("ALTER TABLE p ADD PRIMARY KEY (id)", "CREATE TABLE unwatched AS SELECT 1 AS id")
	w.shows("sources.0.problems", "UPDATE and DELETE on t.unwatched fail")
	db.Exec(blockOf(t, w.run(1, "check")), "UPDATE unwatched SET id = 2")
	w.run(0, "check")
}

func TestAStandbyThatIsDownStallsNoSlot(t *testing.T) {
	t.Parallel()
	s := startPostgresShop(t, postgresWithP(t, lab.PostgreSQL), nil)
	s.rest()
	// As an earlier release made it.
	conn, err := pgx.Connect(t.Context(), lab.PostgresURI(s.db.Addr)+"?replication=database")
	require.NoError(t, err)
	require.NoError(t, conn.PgConn().Exec(t.Context(), "ALTER_REPLICATION_SLOT invalidator_db (FAILOVER true)").Close())
	require.NoError(t, conn.Close(t.Context()))
	s.db.Exec("SELECT pg_create_physical_replication_slot('away', true)")
	s.db.Set("synchronized_standby_slots", "away")
	s.Start()
	s.works()
	require.Empty(t, s.settle().DeadLetters)

	s.rest()
	s.db.Exec("SELECT pg_drop_replication_slot('invalidator_db')")
	s.Start()
	s.works()
}

func TestTheWorkerKeepsItsConnectionsWhenTheApplicationTakesAllOthers(t *testing.T) {
	t.Parallel()
	db, cache := postgresWithP(t, lab.PostgreSQL, "max_connections=12"), redisThatKeeps(t, bystander, unchanged)
	db.Exec("CREATE TABLE q (id int PRIMARY KEY, p int); INSERT INTO q VALUES (5, 1); ALTER PUBLICATION invalidator ADD TABLE q", "ALTER DATABASE t SET idle_session_timeout = '2s'")
	w := startWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: q, keys: ["q:{id}"], depends_on: [{table: p, match: {id: p}}]}]`))
	w.settle()
	var application *pgx.Conn
	for {
		conn, err := pgx.Connect(t.Context(), "postgres://postgres@"+db.Addr+"/t?idle_session_timeout=0")
		if err != nil {
			require.ErrorContains(t, err, "too many clients")
			break
		}
		defer conn.Close(t.Context())
		application = conn
	}
	run := func(sql string) {
		_, err := application.Exec(t.Context(), sql)
		require.NoError(t, err)
	}
	// A pool gives up a connection after a minute, and the next is then taken. Nor may a broken stream cost any.
	lab.Await(t, "the worker's connections to be old", func() error {
		var old bool
		err := application.QueryRow(t.Context(), `SELECT count(*) >= 3 FROM pg_stat_activity
			WHERE usename = $1 AND backend_type = 'client backend' AND backend_start < now() - interval '72s'`, lab.User).Scan(&old)
		return unless(old, "they are not: %v", err)
	})
	run("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots")
	cache.Fill("q:5")
	run("INSERT INTO p VALUES (1)")
	gone(t, cache, "q:5")
	require.NotContains(t, w.Log(), "too many clients")
	w.shows("dead_letters.0", "")
}

func TestTheTimeoutsOfADatabaseDoNotEndTheStream(t *testing.T) {
	t.Parallel()
	db := postgresWithP(t, lab.PostgreSQL)
	db.Exec("ALTER ROLE " + lab.User + " SET transaction_timeout = '50ms'; ALTER ROLE " + lab.User + " SET statement_timeout = '50ms'")
	s := startPostgresShop(t, db, nil)
	s.cache.Fill("p:200000")
	db.Exec("INSERT INTO p SELECT generate_series(100, 200000)")
	gone(t, s.cache, "p:200000")
	require.NotContains(t, s.Log(), "timeout")
	require.NotContains(t, s.Log(), "kind=history")
}

func TestALostSlotIsAGapThoughALongTransactionHoldsUpTheNext(t *testing.T) {
	t.Parallel()
	db, cache := postgresWithP(t, lab.PostgreSQL), redisThatKeeps(t, bystander)
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(defaults))
	require.Zero(t, w.Stop())
	db.Becomes("0", slots+" AND active")
	long, err := db.DB.Begin(t.Context())
	require.NoError(t, err)
	_, err = long.Exec(t.Context(), "INSERT INTO p VALUES (2)")
	require.NoError(t, err)
	cache.Fill("p:1")
	db.Exec("SELECT pg_drop_replication_slot('invalidator_db')", "INSERT INTO p VALUES (1)")
	w.Launch()
	gone(t, cache, "p:1")
	require.NoError(t, long.Commit(t.Context()))
	w.reaches(2, "invalidator_gaps_total", "kind", "history") // for what has passed since
}

func TestARestoredCopyThatTakesTheDatabasesNameIsAGap(t *testing.T) {
	eachPostgres(t, func(t *testing.T, program lab.Program) {
		s := startPostgresShop(t, postgresWithP(t, program), nil)
		s.rest()
		s.db.DB.Reset()
		admin, err := pgx.Connect(t.Context(), "postgres://postgres@"+s.db.Addr+"/postgres")
		require.NoError(t, err)
		defer admin.Close(t.Context())
		for _, sql := range []string{"CREATE DATABASE restored TEMPLATE t", "ALTER DATABASE t RENAME TO former", "ALTER DATABASE restored RENAME TO t"} {
			_, err := admin.Exec(t.Context(), sql)
			require.NoError(t, err)
		}
		s.cache.Fill("p:100")
		s.Start()
		s.heals("p:100", "is past the position")
		require.Equal(t, "t", s.db.Text("SELECT database FROM pg_replication_slots"))
	})
}

func TestPartitionsThatNoRuleNamesCostNoReadingOfTheCatalogues(t *testing.T) {
	t.Parallel()
	const partitions = 128
	db := postgresWithP(t, lab.PostgreSQL, "log_statement=all")
	db.Exec("CREATE TABLE e (id int PRIMARY KEY) PARTITION BY LIST (id); ALTER PUBLICATION invalidator ADD TABLE e")
	for i := range partitions {
		db.Exec(fmt.Sprintf("CREATE TABLE e_%d PARTITION OF e FOR VALUES IN (%[1]d)", i))
	}
	s := startPostgresShop(t, db, nil)
	readings := func() int { return strings.Count(db.Log(), "WITH RECURSIVE below") }
	before, started := readings(), time.Now()
	require.Positive(t, before)
	for i := range partitions {
		db.Exec("INSERT INTO e VALUES (" + strconv.Itoa(i) + ")")
		s.works()
	}
	require.Less(t, readings()-before, int(time.Since(started).Seconds())+10, "there is one each second, and a few at the start")
}

func TestTheWorkerReadsAPublicationAsTheServerDoes(t *testing.T) {
	eachPostgres(t, func(t *testing.T, program lab.Program) {
		db, cache := servers.Postgres(t, program), lab.StartRedis(t, lab.Redis)
		db.Exec(`CREATE SCHEMA s; CREATE TABLE root (id int PRIMARY KEY) PARTITION BY RANGE (id);
			CREATE TABLE s.mid PARTITION OF root DEFAULT PARTITION BY RANGE (id); CREATE TABLE leaf PARTITION OF s.mid DEFAULT`)
		w := newWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: t.leaf, keys: ["p:{id}"]}]`))
		const filter = " WHERE (id > 5)"
		for _, viaRoot := range []string{"false", "true"} {
			layouts := []string{"", "FOR ALL TABLES", "FOR TABLE root, leaf" + filter, "FOR TABLES IN SCHEMA s, TABLE leaf" + filter, "FOR TABLES IN SCHEMA t, TABLE leaf" + filter}
			if viaRoot == "true" {
				layouts = append(layouts, "FOR TABLE root"+filter+", leaf", "FOR TABLE root, s.mid"+filter, "FOR TABLES IN SCHEMA t, TABLE s.mid"+filter)
			}
			for _, layout := range layouts {
				db.Exec("DROP PUBLICATION IF EXISTS invalidator; CREATE PUBLICATION invalidator " + layout + " WITH (publish_via_partition_root = " + viaRoot + ")")
				db.Exec("SELECT pg_create_logical_replication_slot('truth', 'pgoutput')", "INSERT INTO root VALUES (1); DELETE FROM root")
				sent := db.Text("SELECT count(*) > 0 FROM pg_logical_slot_get_binary_changes('truth', NULL, NULL, 'proto_version', '1', 'publication_names', 'invalidator') WHERE get_byte(data, 0) = ascii('I')")
				db.Exec("SELECT pg_drop_replication_slot('truth')")
				printed, _ := w.Command("check").Output() // its status is not what is asked
				require.Equal(t, sent == "false", strings.Contains(string(printed), "every write to it is a gap"), "%s, via the root: %s\n%s", layout, viaRoot, printed)
			}
		}
	})
}

func TestReplayTakesFromTheLogOfDeletesWhatTheSlotNoLongerHas(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		s := &postgresShop{db: postgresWithP(t, lab.PostgreSQL), cache: redisThatKeeps(t, bystander, unchanged)}
		config := settings(s.db.Source(), s.cache.Settings(), ruleP).With(queue)
		s.worker = startWorker(t, config)
		s.works()
		s.settle()
		s.db.Exec("CREATE TABLE unwatched ()") // a replay may take the change that lies right at its position, too
		position := s.settle().Sources[0].Position
		s.works()
		s.settle()
		s.slotPasses(s.db.Text("pg_current_wal_lsn()"))
		s.cache.Fill("p:1", "p:2")
		require.Contains(t, s.run(0, "replay", "--from", position), "0 gaps")
		require.Equal(t, []string{"p:1"}, s.cache.Present("p:1", "p:2"))

		s.rest()
		afterCheckpoint := s.db.Text(`to_char(clock_timestamp() AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')`)
		unread := s.write()
		require.Contains(t, s.run(0, "replay", "--from", afterCheckpoint), "1 change, 1 key, 0 gaps")
		require.Equal(t, []string{"p:1"}, s.cache.Present("p:1", unread))
		s.cache.Fill("p:2", unread)
		require.Contains(t, s.run(0, "replay", "--from", "15m"), "0 gaps")
		require.Empty(t, s.cache.Present("p:1", "p:2", unread))

		require.Contains(t, s.run(1, "replay", "--from", "0/1"), "not known to reach back")
		s.Configure(config.With(lab.Map{"rules": parse(`[{name: r, table: t.p, keys: ["mended:{id}"]}]`)}))
		require.Contains(t, s.run(1, "replay", "--from", "15m"), "the rules as they were then")
	})
}

// Neither service runs here. Each is stood in for by the one thing that the worker asks of it.
func TestCitusIsRefusedAndARestartOfNeonIsNoGap(t *testing.T) {
	t.Parallel()
	s := startPostgresShop(t, postgresWithP(t, lab.PostgreSQL, "neon.timeline_id=4f1d", "allow_system_table_mods=on"), nil)
	s.rest()
	s.db.Exec("SELECT pg_stat_reset_shared('archiver')")
	s.Start()
	s.works()
	require.Empty(t, s.settle().DeadLetters)

	s.db.Exec("CREATE TABLE pg_catalog.pg_dist_partition AS SELECT 'p'::regclass AS logicalrelid; GRANT SELECT ON pg_dist_partition TO PUBLIC")
	require.Contains(t, s.run(1, "check"), "a distributed table has no rows in the coordinator's log")
	s.shows("sources.0.problems", "Citus")
}
