package http

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
)

// A server notes each request as its method, its path and its tags.
type server struct {
	*httptest.Server
	mu   sync.Mutex
	seen []string
}

func newServer(t *testing.T, answer http.HandlerFunc) *server {
	s := &server{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.seen = append(s.seen, strings.TrimSpace(r.Method+" "+r.RequestURI+" "+r.Header.Get("Tags")))
		s.mu.Unlock()
		if answer != nil {
			answer(w, r)
		}
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *server) requests() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.seen)
}

func answering(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
	}
}

func sinkOf(t *testing.T, opts Options, servers ...*server) *Sink {
	for _, s := range servers {
		opts.Addresses = append(opts.Addresses, s.URL)
	}
	opts.Method, opts.Rate, opts.Purge = cmp.Or(opts.Method, "PURGE"), cmp.Or(opts.Rate, 100_000), Request{"BAN", "/"}
	sink := New(opts)
	t.Cleanup(func() { assert.NoError(t, sink.Close()) })
	return sink
}

func deletes(keys ...string) (batch []sinks.Delete) {
	for _, key := range keys {
		batch = append(batch, sinks.Delete{Key: key})
	}
	return batch
}

func numbered(format string, n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprintf(format, i))
	}
	return keys
}

func TestEveryAddressGetsEachKeyOnce(t *testing.T) {
	hosts := make(chan string, 10)
	a, b := newServer(t, nil), newServer(t, func(_ http.ResponseWriter, r *http.Request) { hosts <- r.Host + " " + r.Header.Get("Authorization") })
	sink := sinkOf(t, Options{Headers: map[string]string{"host": "shop.example", "Authorization": "token"}}, a, b)
	result, err := sink.Delete(t.Context(), append(deletes("/a%2Fb", "//other.example/x", "/a%2Fb"), sinks.Delete{Key: "/only", Node: a.URL}))
	require.NoError(t, err)
	require.Empty(t, result.Failures)
	require.ElementsMatch(t, []string{"PURGE /a%2Fb", "PURGE //other.example/x", "PURGE /only"}, a.requests())
	require.ElementsMatch(t, []string{"PURGE /a%2Fb", "PURGE //other.example/x"}, b.requests())
	require.Equal(t, []string{"shop.example token", "shop.example token"}, []string{<-hosts, <-hosts})
}

func TestANameStandsForAllItsAddresses(t *testing.T) {
	hosts := make(chan string, 1)
	s := newServer(t, func(_ http.ResponseWriter, r *http.Request) { hosts <- r.Host })
	_, port, _ := net.SplitHostPort(s.Listener.Addr().String())
	lookUp := func(context.Context, string) ([]string, error) { return []string{"127.0.0.1"}, nil }
	sink := sinkOf(t, Options{Addresses: []string{"dns+http://shop:" + port + "/admin/"}, LookupHost: lookUp})
	_, err := sink.Delete(t.Context(), append(deletes("/reload"), sinks.Delete{Key: "/gone", Node: "http://127.0.0.2:" + port + "/admin"}))
	require.NoError(t, err)
	require.Equal(t, []string{"PURGE /admin/reload"}, s.requests())
	require.Equal(t, "shop:"+port, <-hosts)
}

func TestEachReplyHasItsTreatment(t *testing.T) {
	for treatment, statuses := range map[string][]int{
		"done": {200, 204, 404}, "away": {408, 429, 500, 503}, "held": {301, 302, 307, 401, 403, 405, 410}, "refused": {400, 413, 414},
	} {
		for _, status := range statuses {
			s := newServer(t, answering(status))
			result, err := sinkOf(t, Options{}, s).Delete(t.Context(), deletes("/secret-row"))
			got := "done"
			switch {
			case err != nil && strings.Contains(err.Error(), "mend"):
				got = "held"
			case err != nil:
				got = "away"
			case len(result.Failures) == 1 && result.Failures[0].Permanent:
				got = "refused"
			}
			assert.Equal(t, treatment, got, status)
			assert.Equal(t, []string{"PURGE /secret-row"}, s.requests(), status)
			assert.NotContains(t, fmt.Sprint(err, result), "secret-row")
		}
	}
	result, err := sinkOf(t, Options{Method: "POST"}, newServer(t, answering(404))).Delete(t.Context(), deletes("/misspelt"))
	require.NoError(t, err)
	require.Len(t, result.Failures, 1, "only a PURGE may miss")
}

func TestAnErrorQuotesNothingOfTheRequest(t *testing.T) {
	echo := newServer(t, func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		fmt.Fprint(conn, r.RequestURI+r.Header.Get("Authorization")+"\r\n\r\n")
		assert.NoError(t, conn.Close())
	})
	dead := newServer(t, nil)
	dead.Close()
	for _, s := range []*server{echo, dead} {
		_, err := sinkOf(t, Options{Headers: map[string]string{"Authorization": "secret"}}, s).Delete(t.Context(), deletes("/secret"))
		require.ErrorContains(t, err, s.URL)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestAnOutageInTheMiddleOfABatchLeavesOnlyTheRest(t *testing.T) {
	var requests atomic.Int64
	s := newServer(t, func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) > 1 {
			w.Header().Set("Retry-After", "60")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	sink := sinkOf(t, Options{Rate: 5}, s)
	result, err := sink.Delete(t.Context(), deletes("/a", "/b"))
	require.NoError(t, err)
	require.Len(t, result.Failures, 1)
	require.True(t, result.Failures[0].Outage)
	sent := len(s.requests())
	require.NoError(t, wait.For(t.Context(), 2*shortestPause))
	_, err = sink.Delete(t.Context(), deletes("/later"))
	require.ErrorContains(t, err, "429")
	require.Len(t, s.requests(), sent, "it has asked for a minute")
}

func TestADeadAddressFailsOnlyItsOwnDeletes(t *testing.T) {
	well, dead := newServer(t, nil), newServer(t, answering(503))
	sink := sinkOf(t, Options{}, well, dead)
	for _, batch := range [][]sinks.Delete{deletes("/a"), {{Key: "/a", Node: dead.URL}}} {
		result, err := sink.Delete(t.Context(), batch)
		require.NoError(t, err)
		require.Len(t, result.Failures, 1)
		f := result.Failures[0]
		require.Equal(t, []any{dead.URL, false, false}, []any{f.Node, f.Permanent, f.Outage})
	}
	require.Equal(t, []string{"PURGE /a"}, well.requests())
}

func TestWhatCouldLeaveItsPlaceIsNeverSent(t *testing.T) {
	for header, keys := range map[string][]string{
		"":     {"/a/..", "/a/./b", "/a/%2E%2e/b", "@other.example/", "/a b", "/a\r\nX: y", "/a#b", ""},
		"Tags": {"a b", "a,b", "a\r\nX: y", "a\x00", "\x7f", ""},
	} {
		s := newServer(t, nil)
		result, err := sinkOf(t, Options{KeyHeader: header}, s).Delete(t.Context(), deletes(append(keys, "/a..b")...))
		require.NoError(t, err)
		require.Len(t, result.Failures, len(keys))
		require.Len(t, s.requests(), 1)
		require.True(t, strings.HasSuffix(s.requests()[0], " /a..b"))
	}
}

func TestTagsGoTogetherAndAreHalvedWhenTooMany(t *testing.T) {
	var taken sync.Map
	s := newServer(t, func(w http.ResponseWriter, r *http.Request) {
		tags := r.Header.Get("Tags")
		assert.LessOrEqual(t, len(tags), maxTagBytes)
		if len(tags) > 2000 || strings.Contains(tags, "poison") {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		for tag := range strings.FieldsSeq(tags) {
			taken.Store(tag, nil)
		}
	})
	tags := numbered("product-%d", 1000)
	result, err := sinkOf(t, Options{KeyHeader: "Tags"}, s).Delete(t.Context(), deletes(append(tags, "poison")...))
	require.NoError(t, err)
	require.Len(t, result.Failures, 1)
	require.Equal(t, 1000, result.Failures[0].Index)
	for _, tag := range tags {
		_, ok := taken.Load(tag)
		require.True(t, ok, tag)
	}
	require.Less(t, len(s.requests()), 40)
}

func TestThePurgeStandsForABacklogOfOverAMinute(t *testing.T) {
	s := newServer(t, nil)
	sink := sinkOf(t, Options{Rate: 100}, s)
	sink.SetShare(0.5)
	for _, batch := range [][]sinks.Delete{deletes(numbered("/p/%d", 3001)...), {{Op: sinks.OpPattern, Key: sinks.Everything}}, deletes(slices.Repeat([]string{"/same"}, 9000)...)} {
		result, err := sink.Delete(t.Context(), batch)
		require.NoError(t, err)
		require.Empty(t, result.Failures)
	}
	require.Equal(t, []string{"BAN /", "BAN /", "PURGE /same"}, s.requests())
}

func TestRequestsKeepToTheRate(t *testing.T) {
	began := time.Now()
	_, err := sinkOf(t, Options{Rate: 50}, newServer(t, nil)).Delete(t.Context(), deletes(numbered("/p/%d", 11)...))
	require.NoError(t, err)
	require.GreaterOrEqual(t, time.Since(began), 200*time.Millisecond)
}
