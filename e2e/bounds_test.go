//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/invalidator/invalidator/e2e/lab"
)

// chartLimit is the memory that the chart gives a worker.
const chartLimit = 256 << 20

func TestNoStatementOutgrowsTheWorker(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t, "--max-allowed-packet=200M"), redisThatKeeps(t, bystander, unchanged)
	db.Exec("CREATE DATABASE other; CREATE TABLE other.q (n INT, b LONGTEXT); CREATE TABLE j (ids JSON)")
	w := newWorkerOf(t, plainBinary(), settings(db.Source(), cache.Settings(), `[{name: r, table: t.p, keys: ["p:{id}"]}, {name: j, table: t.j, keys: ["j:{ids}"]}]`))
	w.Start()
	db.InSession("SET binlog_format = STATEMENT", "USE other", "INSERT INTO q (n) VALUES (1)"+strings.Repeat(",(1)", 500_000)+"-- "+strings.Repeat("x", 6<<20),
		"INSERT INTO q (b) VALUES ('"+strings.Repeat("x", 60<<20)+"')", "SET binlog_format = ROW", "USE t")
	clears(t, db, cache, 1, 1)
	require.Empty(t, w.settle().DeadLetters, "no rule names that database")

	db.Exec("INSERT INTO j VALUES (CONCAT('[', REPEAT('1,', 2000000), '1]'))")
	clears(t, db, cache, 2, 2)
	w.parked("incomplete")
	t.Log("peak MiB:", w.PeakMemory()>>20)
	require.Less(t, w.PeakMemory(), int64(chartLimit))
}

func TestNoRecordOutgrowsTheWorker(t *testing.T) {
	t.Parallel()
	f, cache := newFeed(t, "canal", 1), redisThatKeeps(t, bystander, unchanged)
	w := newWorkerOf(t, plainBinary(), settings(f.source(), cache.Settings(), ruleP))
	w.Start()
	for i, c := range []struct{ record, says string }{
		{`{"type":"INSERT","database":"t","table":"p","data":[{}` + strings.Repeat(",{}", 5_000_000) + `]}`, "more than 200,000 values"},
		{strings.Repeat(" ", 400<<20), "once it is inflated"},
		{`{"type":"CREATE","database":"t","table":"p","sql":"CREATE TABLE p (a INT) ` + strings.Repeat("(", 900_000) + `"}`, "not understood"},
	} {
		require.NoError(t, broker().Produce(f.topic, 0, kafka.Zstd, lab.Message{Value: c.record}))
		f.clears(cache, 0, i)
		w.shows("dead_letters.#.reason", c.says)
	}
	t.Log("peak MiB:", w.PeakMemory()>>20)
	require.Less(t, w.PeakMemory(), int64(chartLimit))
}

func TestAStreamOfGapsWaitsForAFullDisk(t *testing.T) {
	t.Parallel()
	const gaps = 20_000
	db, cache := mysqlWithP(t, "--binlog-row-image=MINIMAL"), redisThatKeeps(t, bystander, unchanged)
	insert(db, 1, 1)
	w := newWorkerOf(t, plainBinary(), settings(db.Source(), cache.Settings(), `[{name: r, table: t.p, keys: ["n:{n}"]}]`))
	w.Start()
	limit := func(bytes uint64) {
		require.NoError(t, unix.Prlimit(w.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil))
	}
	limit(10)
	db.Exec(strings.Repeat("UPDATE p SET id = id + 1;", gaps))
	w.shows("problems", "dead letters")
	require.LessOrEqual(t, w.Metric("invalidator_gaps_total", `kind="incomplete"`), float64(5000), "each holds memory until it is stored")
	limit(unix.RLIM_INFINITY)
	w.reaches(gaps, "invalidator_changes_total")
	w.parked("incomplete")
}
