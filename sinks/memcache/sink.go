// Package memcache deletes keys from Memcached, directly or through twemproxy.
// It knows nothing of rows, queues or retries.
package memcache

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/invalidator/invalidator/sinks"
)

// timeout bounds each exchange with a node, and so how long the first batch
// after a node freezes can hold up the others.
const timeout = time.Second

// Options configure a Sink.
type Options struct {
	// Addresses are host:port, or dns+host:port for every address of a name.
	Addresses []string
	// Placement is one of Placements. The default is "all".
	Placement string
	TLS       *tls.Config
	// LookupHost resolves names. The default is the system's resolver.
	LookupHost func(ctx context.Context, host string) ([]string, error)
}

// A Sink is a sinks.Sink.
type Sink struct {
	opts Options
	// discovery is set if there is just one address.
	discovery *discovery

	mu      sync.Mutex
	current *fleet // nil until the names have been resolved

}

// A fleet is the nodes at one time. It is replaced, never changed.
type fleet struct {
	nodes []*node
	// home returns the index of a key's node. It is nil if keys may be anywhere.
	home func(key string) int
}

// New returns a Sink. It does not connect yet.
func New(opts Options) (*Sink, error) {
	if len(opts.Addresses) == 0 {
		return nil, errors.New("memcached: no address")
	}
	for _, address := range opts.Addresses {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return nil, fmt.Errorf("memcached: %w", err)
		}
	}
	if opts.Placement != "" && !slices.Contains(Placements(), opts.Placement) {
		return nil, fmt.Errorf("memcached: unknown placement %q", opts.Placement)
	}
	if opts.LookupHost == nil {
		opts.LookupHost = net.DefaultResolver.LookupHost
	}
	s := &Sink{opts: opts}
	if first := opts.Addresses[0]; len(opts.Addresses) == 1 && !strings.HasPrefix(first, "dns+") {
		s.discovery = &discovery{endpoint: &node{name: first, tls: opts.TLS}}
	}
	return s, nil
}

// Close implements sinks.Sink.
func (s *Sink) Close() error {
	if s.discovery != nil {
		s.discovery.endpoint.hangUp()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil {
		for _, n := range s.current.nodes {
			n.close()
		}
	}
	return nil
}

var errOp = errors.New("the Memcached sink takes only whole keys and counters; a pattern needs a scan")

var errUnfitKey = fmt.Errorf("%w: memcached takes no key that is empty or longer than 250 bytes. "+
	"One with a space or a control byte needs the meta commands, and may have 186", sinks.ErrUnfitKey)

const maxKeyBytes = 250

// fit reports whether key can be sent as text. One that cannot would be read as another
// command: "a 0" deletes a.
func fit(key string) bool {
	return key != "" && len(key) <= maxKeyBytes && !strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r == 0x7f })
}

// Delete implements sinks.Sink. A delete meant for a node that has left counts
// as done: should the node return, its marker tells what it missed.
func (s *Sink) Delete(ctx context.Context, batch []sinks.Delete) (sinks.Result, error) {
	result := sinks.Result{Hits: map[string]int{}}
	f, err := s.fleet(ctx)
	if err != nil {
		return result, err
	}
	shares := make([][]int, len(f.nodes))
	for i, d := range batch {
		switch {
		case d.Op != sinks.OpKey && d.Op != sinks.OpBump:
			result.Failures = append(result.Failures, sinks.Failure{Index: i, Err: errOp, Permanent: true})
		case d.Key == "" || len(d.Key) > maxKeyBytes:
			result.Failures = append(result.Failures, sinks.Failure{Index: i, Err: errUnfitKey, Permanent: true})
		default:
			f.share(shares, i, d.Key, d.Node)
		}
	}

	// With every node marked down, only trying tells whether one is back.
	insist := f.away() != nil
	parts := make([]sinks.Result, len(f.nodes))
	var wg sync.WaitGroup
	for j, n := range f.nodes {
		if len(shares[j]) > 0 {
			wg.Go(func() { parts[j] = n.delete(ctx, batch, shares[j], insist) })
		}
	}
	wg.Wait()
	for _, part := range parts {
		result.Failures = append(result.Failures, part.Failures...)
		for rule, hits := range part.Hits {
			result.Hits[rule] += hits
		}
	}
	return result, errors.Join(ctx.Err(), f.away())
}

// share adds an index to the share of each node that may hold a key, or of the only one that is named.
func (f *fleet) share(shares [][]int, index int, key, only string) {
	if only == "" && f.home != nil {
		home := f.home(key)
		shares[home] = append(shares[home], index)
		return
	}
	for j, n := range f.nodes {
		if only == "" || only == n.name {
			shares[j] = append(shares[j], index)
		}
	}
}

// away returns an error if no node answers.
func (f *fleet) away() error {
	var all error
	for _, n := range f.nodes {
		err := n.failure()
		if err == nil {
			return nil
		}
		all = errors.Join(all, fmt.Errorf("memcached at %s: %w", n.name, err))
	}
	return all
}
