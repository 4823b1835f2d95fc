package lab

import (
	"io"
	"net"
	"sync/atomic"
)

// An Alias is an address that leads to one server at a time, as a name in DNS or
// a Service does: a connection stays with the server that it reached.
type Alias struct {
	Addr     string
	upstream atomic.Pointer[string]
}

// NewAlias returns an Alias that leads to upstream.
func NewAlias(t T, upstream string) *Alias {
	t.Helper()
	return newAlias(t, upstream, func(client io.Writer) io.Writer { return client })
}

// newAlias has replies go through a filter.
func newAlias(t T, upstream string, filter func(client io.Writer) io.Writer) *Alias {
	t.Helper()
	return newAliasAt(t, Loopback(Port(t)), upstream, filter)
}

// NewAliasOn is NewAlias on another of the machine's addresses, such as a bridge's.
func NewAliasOn(t T, host, upstream string) *Alias {
	t.Helper()
	return newAliasAt(t, net.JoinHostPort(host, Port(t)), upstream, func(client io.Writer) io.Writer { return client })
}

func newAliasAt(t T, address, upstream string, filter func(client io.Writer) io.Writer) *Alias {
	t.Helper()
	a := &Alias{Addr: address}
	a.LeadTo(upstream)
	listener, err := net.Listen("tcp", a.Addr)
	Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go forward(client, filter(client), *a.upstream.Load())
		}
	}()
	return a
}

// LeadTo sends new connections to another server.
func (a *Alias) LeadTo(upstream string) { a.upstream.Store(&upstream) }

// forward returns when either side hangs up.
func forward(client net.Conn, replies io.Writer, upstream string) {
	defer client.Close()
	server, err := net.Dial("tcp", upstream)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(replies, server)
}
