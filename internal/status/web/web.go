// Package web serves health, metrics and the status page. It changes nothing.
package web

import (
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/invalidator/invalidator/internal/status"
)

//go:embed index.html page.css page.js
var page embed.FS

// DefaultWait is how long /wait, and the command of that name, take at most unless they are told.
const DefaultWait = 30 * time.Second

// ConfigurationHeader has, in a request to /wait, the digest of the configuration that the caller means.
// A worker with another one answers 421. A reply has the header if it is final, and lacks it if another worker should be asked.
const ConfigurationHeader = "Invalidator-Configuration"

// A Worker is what is served.
type Worker struct {
	Board *status.Board
	// These answer /healthz, /readyz and /wait.
	Stuck    func() error
	NotReady func() []string
	Await    func(context.Context) error
	// ConfigDigest is that of its configuration.
	ConfigDigest string
}

// Handler serves a worker.
func Handler(worker Worker) http.Handler {
	board := worker.Board
	registry := prometheus.NewRegistry()
	registry.MustRegister(board, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if err := worker.Stuck(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if reasons := worker.NotReady(); len(reasons) > 0 {
			http.Error(w, strings.Join(reasons, "\n"), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(board.Snapshot()) // the client may have left
	})
	mux.HandleFunc("GET /wait", worker.serveWait)
	files := http.FileServerFS(page)
	mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:")
		files.ServeHTTP(w, r)
	})
	return mux
}

// serveWait answers /wait. It refuses a caller who names another configuration, and so may mean another deployment.
func (worker Worker) serveWait(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	if meant := r.Header.Get(ConfigurationHeader); meant != "" && meant != worker.ConfigDigest {
		http.Error(w, "this worker has another configuration", http.StatusMisdirectedRequest)
		return
	}
	timeout, err := time.ParseDuration(cmp.Or(r.URL.Query().Get("timeout"), DefaultWait.String()))
	if err != nil || timeout <= 0 {
		http.Error(w, "timeout must be a span of time above 0 with its unit, such as 500ms or 30s", http.StatusBadRequest)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	err = worker.Await(ctx)
	if !errors.Is(err, status.ErrStopped) {
		w.Header().Set(ConfigurationHeader, worker.ConfigDigest)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

// OnlyLocal refuses the requests whose Host is not this machine's own. A server on a loopback address needs
// that, since any web page can have its own name lead there, and can then read it through a browser.
func OnlyLocal(h http.Handler, ownName string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := strings.ToLower((&url.URL{Host: r.Host}).Hostname())
		if host != "" && host != "localhost" && host != strings.ToLower(ownName) && !net.ParseIP(host).IsLoopback() {
			http.Error(w, "the worker listens on a loopback address, and so answers only for localhost; set http.listen to serve other names", http.StatusForbidden)
			return
		}
		h.ServeHTTP(w, r)
	})
}
