package memcache

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
)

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
				old.close()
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
