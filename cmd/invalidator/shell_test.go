package main

import (
	"bytes"
	"context"
	"flag"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	logging.Disable()
	_ = flag.Set("test.parallel", "16") // purges wait for the last repeat, so they wait together
	os.Exit(m.Run())
}

// await fails only if a condition would never hold.
func await(t *testing.T, condition func(c *assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, condition, 30*time.Second, 10*time.Millisecond)
}

// A screen is the output of a command, which can be read while that runs.
type screen struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// A shell runs commands in the test's own process, with one configuration and a Redis in memory.
type shell struct {
	t     *testing.T
	dir   string
	redis *miniredis.Miniredis
}

func newShell(t *testing.T) shell { return shell{t, t.TempDir(), miniredis.RunT(t)} }

func (s shell) path(name string) string { return filepath.Join(s.dir, name) }

// configure adds the cache and the worker's own places to some settings, and saves them.
func (s shell) configure(settings string) {
	settings += "\nversion: 1\nhttp: {listen: '127.0.0.1:0'}\nstate_dir: " + s.path("state")
	settings += "\ncaches: {cache: {type: redis, addresses: '" + s.redis.Addr() + "'}}\n"
	require.NoError(s.t, os.WriteFile(s.path("invalidator.yaml"), []byte(settings), 0o600))
}

func (s shell) args(command string) []string {
	return append([]string{"-c", s.path("invalidator.yaml")}, strings.Fields(command)...)
}

// run returns the output of a command, which must end with some exit status.
func (s shell) run(status int, command string) string {
	s.t.Helper()
	var out screen
	require.Equal(s.t, status, execute(s.t.Context(), s.args(command), &out, &out), "%s:\n%s", command, &out)
	return out.String()
}

// says runs a command, whose output must hold some texts.
func (s shell) says(status int, command string, texts ...string) {
	s.t.Helper()
	out := s.run(status, command)
	for _, text := range texts {
		require.Contains(s.t, out, text, command)
	}
}

// A job is a command that runs until it is stopped.
type job struct {
	t    *testing.T
	out  *screen
	stop func()
}

func (s shell) start(command string) job {
	ctx, interrupt := context.WithCancel(context.Background())
	out := &screen{}
	ended := make(chan int, 1)
	go func() { ended <- execute(ctx, s.args(command), out, out) }()
	stop := sync.OnceFunc(func() {
		interrupt()
		assert.Zero(s.t, <-ended)
		if s.t.Failed() {
			s.t.Logf("%s:\n%s", command, out)
		}
	})
	s.t.Cleanup(stop)
	return job{s.t, out, stop}
}

func (j job) prints(text string) {
	j.t.Helper()
	await(j.t, func(c *assert.CollectT) { assert.Contains(c, j.out.String(), text) })
}

// startWorker returns once it is ready.
func (s shell) startWorker() job {
	s.t.Helper()
	w := s.start("run")
	w.prints("http://")
	w.serves("/readyz", "")
	return w
}

var pageAddress = regexp.MustCompile(`http://[\d.:]+`)

// serves waits until a route of a worker answers 200, with some text.
func (j job) serves(route, text string) {
	j.t.Helper()
	await(j.t, func(c *assert.CollectT) {
		reply, err := http.Get(pageAddress.FindString(j.out.String()) + route)
		require.NoError(c, err)
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		require.NoError(c, err)
		require.Equal(c, http.StatusOK, reply.StatusCode, "%s", body)
		require.Contains(c, string(body), text)
	})
}

func (s shell) fill(keys ...string) {
	for _, key := range keys {
		require.NoError(s.t, s.redis.Set(key, "cached"))
	}
}

// holdsOnly waits until the cache has just these keys, besides the worker's markers.
func (s shell) holdsOnly(keys ...string) {
	s.t.Helper()
	await(s.t, func(c *assert.CollectT) {
		assert.ElementsMatch(c, keys, slices.DeleteFunc(s.redis.Keys(), func(key string) bool { return strings.HasPrefix(key, "invalidator:") }))
	})
}
