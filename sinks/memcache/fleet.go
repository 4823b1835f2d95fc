package memcache

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/invalidator/invalidator/sinks"
)

// A memo is the stored form of the members.
type memo struct {
	Version int      `json:"v"`
	Nodes   []string `json:"nodes"`
}

// A sighting is when a node was last a member, and when it last answered as one.
// The deletes in between were given up for done when it left.
type sighting struct{ member, answered time.Time }

func (s *Sink) fleet(ctx context.Context) (*fleet, error) {
	s.mu.Lock()
	f := s.current
	s.mu.Unlock()
	if f != nil {
		return f, nil
	}
	return s.resolve(ctx)
}

// resolve finds today's members. If a name fails, the old ones stay.
func (s *Sink) resolve(ctx context.Context) (*fleet, error) {
	var nodes []*node
	addresses := s.opts.Addresses
	if s.discovery != nil {
		addresses = s.discovery.addresses(ctx)
	}
	for _, address := range addresses {
		address, expand := strings.CutPrefix(address, "dns+")
		host, port, err := net.SplitHostPort(address)
		hosts := []string{host}
		if err == nil && expand {
			hosts, err = s.lookup(ctx, host)
		}
		if err != nil {
			return nil, fmt.Errorf("memcached at %s: %w", address, err)
		}
		config := s.opts.TLS.Clone()
		if config != nil && config.ServerName == "" {
			config.ServerName = host
		}
		for _, h := range hosts {
			nodes = append(nodes, &node{name: net.JoinHostPort(h, port), tls: config})
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil {
		for _, old := range s.current.nodes {
			if i := slices.IndexFunc(nodes, func(n *node) bool { return n.name == old.name }); i >= 0 {
				nodes[i] = old
			} else {
				old.hangUp()
			}
		}
		if slices.Equal(nodes, s.current.nodes) {
			return s.current, nil
		}
	}
	s.current = &fleet{nodes: nodes}
	if place := placements[s.opts.Placement]; place != nil {
		s.current.home = place(s.current.names())
	}
	return s.current, nil
}

func (s *Sink) lookup(ctx context.Context, host string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*timeout)
	defer cancel()
	addresses, err := s.opts.LookupHost(ctx, host)
	if err == nil && len(addresses) == 0 {
		err = fmt.Errorf("%s has no address", host)
	}
	return slices.Sorted(slices.Values(addresses)), err
}

func (f *fleet) names() []string {
	names := make([]string, len(f.nodes))
	for i, n := range f.nodes {
		names[i] = n.name
	}
	return names
}

// Probe implements sinks.Sink. It also follows the names in DNS.
func (s *Sink) Probe(ctx context.Context, stored []byte) sinks.Health {
	var health sinks.Health
	f, err := s.resolve(ctx)
	if err != nil {
		health.Nodes = []sinks.Node{{Name: "DNS", Err: err}}
		f, err = s.fleet(ctx)
		if err != nil {
			return health
		}
	}
	if s.seen == nil {
		m := memo{Nodes: f.names()}
		_ = json.Unmarshal(stored, &m) // with none, this is the first sight of the cache
		s.seen = map[string]sighting{}
		for _, name := range m.Nodes {
			s.seen[name] = sighting{}
		}
	}

	asked := time.Now()
	stats := make([]map[string]string, len(f.nodes))
	moved := make([]bool, len(f.nodes))
	var wg sync.WaitGroup
	for i, n := range f.nodes {
		wg.Go(func() {
			moved[i] = s.follow(ctx, n)
			stats[i] = n.probe(ctx)
		})
	}
	wg.Wait()

	for i, n := range f.nodes {
		health.Nodes = append(health.Nodes, sinks.Node{Name: n.name, Err: n.failure()})
		if n.proxy {
			health.Doubts = append(health.Doubts, sinks.Doubt{
				What:   n.name + " is a proxy; with auto_eject_hosts it sends the deletes of a node that is away to another, which cannot be seen from here",
				Remedy: "keep auto_eject_hosts: false, or name the nodes behind it in addresses",
			})
		}
		seen, known := s.seen[n.name]
		if moved[i] || !known || !seen.member.Equal(s.probed) {
			if n.failure() != nil {
				continue // judged when it answers
			}
			if lapse, ok := joined(n.name, seen.answered, stats[i]); ok {
				health.Undos = append(health.Undos, lapse)
			}
		}
		seen.member = asked
		if n.failure() == nil {
			seen.answered = asked
		}
		s.seen[n.name] = seen
	}
	s.probed = asked
	maps.DeleteFunc(s.seen, func(_ string, seen sighting) bool { return asked.Sub(seen.member) > time.Hour })

	m := memo{Version: 1}
	for _, name := range f.names() {
		if s.seen[name].member.Equal(asked) {
			m.Nodes = append(m.Nodes, name)
		}
	}
	health.Identities, _ = json.Marshal(m) // cannot fail
	return health
}

// follow drops the connections to a node whose name has come to lead elsewhere.
func (s *Sink) follow(ctx context.Context, n *node) (moved bool) {
	host, _, _ := net.SplitHostPort(n.name)
	if net.ParseIP(host) != nil {
		return false
	}
	addresses, err := s.lookup(ctx, host)
	if err != nil {
		return false // the next dial reports it
	}
	moved = n.addresses != nil && !slices.Equal(addresses, n.addresses)
	if moved {
		n.hangUp()
	}
	n.addresses = addresses
	return moved
}

// joined judges a node that got no deletes since it was last seen, or ever.
func joined(name string, seen time.Time, stats map[string]string) (sinks.Undo, bool) {
	lapse := sinks.Undo{Node: name, Since: seen, Reason: "the node joined with keys in it, and got no deletes while it was not a member"}
	if uptime, err := strconv.Atoi(stats["uptime"]); err == nil {
		if started := time.Now().Add(-time.Duration(uptime+1) * time.Second); started.After(seen) {
			lapse.Since = started
		}
	}
	return lapse, stats["curr_items"] != "0"
}

// probe marks n up or down, and returns its statistics unless it is a proxy.
func (n *node) probe(ctx context.Context) map[string]string {
	err := n.exchange(ctx, (*conn).greet)
	n.setFailure(err)
	stats := map[string]string{}
	n.proxy = n.proxy && err == nil
	if err != nil || n.proxy {
		n.meta.Store(false)
		return stats
	}
	err = n.exchange(ctx, func(c *conn) error {
		return c.list("stats", func(line string) error {
			if words := strings.Fields(line); len(words) == 3 {
				stats[words[1]] = words[2]
			}
			return nil
		})
	})
	n.proxy = errors.Is(err, io.EOF)
	_, knowsMeta := stats["cmd_meta"]
	n.meta.Store(knowsMeta)
	return stats
}
