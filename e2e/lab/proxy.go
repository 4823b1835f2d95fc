package lab

import (
	"fmt"
	"strings"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

// A Link is a way to a server that can be cut or stalled.
type Link struct {
	Addr  string
	t     T
	proxy *toxiproxy.Proxy
}

// NewLink returns a working link to upstream.
func NewLink(t T, upstream string) *Link {
	t.Helper()
	l := &Link{t: t, Addr: Loopback(Port(t))}
	l.open(upstream)
	t.Cleanup(l.Cut)
	return l
}

// Cut closes every connection, and refuses new ones.
func (l *Link) Cut() { l.proxy.Stop() }

// Stall swallows all that the server sends, and closes nothing.
func (l *Link) Stall() {
	l.t.Helper()
	_, err := l.proxy.Toxics.AddToxicJson(strings.NewReader(`{"name": "stall", "type": "timeout", "attributes": {"timeout": 0}}`))
	Must(l.t, err)
}

// Mend undoes Cut and Stall.
func (l *Link) Mend() { l.t.Helper(); l.LeadTo(l.proxy.Upstream) }

// LeadTo closes every connection, and sends new ones to another server.
func (l *Link) LeadTo(upstream string) {
	l.t.Helper()
	l.Cut()
	l.open(upstream)
}

func (l *Link) open(upstream string) {
	l.proxy = toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), l.Addr, l.Addr, upstream)
	Await(l.t, "the port", l.proxy.Start) // a child that is being started can still hold the last listener
}

// StartTwemproxy starts a proxy for servers of Memcached, or of Redis.
func StartTwemproxy(t T, redis bool, addresses ...string) *Process {
	t.Helper()
	p := NewProcess(t)
	config := fmt.Sprintf("pool:\n  listen: %s\n  redis: %t\n  hash: fnv1a_64\n  distribution: ketama\n  servers:\n", p.Addr, redis)
	for _, address := range addresses {
		config += "   - " + address + ":1\n"
	}
	p.Cmd = Twemproxy.Command(t, "nutcracker", "-c", p.Write("proxy.yaml", config), "-o", p.Path("proxy.log"), "-a", "127.0.0.1", "-s", Port(t))
	p.Start()
	return p
}
