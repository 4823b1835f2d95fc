//go:build e2e

package e2e

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"

	"github.com/invalidator/invalidator/e2e/lab"
)

var (
	session *lab.Session
	// servers lends databases. A test starts its own if it needs one that is new, or one with flags that few others have.
	servers *lab.Pool

	otherBinary = flag.String("binary", "", "test this build, as to see a new test fail on an old one")
	raceWorkers = flag.Bool("race-workers", false, "give the binary the race detector, even if the tests have none")

	// binary has the race detector if the tests do. Memory is measured without it.
	binary = sync.OnceValue(func() string {
		info, _ := debug.ReadBuildInfo()
		raceTests := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
		if *otherBinary == "" && (raceTests || *raceWorkers) {
			return lab.BuildWithRace(session)
		}
		return plainBinary()
	})
	plainBinary = sync.OnceValue(func() string {
		if *otherBinary != "" {
			return *otherBinary
		}
		return lab.Build(session)
	})
	broker = sync.OnceValue(func() *lab.Broker { return lab.StartKafka(session, nil) })
	names  atomic.Int32
)

func TestMain(m *testing.M) {
	logging.Disable()
	if len(os.Args) == 5 && os.Args[1] == "crowd" {
		crowd(os.Args[2], os.Args[3], os.Args[4])
		return
	}
	time.Local = time.FixedZone("JST", 9*60*60) // as lab.NewWorker has it for the binary
	debug.SetGCPercent(400)                     // hundreds of workers run in this process
	session = lab.NewSession()
	servers = lab.NewPool(session)
	session.Exit(m.Run())
}

// topicPrefix returns a start for names on the shared broker. Those topics go when the test ends,
// since every one that stays slows down the broker, and each client that asks it for a list.
func topicPrefix(t *testing.T) string {
	prefix := fmt.Sprintf("test%04d", names.Add(1))
	t.Cleanup(func() { broker().DropTopics(prefix) })
	return prefix
}

// onKafka returns the settings for topics of a test's own on the shared broker.
func onKafka(t *testing.T) lab.Map {
	return lab.Map{"name": topicPrefix(t), "kafka": broker().Settings()}
}

// embedded returns the settings for the embedded queue, which needs none.
func embedded(*testing.T) lab.Map { return lab.Map{} }

func eachQueue(t *testing.T, test func(t *testing.T, queue lab.Map)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { t.Parallel(); test(t, lab.Map{}) })
	t.Run("kafka", func(t *testing.T) { t.Parallel(); test(t, onKafka(t)) })
}

func parse(text string) (v any) {
	if err := yaml.Unmarshal([]byte(text), &v); err != nil {
		panic(err)
	}
	return v
}

// settings returns a configuration with one source, db, and one cache, cache.
func settings(source, cache lab.Map, rules string) lab.Map {
	return lab.Map{"sources": lab.Map{"db": source}, "caches": lab.Map{"cache": cache}, "rules": parse(rules)}
}

const (
	// bystander is the key of another program, which no rule describes.
	bystander = "session:of:another:program"
	// unwritten is a value that no test writes, and unchanged is its key under ruleP and ruleU.
	unwritten = "8675309"
	unchanged = "p:" + unwritten
)

const ruleP = `[{name: r, table: t.p, keys: ["p:{id}"]}]`
const ruleU = `[{name: r, collection: t.u, keys: ["p:{_id}"]}]`

// mysqlWithP gets MySQL with the recommended settings and the table of ruleP.
func mysqlWithP(t *testing.T, flags ...string) *lab.MySQL {
	db := servers.MySQL(t, lab.MySQL84, lab.MySQL84.Recommended(flags...)...)
	db.Exec("CREATE TABLE p (id INT PRIMARY KEY, n INT DEFAULT 0)")
	return db
}

// insert writes the rows from one id to another, in one statement.
func insert(db *lab.MySQL, from, to int) {
	db.Exec("INSERT INTO p (id) SELECT ? + n - 1 FROM JSON_TABLE(CONCAT('[', REPEAT('0,', ?), '0]'), '$[*]' COLUMNS (n FOR ORDINALITY)) j", from, to-from)
}

// keysP returns the keys of those rows.
func keysP(from, to int) (keys []string) {
	for id := from; id <= to; id++ {
		keys = append(keys, fmt.Sprint("p:", id))
	}
	return keys
}

type worker struct {
	*lab.Worker
	t *testing.T
}

func newWorker(t *testing.T, config lab.Map, args ...string) worker {
	return newWorkerOf(t, binary(), config, args...)
}

func newWorkerOf(t *testing.T, binary string, config lab.Map, args ...string) worker {
	w := worker{lab.NewWorker(t, binary, nil, args...), t}
	w.Configure(config)
	t.Cleanup(func() {
		log := w.Log()
		if strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic:") {
			t.Error("the worker crashed")
		}
		if t.Failed() {
			t.Logf("the log of worker %s:\n%s", w.Port, log[max(len(log)-6000, 0):])
		}
	})
	return w
}

// defaults marks a configuration that runs with the default settings.
var defaults = lab.Map{"defaults": true}

// Configure has gaps parked, none for a start, and one early repeat, unless config has defaults or settings of its own.
func (w worker) Configure(config lab.Map) {
	if config = config.With(nil); config["defaults"] == nil {
		config = lab.Map{"on_gap": "park", "ignore_gaps": []string{"start"}, "delete_again_after": "500ms"}.With(config)
	}
	delete(config, "defaults")
	w.Worker.Configure(config)
}

func startWorker(t *testing.T, config lab.Map, args ...string) worker {
	t.Helper()
	w := newWorker(t, config, args...)
	w.Start()
	return w
}

// run runs a command that must exit with status, and returns all that it printed.
func (w worker) run(status int, args ...string) string {
	w.t.Helper()
	cmd := w.Command(args...)
	out, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		require.NoError(w.t, err)
	}
	require.Equal(w.t, status, cmd.ProcessState.ExitCode(), "%v:\n%s", args, out)
	return string(out)
}

// comesToSay repeats a command until it exits with status and prints text. A command gives a busy server only a few seconds.
func (w worker) comesToSay(text string, status int, args ...string) {
	w.t.Helper()
	lab.Await(w.t, fmt.Sprint(args, " to say ", text), func() error {
		cmd := w.Command(args...)
		out, err := cmd.CombinedOutput()
		return unless(cmd.ProcessState.ExitCode() == status && strings.Contains(string(out), text), "%v:\n%s", err, out)
	})
}

// shows waits until a path of /status holds text or, if that is empty, nothing.
func (w worker) shows(path, text string) {
	w.t.Helper()
	lab.Await(w.t, fmt.Sprintf("%s of /status to show %q", path, text), func() error {
		page, err := w.Get("/status")
		value := gjson.Get(page, path).String()
		return cmp.Or(err, unless(strings.Contains(value, text) && (text != "" || value == ""), "it is %q", value))
	})
}

func (w worker) logs(text string) {
	w.t.Helper()
	lab.Await(w.t, "the log to say "+text, func() error { return unless(strings.Contains(w.Log(), text), "it does not") })
}

func (w worker) reaches(least float64, metric string, labels ...string) {
	w.t.Helper()
	lab.Await(w.t, fmt.Sprint(metric, labels, " to reach ", least), func() error {
		value, err := w.Scrape(metric, labels...)
		return cmp.Or(err, unless(value >= least, "it is %v", value))
	})
}

func (w worker) becomes(want float64, metric string, labels ...string) {
	w.t.Helper()
	lab.Await(w.t, fmt.Sprint(metric, labels, " to be ", want), func() error {
		value, err := w.Scrape(metric, labels...)
		return cmp.Or(err, unless(value == want, "it is %v", value))
	})
}

func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func gone(t *testing.T, cache lab.Cache, keys ...string) {
	t.Helper()
	lab.Await(t, "keys to go", func() error {
		left, err := cache.Find(keys...)
		if err != nil {
			return err
		}
		keys = left
		return unless(len(keys) == 0, "%d are left, such as %q", len(keys), keys[:min(len(keys), 5)])
	})
}

func kept(t *testing.T, cache lab.Cache, keys ...string) {
	t.Helper()
	require.ElementsMatch(t, keys, cache.Present(keys...), "keys that must stay")
}

// keeps stores some keys, which must still be there when the test ends.
func keeps(t *testing.T, cache lab.Cache, keys ...string) {
	cache.Fill(keys...)
	t.Cleanup(func() { kept(t, cache, keys...) })
}

// redisThatKeeps starts Redis with some such keys.
func redisThatKeeps(t *testing.T, keys ...string) *lab.RedisCache {
	cache := lab.StartRedis(t, lab.Redis)
	keeps(t, cache, keys...)
	return cache
}

// clears shows that a row written now loses its key.
func clears(t *testing.T, db *lab.MySQL, cache lab.Cache, from, to int) {
	t.Helper()
	cache.Fill(keysP(from, to)...)
	insert(db, from, to)
	gone(t, cache, keysP(from, to)...)
}
