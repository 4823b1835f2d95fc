//go:build e2e

package e2e

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog"
)

// A tail gathers what a running source gives. Each version of a row is its table and values.
type tail struct {
	t      *testing.T
	db     *lab.MySQL
	source *binlog.Source

	mu       sync.Mutex
	at       sources.Position
	versions map[string]bool
	gaps     []sources.Gap
}

func startTail(t *testing.T, db *lab.MySQL, age time.Duration, watches ...sources.Watch) *tail {
	source, err := binlog.New(binlog.Options{
		Address: db.Addr, User: lab.User, Password: lab.Secret, SnapshotAge: age,
		Options: sources.Options{Watches: watches, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))},
	})
	require.NoError(t, err)
	tl := &tail{t: t, db: db, source: source, versions: map[string]bool{}}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = source.Stream(ctx, sources.Range{}, tl.add) })
	t.Cleanup(func() { stop(); running.Wait(); assert.NoError(t, source.Close()) })
	tl.take()
	return tl
}

func (tl *tail) add(b sources.Batch) error {
	tl.mu.Lock()
	defer tl.mu.Unlock()
	for _, c := range b.Changes {
		for _, row := range [][]sources.Value{c.Before, c.After} {
			version := c.Table.Name
			for _, v := range row {
				version += " " + v.Text
			}
			if row != nil {
				tl.versions[version] = true
			}
		}
	}
	tl.gaps = append(tl.gaps, b.Gaps...)
	if !b.Position.IsZero() {
		tl.at = b.Position
	}
	return nil
}

// take returns what has come since it was last called, up to the end of the log.
func (tl *tail) take() (versions map[string]bool, gaps []sources.Gap) {
	end, err := tl.source.Now(tl.t.Context())
	require.NoError(tl.t, err)
	require.Eventually(tl.t, func() bool {
		tl.mu.Lock()
		defer tl.mu.Unlock()
		if !tl.source.Reached(tl.at, end) {
			return false
		}
		versions, gaps, tl.versions, tl.gaps = tl.versions, tl.gaps, map[string]bool{}, nil
		return true
	}, 2*time.Minute, time.Millisecond)
	return versions, gaps
}

func watch(table string, fields ...string) sources.Watch {
	return sources.Watch{Table: sources.Table{DB: "t", Name: table}, Fields: fields}
}

// A web is tables with random foreign keys. Each has the columns of webColumns; a and
// (b, c) refer to an earlier table or its own, by id and by (id, tag).
type web struct {
	*rand.Rand
	tables, watched []string
}

var webColumns = []string{"id", "tag", "a", "b", "c"}

func newWeb(db *lab.MySQL, seed uint64) web {
	w := web{Rand: rand.New(rand.NewPCG(seed, 13))}
	action := func() string { return []string{"CASCADE", "CASCADE", "SET NULL"}[w.IntN(3)] }
	for i := range 5 {
		name := fmt.Sprintf("w%d_%d", seed, i)
		w.tables = append(w.tables, name)
		keys := ""
		for _, key := range []string{"(a) REFERENCES %s (id)", "(b, c) REFERENCES %s (id, tag)"} {
			if w.IntN(4) > 0 {
				keys += fmt.Sprintf(", FOREIGN KEY "+key+" ON DELETE %s ON UPDATE %s", w.tables[w.IntN(i+1)], action(), action())
			}
		}
		db.Exec("CREATE TABLE " + name + " (id INT PRIMARY KEY, tag VARCHAR(4) NOT NULL, a INT, b INT, c VARCHAR(4), UNIQUE (id, tag)" + keys + ")")
		if i == 4 || w.IntN(3) > 0 {
			w.watched = append(w.watched, name)
		}
	}
	return w
}

func (w web) statement() string {
	table, id := w.tables[w.IntN(len(w.tables))], func() int { return w.IntN(8) }
	tag := func() string { return []string{"'x'", "'x'", "'X'", "'y'"}[w.IntN(4)] }
	switch w.IntN(12) {
	case 0:
		return fmt.Sprintf("DELETE FROM %s WHERE id = %d", table, id())
	case 1:
		return fmt.Sprintf("DELETE FROM %s WHERE id IN (%d, %d, %d)", table, id(), id(), id())
	case 2:
		return fmt.Sprintf("UPDATE %s SET id = %d WHERE id = %d", table, id(), id())
	case 3:
		return fmt.Sprintf("UPDATE %s SET tag = %s WHERE id > %d", table, tag(), id())
	case 4:
		return fmt.Sprintf("UPDATE %s SET a = %d WHERE id = %d", table, id(), id())
	case 5:
		return fmt.Sprintf("REPLACE INTO %s VALUES (%d, 'x', NULL, NULL, NULL)", table, id())
	}
	var rows []string
	for range 6 {
		rows = append(rows, fmt.Sprintf("(%d, %s, NULLIF(%d, 0), NULLIF(%d, 0), %s)", id(), tag(), id(), id(), tag()))
	}
	return "INSERT IGNORE INTO " + table + " VALUES " + strings.Join(rows, ", ")
}

func (w web) contents(t *testing.T, tx *sql.Tx) map[string]bool {
	var selects []string
	for _, table := range w.watched {
		selects = append(selects, fmt.Sprintf("SELECT CONCAT_WS(' ', '%s', id, tag, IFNULL(a, ''), IFNULL(b, ''), IFNULL(c, '')) FROM %[1]s", table))
	}
	rows, err := tx.Query(strings.Join(selects, " UNION ALL "))
	require.NoError(t, err)
	defer rows.Close()
	contents := map[string]bool{}
	for rows.Next() {
		var version string
		require.NoError(t, rows.Scan(&version))
		contents[version] = true
	}
	require.NoError(t, rows.Err())
	return contents
}

func differences(a, b map[string]bool) []string {
	return slices.DeleteFunc(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b)), func(v string) bool { return a[v] == b[v] })
}

// transact runs a few statements, and returns the versions that came or went in the end, and
// the rows, by table and id, that any of them changed.
func (w web) transact(t *testing.T, db *lab.MySQL) (net []string, touched map[string]bool) {
	tx, err := db.DB.Begin()
	require.NoError(t, err)
	first := w.contents(t, tx)
	last, touched := first, map[string]bool{}
	for range 1 + w.IntN(4) {
		_, _ = tx.Exec(w.statement()) // many break a key, and change nothing
		now := w.contents(t, tx)
		for _, version := range differences(last, now) {
			touched[rowOf(version)] = true
		}
		last = now
	}
	require.NoError(t, tx.Commit())
	return differences(first, last), touched
}

func rowOf(version string) string { return strings.Join(strings.Fields(version)[:2], " ") }

func TestRandomCascadesGiveTheRowsThatChanged(t *testing.T) {
	t.Parallel()
	for name, server := range map[string]struct {
		program lab.Program
		flags   []string
	}{
		"mysql": {lab.MySQL84, lab.MySQL84.Recommended()}, "mysql-8.0-stock": {lab.MySQL80, nil},
		"mariadb-stock": {lab.MariaDB, nil}, "mysql-9": {lab.MySQL96, lab.MySQL96.Recommended()},
		"mysql-9-native": {lab.MySQL96, lab.MySQL96.Recommended("--innodb-native-foreign-keys")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := servers.MySQL(t, server.program, server.flags...)
			given, needless := 0, 0
			for seed := range uint64(6) {
				t.Run(fmt.Sprint(seed), func(t *testing.T) {
					w := newWeb(db, seed)
					var watches []sources.Watch
					for _, table := range w.watched {
						watches = append(watches, watch(table, webColumns...))
					}
					for range 20 { // rows that only the snapshot has
						w.transact(t, db)
					}
					tl := startTail(t, db, time.Minute, watches...)
					for i := range 100 {
						net, touched := w.transact(t, db)
						versions, gaps := tl.take()
						require.Empty(t, gaps, "transaction %d", i)
						require.Subset(t, slices.Collect(maps.Keys(versions)), net, "transaction %d", i)
						for version := range versions {
							given++
							if !touched[rowOf(version)] {
								needless++
							}
						}
					}
				})
			}
			t.Logf("%d versions of rows, %d of them of rows that did not change", given, needless)
			require.Greater(t, given, 1000)
			require.Less(t, needless, given/10)
		})
	}
}

const family = `CREATE TABLE p (id INT PRIMARY KEY, n INT);
	CREATE TABLE c (id INT PRIMARY KEY, p INT, n INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
	INSERT INTO p VALUES (1, 0), (2, 0), (3, 0); INSERT INTO c VALUES (1, 1, 0), (2, 2, 0), (3, 3, 0)`

// snapshots counts the worker's open transactions.
const snapshots = `SELECT COUNT(*) FROM information_schema.INNODB_TRX JOIN information_schema.PROCESSLIST ON id = trx_mysql_thread_id WHERE user = '` + lab.User + `'`

// awaitSnapshots leaves time between its queries, without which the server does not renew INNODB_TRX.
func awaitSnapshots(t *testing.T, db *lab.MySQL, want string) {
	require.Eventually(t, func() bool { return db.Text(snapshots) == want }, time.Minute, 200*time.Millisecond)
}

func TestTheSnapshotDoesNotHarmThePrimary(t *testing.T) {
	t.Parallel()
	db := servers.MySQL(t, lab.MySQL84, lab.MySQL84.Recommended()...)
	db.Exec(family)

	t.Run("none is taken where no cascade reaches a rule, or when they are off", func(t *testing.T) {
		startTail(t, db, time.Minute, watch("p", "id"))
		tl := startTail(t, db, 0, watch("c", "id"))
		require.Equal(t, "0", db.Text(snapshots))
		db.Exec("DELETE FROM p WHERE id = 3")
		_, gaps := tl.take()
		require.Len(t, gaps, 1)
		require.Contains(t, gaps[0].Reason, "snapshots are turned off")
	})
	t.Run("it holds no lock, and lets undo go", func(t *testing.T) {
		tl := startTail(t, db, time.Hour, watch("c", "id"))
		db.Exec("DELETE FROM p WHERE id = 1")
		versions, _ := tl.take()
		require.Equal(t, map[string]bool{"c 1": true}, versions)
		db.Exec("SET lock_wait_timeout = 1; ALTER TABLE c FORCE; ALTER TABLE p FORCE")

		// The writes go on, and the list must get far shorter than their number.
		longest := 0
		for written := 0; ; written++ {
			db.Exec("UPDATE c SET n = n + 1")
			length, err := strconv.Atoi(db.Text("SELECT count FROM information_schema.INNODB_METRICS WHERE name = 'trx_rseg_history_len'"))
			require.NoError(t, err)
			longest = max(longest, length)
			if written > 1000 && length < written/4 {
				t.Logf("after %d transactions the history list has %d, and had at most %d", written, length, longest)
				break
			}
			require.Less(t, written, 30_000, "the history list keeps growing")
			time.Sleep(2 * time.Millisecond)
		}
	})
	t.Run("it is given up at its age while the stream is stalled", func(t *testing.T) {
		awaitSnapshots(t, db, "0")
		tl := startTail(t, db, 3*time.Second, watch("c", "id"))
		awaitSnapshots(t, db, "1")
		tl.mu.Lock()
		defer tl.mu.Unlock()
		awaitSnapshots(t, db, "0")
	})
}

func TestALargeCascadeIsExactUpToItsLimit(t *testing.T) {
	t.Parallel()
	db := servers.MySQL(t, lab.MariaDB)
	db.Exec(family + `; INSERT INTO p SELECT seq, 0 FROM seq_10_to_5009; INSERT INTO c SELECT seq, 10 + seq % 5000, 0 FROM seq_10_to_20009;
		INSERT INTO c SELECT seq, 1, 0 FROM seq_100001_to_199999; INSERT INTO c SELECT seq, 2, 0 FROM seq_200001_to_300000`)
	tl := startTail(t, db, time.Hour, watch("c", "id"))
	counted := func(pattern string) int {
		n, err := strconv.Atoi(db.Text("SELECT SUM(variable_value) DIV 1 FROM information_schema.GLOBAL_STATUS WHERE variable_name LIKE ?", pattern))
		require.NoError(t, err)
		return n
	}
	selects, reads := counted("COM_SELECT"), counted("HANDLER_READ_%")
	db.Exec("DELETE FROM p WHERE id >= 10")
	versions, gaps := tl.take()
	require.Empty(t, gaps)
	require.Equal(t, 20_000, len(versions))
	require.Less(t, counted("COM_SELECT")-selects, 500, "parents are asked about in batches")
	require.Less(t, counted("HANDLER_READ_%")-reads, 100_000, "by the index, and not among all 220,000 children")

	db.Exec("DELETE FROM p WHERE id = 1")
	versions, gaps = tl.take()
	require.Empty(t, gaps)
	require.Equal(t, 100_000, len(versions))

	db.Exec("DELETE FROM p WHERE id = 2")
	_, gaps = tl.take()
	require.Len(t, gaps, 1)
	require.Contains(t, gaps[0].Reason, "more than 100000 rows")
	require.Equal(t, &sources.Known{Columns: []string{"p"}, Values: []sources.Value{{Kind: sources.Integer, Text: "2"}}}, gaps[0].Known)
}

func TestRowsWithoutAPrimaryKeyDoNotPileUpInCascades(t *testing.T) {
	t.Parallel()
	db := servers.MySQL(t, lab.MariaDB)
	db.Exec(`CREATE TABLE p (id INT PRIMARY KEY); CREATE TABLE c (n INT, p INT REFERENCES p (id) ON UPDATE CASCADE);
		INSERT INTO p VALUES (1); INSERT INTO c VALUES (7, 1), (7, 1)`)
	tl := startTail(t, db, time.Minute, watch("c", "n", "p"))
	db.Exec("BEGIN;" + strings.Repeat("UPDATE p SET id = 3 - id;", 60) + "COMMIT")
	versions, gaps := tl.take()
	require.Empty(t, gaps)
	require.Equal(t, map[string]bool{"c 7 1": true, "c 7 2": true}, versions)
}

func TestChildrenAreReadByTheirIndexWhateverTheStatistics(t *testing.T) {
	t.Parallel()
	for name, program := range map[string]lab.Program{"mysql": lab.MySQL84, "mariadb": lab.MariaDB} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const children = 20_000
			db := servers.MySQL(t, program)
			db.Exec(`CREATE TABLE p (id INT PRIMARY KEY);
				CREATE TABLE c (id INT PRIMARY KEY, p INT, n INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE)`)
			insert(db, 1, children)
			// Nearly all have one parent, so the statistics say that any parent has many.
			db.Exec("INSERT INTO c SELECT id, IF(id <= 20, id, ?), 0 FROM p; ANALYZE TABLE c", children)
			scanned := func() int {
				var rows, entries int
				require.NoError(t, db.DB.QueryRow("SHOW GLOBAL STATUS LIKE 'Handler_read_rnd_next'").Scan(new(string), &rows))
				require.NoError(t, db.DB.QueryRow("SHOW GLOBAL STATUS LIKE 'Handler_read_next'").Scan(new(string), &entries))
				return rows + entries
			}
			deletes := func(from int, fields ...string) {
				tl := startTail(t, db, time.Hour, watch("c", fields...))
				before := scanned()
				db.Exec("DELETE FROM p WHERE id BETWEEN ? AND ? OR id BETWEEN ? AND ?", from, from+9, 100*from, 100*from+189)
				versions, gaps := tl.take()
				require.Empty(t, gaps)
				require.Len(t, versions, 10)
				require.Less(t, scanned()-before, children)
			}
			deletes(1, "id", "n")
			// Just after a bulk load, they say that the table is tiny.
			db.Exec("UPDATE mysql.innodb_table_stats SET n_rows = 3, clustered_index_size = 1 WHERE table_name = 'c'; FLUSH TABLE c")
			deletes(11, "id")
		})
	}
}
