//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/invalidator/invalidator/e2e/lab"
)

func TestTheLastRepeatOfEverySortOfKeyOutlivesAStopAndAKill(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
		db.Exec("CREATE TABLE q (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id)); INSERT INTO p VALUES (1, 0); INSERT INTO q VALUES (7, 1)")
		config := settings(db.Source(), cache.Settings(), `[
			{name: r, table: p, keys: ["p:{id}", {pattern: "pages:{id}:*"}, {members_of: "set:{id}"}, {bump: generation}]},
			{name: j, table: q, keys: ["q:{id}"], depends_on: [{table: p}]}]`).With(queue)
		keys := []string{"p:1", "pages:1:a", "member", "q:7"}
		cache.Nodes[0].Do("sadd", "set:1", "member")
		cache.Fill(keys...)
		// No repeat can come before the test says so, and a stop that waited for one would not end.
		w := startWorker(t, config.With(lab.Map{"delete_again_after": "1h", "shutdown_timeout": "1h"}))
		db.Exec("UPDATE p SET n = 1")
		gone(t, cache, keys...)
		require.Zero(t, w.Stop())
		w.Start()
		w.Kill()

		cache.Fill(keys...)
		cache.Store("generation", "1")
		w.Configure(config.With(defaults))
		w.Start()
		gone(t, cache, keys...)
		cache.Fill(keys...)
		require.Empty(t, w.settle().DeadLetters)
		require.Empty(t, cache.Present(keys...))
		require.NotEqual(t, "1", cache.Value("generation"))
	})
}

func TestAReloadDoesNotWaitForASlowScan(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
		cache.Fill(keysP(1000, 10_000)...)
		slow := cache.Settings().With(lab.Map{"scan_rate": 1})
		config := settings(db.Source(), slow, `[{name: r, table: p, keys: ["p:{id}", {pattern: "pages:{id}:*"}]}]`).With(queue).With(lab.Map{"shutdown_timeout": "1h"})
		w := startWorker(t, config)
		cache.Fill("pages:1:a")
		clears(t, db, cache, 1, 1)
		w.Configure(config.With(lab.Map{"caches": lab.Map{"cache": cache.Settings()}}))
		w.Signal(syscall.SIGHUP)
		clears(t, db, cache, 2, 2)
		gone(t, cache, "pages:1:a")
	})
}

// long makes a key of about 200 bytes.
var long = strings.Repeat("x", 190) + ":"

func TestACacheThatIsAwayHoldsUpNoOtherAndCatchesUpWhole(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		const rows = 500_000
		db, well, sick := mysqlWithP(t), lab.StartRedis(t, lab.Redis), lab.StartRedis(t, lab.Redis)
		db.Exec("CREATE TABLE q (id INT PRIMARY KEY, p INT, KEY (p))")
		insert(db, 1, rows)
		db.Exec("INSERT INTO q SELECT id, id FROM p")
		link := lab.NewLink(t, sick.Nodes[0].Addr)
		w := newWorkerOf(t, plainBinary(), lab.Map{
			"sources": lab.Map{"db": db.Source()}, "caches": lab.Map{"well": well.Settings(), "sick": lab.Map{"type": "redis", "addresses": link.Addr}},
			"rules": parse(`[{name: r, table: p, cache: well, keys: ["p:{id}"]}, {name: j, table: q, cache: sick, keys: ["` + long + `{id}"], depends_on: [{table: p, match: {id: p}}]}]`),
		}.With(queue).With(defaults))
		w.Start()
		keeps(t, well, bystander, unchanged)
		keeps(t, sick, bystander)
		var sample []string
		for id := 1; id <= rows; id += 97 {
			sample = append(sample, fmt.Sprint(long, id))
		}
		sick.Fill(sample...)
		link.Cut()
		db.Exec("UPDATE p SET n = 1")
		clears(t, db, well, rows+1, rows+1)
		lab.Await(t, "the checkpoint to pass it all", func() error {
			s, err := w.stored()
			return cmp.Or(err, unless(len(s.Sources) == 1 && s.Sources[0].LagSeconds == 0, "%+v", s.Sources))
		})
		link.Mend()
		gone(t, sick, sample...)
		require.Empty(t, w.settle().DeadLetters)
		require.Less(t, w.PeakMemory(), int64(200<<20))
	})
}

func TestSourcesWaitWhileTheLogIsFull(t *testing.T) {
	t.Parallel()
	const rows = 150_000
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
	link := lab.NewLink(t, cache.Nodes[0].Addr)
	w := newWorkerOf(t, plainBinary(), settings(db.Source(), lab.Map{"type": "redis", "addresses": link.Addr}, `[{name: r, table: p, keys: ["`+long+`{id}"]}]`).With(lab.Map{"queue_limit": "8MiB"}))
	w.Start()
	keys := []string{long + "1", fmt.Sprint(long, rows/2), fmt.Sprint(long, rows)}
	cache.Fill(keys...)
	link.Cut()
	insert(db, 1, rows)
	w.shows("problems", "has reached its queue_limit of 8.0 MiB, and waits for cache cache")
	link.Mend()
	gone(t, cache, keys...)
	require.Empty(t, w.settle().DeadLetters)
	w.shows("queue_error", "")
}

func TestAFullDiskAndATornEndLoseNothing(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP))
	limit := func(bytes uint64) {
		require.NoError(t, unix.Prlimit(w.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil))
	}
	limit(4000)
	clears(t, db, cache, 1, 1000)
	w.shows("problems", "the log in state_dir cannot be written")
	limit(unix.RLIM_INFINITY)
	w.settle()
	w.shows("queue_error", "")

	segments, err := filepath.Glob(w.Path("invalidator-state/log/0*"))
	require.NoError(t, err)
	info, err := os.Stat(segments[0])
	require.NoError(t, err)
	limit(uint64(info.Size()) + 100) // so the next write is torn
	clears(t, db, cache, 1001, 2000)
	w.shows("problems", "the log in state_dir cannot be written")
	w.Kill()
	cache.Fill(keysP(1001, 2000)...)
	w.Start()
	gone(t, cache, keysP(1001, 2000)...)
	require.Empty(t, w.settle().DeadLetters)
}
