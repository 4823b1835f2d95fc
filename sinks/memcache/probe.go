package memcache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/internal/probe"
)

// Probe implements sinks.Sink. It also follows the names in DNS.
func (s *Sink) Probe(ctx context.Context, markers []string) sinks.Health {
	var health sinks.Health
	f, err := s.resolve(ctx)
	if err != nil {
		health.Nodes = []sinks.Node{{Name: "DNS", Err: err}}
		f, err = s.fleet(ctx)
		if err != nil {
			return health
		}
	}
	found := probe.Each(f.nodes, func(n *node) sinks.Node { return n.probe(ctx, markers) })
	for _, n := range found {
		if n.Err == nil && n.Process == "" {
			health.Doubts = append(health.Doubts, sinks.Doubt{
				What:   n.Name + " is a proxy; with auto_eject_hosts it sends the deletes of a node that is away to another, which cannot be seen from here",
				Remedy: "keep auto_eject_hosts: false, or name the nodes behind it in addresses",
			})
		}
	}
	health.Nodes = append(health.Nodes, found...)
	return health
}

// A report is what one connection told of its server.
type report struct {
	// stats are empty for a proxy.
	stats, markers map[string]string
}

// process is the server's id, and the second in which it started.
func (t report) process() string {
	now, _ := strconv.ParseInt(t.stats["time"], 10, 64) // a proxy tells neither
	uptime, _ := strconv.ParseInt(t.stats["uptime"], 10, 64)
	return fmt.Sprint(t.stats["pid"], " ", now-uptime)
}

func (t report) Agrees(other report) bool {
	return t.process() == other.process() && maps.Equal(t.markers, other.markers)
}

// probe marks n up or down.
func (n *node) probe(ctx context.Context, markers []string) sinks.Node {
	n.probing.Lock()
	defer n.probing.Unlock()
	t, err := n.renew(ctx, markers)
	n.setFailure(err)
	_, knowsMeta := t.stats["cmd_meta"]
	n.meta.Store(knowsMeta)
	n.probed.Store(err == nil)
	if err != nil {
		return sinks.Node{Name: n.name, Err: err}
	}
	found := sinks.Node{Name: n.name, Link: n.link, Markers: t.markers, Empty: t.stats["curr_items"] == "0"}
	found.Keys, _ = strconv.Atoi(t.stats["curr_items"]) // a proxy does not tell
	if uptime, err := strconv.Atoi(t.stats["uptime"]); err == nil {
		found.Process = n.name + " " + t.process()
		found.StartedEmpty = time.Now().Add(-time.Duration(uptime+1) * time.Second)
	}
	return found
}

// renew replaces the node's probeConn by a new one. Unless the two agree, the address may lead to another
// server now, and so the connections for deletes are dropped too. If no new one can be had, the old one serves on.
func (n *node) renew(ctx context.Context, markers []string) (report, error) {
	old := n.probeConn
	var askOld func() (report, error)
	if old != nil {
		wasProxy := n.proxy
		askOld = func() (report, error) { return old.ask(markers, wasProxy) }
	}
	var next *conn
	found, outcome, err := probe.Renew(askOld, func() (now report, err error) {
		next, now, err = n.call(ctx, markers)
		return now, err
	})
	if outcome == probe.KeepOld {
		return found, nil
	}
	n.probeConn = next
	if old != nil {
		_ = old.Close() // nothing is in flight
	}
	if outcome == probe.Relink {
		n.link++
		n.proxy = false // it is asked anew
		n.hangUp()
	}
	return found, err
}

// call asks on a new connection, and on a second if the first shows that the node is a proxy.
func (n *node) call(ctx context.Context, markers []string) (*conn, report, error) {
	c, err := n.connect(ctx)
	if err != nil {
		return nil, report{}, err
	}
	t, err := c.ask(markers, n.proxy)
	if err == nil {
		return c, t, nil
	}
	_ = c.Close() // it is out of step
	if !errors.Is(err, errProxy) {
		return nil, t, err
	}
	n.proxy = true
	return n.call(ctx, markers)
}

var errProxy = errors.New("it hangs up when it is asked for its statistics")

// ask reads the server's statistics, unless it is a proxy, and some markers.
func (c *conn) ask(markers []string, proxy bool) (report, error) {
	t := report{map[string]string{}, map[string]string{}}
	if err := c.greet(); err != nil {
		return t, err
	}
	if !proxy {
		err := c.list("stats", func(line string) error {
			if words := strings.Fields(line); len(words) == 3 {
				t.stats[words[1]] = words[2]
			}
			return nil
		})
		if errors.Is(err, io.EOF) {
			return t, errProxy
		} else if err != nil && !errors.Is(err, errRefused) {
			return t, err
		}
	}
	for _, name := range markers { // one by one, since a proxy fails them all for one node that is away
		if err := c.get([]sinks.Lead{{Key: name}}, []int{0}, t.markers); err != nil && !errors.Is(err, errBehindProxy) {
			return t, err
		}
	}
	return t, nil
}

// Mark implements sinks.Sink.
func (s *Sink) Mark(ctx context.Context, markers map[string]string) (took []string) {
	f, err := s.fleet(ctx)
	if err != nil {
		return nil
	}
	return probe.Mark(f.nodes, func(n *node) (string, bool) { return n.name, n.mark(markers) })
}

// mark stores markers over the connection of the last probe, and reports whether the node took them all.
func (n *node) mark(markers map[string]string) (stored bool) {
	n.probing.Lock()
	defer n.probing.Unlock()
	c := n.probeConn
	if c == nil {
		return false
	}
	c.out = c.out[:0]
	for name, value := range markers {
		c.out = fmt.Appendf(c.out, "set %s 0 %.0f %d\r\n%s\r\n", name, sinks.MarkerLife.Seconds(), len(value), value)
	}
	stored = true
	err := c.send(c.out)
	for i := 0; i < len(markers) && err == nil; i++ {
		var line string
		line, err = c.in.ReadString('\n')
		stored = stored && line == "STORED\r\n"
	}
	if err != nil {
		_ = c.Close() // it is out of step, and the next probe finds it lost
	}
	return stored && err == nil
}
