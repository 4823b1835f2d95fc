package main

import (
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/invalidator/invalidator/internal/status/web"
)

// A page is the HTTP server, which outlives the workers that it shows.
type page struct {
	// address is as it was configured, and bound as the system gave it.
	address, bound string
	server         *http.Server
	handler        atomic.Pointer[http.Handler]
}

// listen moves p to an address. If that fails, it stays where it was.
func (p *page) listen(address string) error {
	if address == p.address {
		return nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("http.listen: %w", err)
	}
	p.close()
	var handler http.Handler = p
	if bound, ok := listener.Addr().(*net.TCPAddr); ok && bound.IP.IsLoopback() {
		name, _, _ := net.SplitHostPort(address) // Listen has taken it
		handler = web.OnlyLocal(p, name)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	p.address = address
	p.bound = listener.Addr().String()
	p.server = server
	go func() { _ = server.Serve(listener) }() // close ends it; a probe notices any other end
	return nil
}

func (p *page) show(h http.Handler) { p.handler.Store(&h) }

func (p *page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if h := p.handler.Load(); h != nil {
		(*h).ServeHTTP(w, r)
	} else {
		http.Error(w, "starting", http.StatusServiceUnavailable)
	}
}

func (p *page) close() {
	if p.server != nil {
		_ = p.server.Close() // nothing that it serves changes anything
	}
}
