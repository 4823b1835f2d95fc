//go:build e2e

package e2e

import (
	"context"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

const ruleC = `[{name: r, table: c, keys: ["p:{id}"]}]`

// withChildren gives each of so many rows of p one in c, of the same id, and caches its key.
func withChildren(db *lab.MySQL, cache lab.Cache, rows int) {
	db.Exec("CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE)")
	insert(db, 1, rows)
	db.Exec("INSERT INTO c SELECT id, id FROM p")
	cache.Fill(keysP(1, rows)...)
}

// keepCascading deletes a hundred parents a second. Its result stops that, and returns how many have gone.
func keepCascading(t *testing.T, db *lab.MySQL) (stop func() int) {
	ctx, cancel := context.WithCancel(t.Context())
	var deleting sync.WaitGroup
	deleted := 0
	deleting.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			deleted++
			_, err := db.DB.Exec("DELETE FROM p WHERE id = ?", deleted)
			assert.NoError(t, err)
		}
	})
	return func() int { cancel(); deleting.Wait(); return deleted }
}

func killConnections(db *lab.MySQL, where string) {
	for id := range strings.SplitSeq(db.Text("SELECT GROUP_CONCAT(id) FROM information_schema.PROCESSLIST WHERE "+where), ",") {
		db.Exec("KILL " + id)
	}
}

func TestCascadesStayExactThroughAReloadAndACutLink(t *testing.T) {
	t.Parallel()
	for name, disturb := range map[string]func(worker, *lab.MySQL){
		"SIGHUP with the same files": func(w worker, _ *lab.MySQL) { w.Signal(syscall.SIGHUP) },
		"the link is cut":            func(_ worker, db *lab.MySQL) { killConnections(db, "command LIKE 'Binlog Dump%'") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
			withChildren(db, cache, 20_000)
			w := startWorker(t, settings(db.Source(), cache.Settings(), ruleC))
			stop := keepCascading(t, db)
			// goesOn waits for a cascade that is yet to come, however far behind the worker is.
			goesOn := func() { gone(t, cache, "p:"+db.Text("SELECT MIN(id) + 100 FROM p")) }
			goesOn()
			for range 5 {
				disturb(w, db)
				goesOn()
			}
			gone(t, cache, keysP(1, stop())...)
			require.Empty(t, w.settle().DeadLetters)
		})
	}
}

func TestASnapshotThatTheServerEndsIsTakenAgain(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	withChildren(db, cache, 3)
	w := startWorker(t, settings(db.Source().With(lab.Map{"cascade_snapshot": "1h"}), cache.Settings(), ruleC))
	snapshots := "SELECT COUNT(*) FROM information_schema.INNODB_TRX"
	w.settle()
	lab.Await(t, "one snapshot", func() error { time.Sleep(150 * time.Millisecond); return unless(db.Text(snapshots) == "1", "no") }) // the view is cached
	killConnections(db, "id IN (SELECT trx_mysql_thread_id FROM information_schema.INNODB_TRX)")
	lab.Await(t, "another", func() error {
		time.Sleep(150 * time.Millisecond)
		return unless(db.Text(snapshots) == "1", "there is none")
	})
	db.Exec("DELETE FROM p WHERE id = 1")
	require.Empty(t, w.settle().DeadLetters)
	require.Equal(t, keysP(2, 3), cache.Present(keysP(1, 3)...))
}

func TestAJoinThatWaitsForALockWithinItsTimeoutIsNoGap(t *testing.T) {
	t.Parallel()
	const rows = 400_000
	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	db.Exec("CREATE TABLE c (id INT PRIMARY KEY, p INT, KEY (p))")
	insert(db, 1, rows)
	db.Exec("INSERT INTO c SELECT id, id FROM p WHERE id % 1000 = 0")
	w := newWorkerOf(t, plainBinary(), settings(db.Source(), cache.Settings(), `[{name: r, table: c, keys: ["p:{id}"], depends_on: [{table: p, match: {id: p}, timeout: 1m}]}]`))
	w.Start()
	cache.Fill("p:1000", "p:400000")
	unlock := db.Lock("c")
	db.Exec("UPDATE p SET n = 1")
	w.reaches(100_000, "invalidator_changes_total")
	time.Sleep(3 * time.Second) // the lock is what is tested
	unlock()
	require.Empty(t, w.settle().DeadLetters)
	require.Empty(t, cache.Present("p:1000", "p:400000"))
}

func TestAnInvisiblePrimaryKeyThatTheCatalogueHidesIsNoGap(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"recommended": lab.MySQL84.Recommended(), "stock": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := lab.StartMySQL(t, lab.MySQL84, append(flags, "--sql-generate-invisible-primary-key=ON", "--show-gipk-in-create-table-and-information-schema=OFF")...)
			cache := lab.StartRedis(t, lab.Redis)
			db.Exec("CREATE TABLE p (id INT, n INT)")
			w := startWorker(t, settings(db.Source(), cache.Settings(), `[{name: r, table: [p, q], keys: ["p:{id}"]}]`))
			cache.Fill(keysP(1, 9)...)
			db.Exec("INSERT INTO p VALUES (7, 0); CREATE TABLE q (id INT); INSERT INTO q VALUES (8)")
			w.settle()
			db.Exec("ALTER TABLE q MODIFY id BIGINT; INSERT INTO q VALUES (9)")
			require.Empty(t, w.settle().DeadLetters)
			require.Equal(t, keysP(1, 6), cache.Present(keysP(1, 9)...))
		})
	}
}

func TestCascadesAreExactOnANewReplicaOfAnOldPrimary(t *testing.T) {
	t.Parallel()
	primary, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	withChildren(primary, cache, 3)
	replica := lab.StartMySQL(t, lab.MySQL96, lab.MySQL96.Recommended("--server-id=2")...)
	replicate(replica, primary, 0)
	catchUp(t, replica, primary)
	w := startWorker(t, settings(replica.Source(), cache.Settings(), ruleC))
	primary.Exec("DELETE FROM p WHERE id = 1")
	catchUp(t, replica, primary)
	require.Empty(t, w.settle().DeadLetters)
	require.Equal(t, keysP(2, 3), cache.Present(keysP(1, 3)...))
}
