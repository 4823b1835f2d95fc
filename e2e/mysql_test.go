//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

// commitUnseen inserts a row under semi-synchronous replication. With no replica to
// acknowledge it, the commit is logged and sent, but not visible.
func commitUnseen(db *lab.MySQL, id int) <-chan error {
	return holdCommit(db, fmt.Sprintf("INSERT INTO p (id) VALUES (%d)", id))
}

func holdCommit(db *lab.MySQL, statement string) <-chan error {
	db.Exec(`INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so';
		SET GLOBAL rpl_semi_sync_source_timeout = 600000, GLOBAL rpl_semi_sync_source_enabled = ON`)
	committed := make(chan error, 1)
	go func() {
		_, err := db.DB.Exec(statement)
		committed <- err
	}()
	return committed
}

func TestTheFirstDeleteWaitsUntilTheChangeIsReadable(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(lab.Map{"delete_again_after": []string{}}))
	cache.Fill("p:1")
	committed := commitUnseen(db, 1)
	w.logs("a logged commit is not readable yet")
	require.Equal(t, "0", db.Text("SELECT COUNT(*) FROM p"))
	kept(t, cache, "p:1")

	db.Exec("SET GLOBAL rpl_semi_sync_source_enabled = OFF")
	require.NoError(t, <-committed)
	gone(t, cache, "p:1")
}

func TestTwoMillionRowsInOneTransactionFitIn200MiB(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		const rows = 2_000_000
		db, cache := mysqlWithP(t, "--net-write-timeout=1"), redisThatKeeps(t, bystander, unchanged)
		db.Exec("ALTER TABLE p ADD filler CHAR(30) DEFAULT 'xxxxxxxxxxxxxxxxxxxxxxxxxxxxxx'; CREATE TABLE d (n INT)")
		w := newWorkerOf(t, plainBinary(), settings(db.Source(), cache.Settings(), ruleP).With(queue).With(lab.Map{"queue_limit": "8MiB"}))
		w.Start()
		db.Exec("SET cte_max_recursion_depth = 2000; INSERT INTO d WITH RECURSIVE c (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM c WHERE n < 1999) SELECT n FROM c")
		var sample []string
		for id := 0; id < rows; id += 101 {
			sample = append(sample, fmt.Sprint("p:", id))
		}
		cache.Fill(sample...)

		cache.Nodes[0].Signal(syscall.SIGSTOP)
		db.Exec("INSERT INTO p (id) SELECT a.n * 1000 + b.n FROM d a, d b WHERE b.n < 1000 ORDER BY 1")
		if queue["kafka"] == nil {
			db.AwaitText("0", "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'")
		} else {
			w.reaches(rows, "invalidator_changes_total")
		}
		cache.Nodes[0].Signal(syscall.SIGCONT)
		gone(t, cache, sample...)
		require.Empty(t, w.settle().DeadLetters)
		t.Logf("peak memory: %d MiB", w.PeakMemory()>>20)
		require.Less(t, w.PeakMemory(), int64(200<<20))
	})
}

func TestAnXATransactionPastItsBufferIsAGap(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
	w := startWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: big, keys: ["b:{body|md5}"]}]`))
	insert(db, 1, 80)
	db.Exec("CREATE TABLE big (body LONGTEXT); XA START 'x'; INSERT INTO big SELECT REPEAT('x', 1 << 20) FROM p; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'")
	require.Contains(t, w.parked("incomplete")[0].Reason, "too large")
}

func TestAHalfOpenLinkIsNoticed(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
	link := lab.NewLink(t, db.Addr)
	w := startWorker(t, settings(db.Source().With(lab.Map{"address": link.Addr}), cache.Settings(), ruleP))
	w.settle()
	require.Less(t, w.Metric("invalidator_source_lag_seconds"), 10.0)
	link.Stall()
	cache.Fill("p:1")
	insert(db, 1, 1)
	w.logs("waiting for the database")
	w.reaches(5, "invalidator_source_lag_seconds")
	link.Mend()
	gone(t, cache, "p:1")
	w.becomes(0, "invalidator_source_lag_seconds")
	w.parked()
}

func replicaOf(t *testing.T, primary *lab.MySQL, delay int, flags ...string) *lab.MySQL {
	replica := lab.StartMySQL(t, lab.MySQL84, lab.MySQL84.Recommended(append(flags, "--server-id=2")...)...)
	replicate(replica, primary, delay)
	catchUp(t, replica, primary)
	return replica
}

func replicate(replica, primary *lab.MySQL, delay int) {
	replica.Exec(fmt.Sprintf(`CHANGE REPLICATION SOURCE TO SOURCE_HOST='127.0.0.1', SOURCE_PORT=%s, SOURCE_USER='%s', SOURCE_PASSWORD='%s',
		SOURCE_AUTO_POSITION=1, GET_SOURCE_PUBLIC_KEY=1, SOURCE_CONNECT_RETRY=1, SOURCE_RETRY_COUNT=1000, SOURCE_DELAY=%d; START REPLICA`, primary.Port, lab.User, lab.Password, delay))
}

func catchUp(t *testing.T, replica, primary *lab.MySQL) {
	if replica.Text("SELECT WAIT_FOR_EXECUTED_GTID_SET(?, 100)", primary.Text("SELECT @@gtid_executed")) != "0" {
		t.Fatalf("the replica does not catch up:\n%s", replica.Log())
	}
}

// awaitWatch waits until the worker has looked at db as it is now. Each look, and nothing else,
// begins with a connection that only asks who answers, so the second one shows that the first look is over.
func awaitWatch(t *testing.T, db *lab.MySQL) {
	db.Exec("SET GLOBAL log_output = 'TABLE'; SET GLOBAL general_log = ON")
	const twice = `SELECT COUNT(*) > 1 FROM (
		SELECT command_type, LAG(argument) OVER (PARTITION BY thread_id ORDER BY event_time) AS previous FROM mysql.general_log
	) AS log WHERE command_type = 'Quit' AND previous LIKE 'SELECT CONCAT_WS%@@hostname%'`
	lab.Await(t, "the worker to look twice", func() error { return unless(db.Text(twice) == "1", "it has not") })
}

func TestAFailoverResumesByGTIDAndIsAGapUnlessTheOldPrimaryWasReadToItsEnd(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"read-only first", "loses a write that was read", "loses a write that was not"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
			replica, link := replicaOf(t, primary, 0), lab.NewLink(t, primary.Addr)
			w := startWorker(t, settings(primary.Source().With(lab.Map{"address": link.Addr}), cache.Settings(), ruleP))
			require.Contains(t, w.run(0, "check"), "can refill a key with an old value: server_id 2")
			want := []string{"history"}
			switch name {
			case "read-only first":
				clears(t, primary, cache, 1, 1)
				catchUp(t, replica, primary)
				primary.Exec("SET GLOBAL read_only = ON")
				awaitWatch(t, primary)
				link.Cut()
				want = nil
			case "loses a write that was read":
				replica.Exec("STOP REPLICA")
				clears(t, primary, cache, 1, 1)
				link.Cut()
			default:
				replica.Exec("STOP REPLICA")
				link.Cut()
				insert(primary, 1, 1)
			}
			cache.Fill("p:2")
			insert(replica, 2, 2)
			link.LeadTo(replica.Addr)
			gone(t, cache, "p:2")
			w.settle()
			w.parked(want...)
		})
	}
}

func TestAnotherServerBehindTheAddressIsAGap(t *testing.T) {
	t.Parallel()
	first, second, cache := lab.StartMySQL(t, lab.MySQL84), lab.StartMySQL(t, lab.MySQL84), redisThatKeeps(t, bystander, unchanged)
	for _, db := range []*lab.MySQL{first, second} {
		db.Exec("CREATE TABLE p (id INT PRIMARY KEY)")
	}
	link := lab.NewLink(t, first.Addr)
	w := startWorker(t, settings(first.Source().With(lab.Map{"address": link.Addr}), cache.Settings(), ruleP))
	link.LeadTo(second.Addr)
	w.parked("history")
	clears(t, second, cache, 1, 1)
	require.Equal(t, 1, strings.Count(w.Log(), "binlog_row_metadata is MINIMAL"), "advice is given once")
}

func TestDeletesFollowADelayedReplica(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		primary, fixed, following := mysqlWithP(t), lab.StartRedis(t, lab.Redis), lab.StartRedis(t, lab.Redis)
		replica := replicaOf(t, primary, 5)
		timer := startWorker(t, settings(primary.Source(), fixed.Settings(), ruleP))
		source := primary.Source().With(lab.Map{"wait_for_replicas": replica.Addr, "replica_timeout": "2s"})
		follower := startWorker(t, settings(source, following.Settings(), ruleP).With(queue))

		// The delay makes the replica late; stopping its applier makes that certain.
		replica.Exec("STOP REPLICA SQL_THREAD")
		insert(primary, 1, 1)
		for _, w := range []worker{timer, follower} {
			w.reaches(1, "invalidator_deletes_total", `pass="again"`)
		}
		require.Equal(t, "0", replica.Text("SELECT COUNT(*) FROM p"))
		fixed.Fill("p:1")
		following.Fill("p:1")
		replica.Exec("START REPLICA SQL_THREAD")
		gone(t, following, "p:1")
		require.Equal(t, "1", replica.Text("SELECT COUNT(*) FROM p"))
		timer.settle()
		kept(t, fixed, "p:1")
		require.Empty(t, follower.settle().DeadLetters)

		replica.Kill()
		clears(t, primary, following, 2, 2)
		require.Contains(t, follower.parked("incomplete")[0].Reason, replica.Addr)
	})
}
