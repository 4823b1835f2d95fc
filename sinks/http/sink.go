// Package http is the sinks.Sink of a cache that is reached by requests: pages in a proxy, or a map that an application reloads.
// A key is a path or a tag. It knows nothing of rows, and can tell nothing of what the cache holds.
package http

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/invalidator/invalidator/sinks"
)

// Options configure a Sink.
type Options struct {
	// Addresses are URLs. With dns+ before it, one stands for every address of its name.
	Addresses []string
	Method    string
	Headers   map[string]string
	// KeyHeader, if set, makes the keys tags, which are sent together in that header.
	KeyHeader string
	// Rate is the most requests a second to each address.
	Rate int
	// Purge stands for all keys. Its Method is empty if there is none.
	Purge Request
	TLS   *tls.Config
	// LookupHost is that of the default resolver unless it is set.
	LookupHost func(ctx context.Context, host string) ([]string, error)
}

// A Request is the method and the path of one.
type Request struct{ Method, Path string }

// resolvedFor is how long the addresses of a name are trusted.
const resolvedFor = time.Second

// A Sink is a sinks.Sink, a sinks.Paced and a sinks.Dialer.
type Sink struct {
	sinks.Unlisted
	opts Options

	mu        sync.Mutex
	endpoints []*endpoint
	resolved  time.Time
	limit     rate.Limit
}

// New returns a Sink. It does not connect yet.
func New(opts Options) *Sink {
	if opts.LookupHost == nil {
		opts.LookupHost = net.DefaultResolver.LookupHost
	}
	return &Sink{opts: opts, limit: rate.Limit(opts.Rate)}
}

// Delete implements sinks.Sink. An address that is away while another answers is a node that fails.
func (s *Sink) Delete(ctx context.Context, batch []sinks.Delete) (sinks.Result, error) {
	endpoints, err := s.resolve(ctx)
	if err != nil {
		return sinks.Result{}, err
	}
	deliveries := make([]*delivery, len(endpoints))
	var sending sync.WaitGroup
	for i, e := range endpoints {
		deliveries[i] = &delivery{endpoint: e, opts: &s.opts, others: len(endpoints) > 1}
		sending.Go(func() { deliveries[i].run(ctx, batch) })
	}
	sending.Wait()

	allAway := !slices.ContainsFunc(deliveries, func(d *delivery) bool { return d.outage == nil })
	anyDone := slices.ContainsFunc(deliveries, func(d *delivery) bool { return d.done > 0 })
	if allAway && !anyDone {
		return sinks.Result{}, deliveries[0].outage
	}
	var result sinks.Result
	for _, d := range deliveries {
		for _, f := range d.failures {
			f.Outage = allAway && !f.Permanent
			result.Failures = append(result.Failures, f)
		}
	}
	return result, nil
}

// Nodes implements sinks.Sink.
func (s *Sink) Nodes(ctx context.Context, named string) (names []string, _ error) {
	endpoints, err := s.resolve(ctx)
	for _, e := range endpoints {
		if named == "" || named == e.name {
			names = append(names, e.name)
		}
	}
	return names, err
}

// Dial implements sinks.Dialer.
func (s *Sink) Dial(ctx context.Context) error {
	endpoints, err := s.resolve(ctx)
	for _, e := range endpoints {
		err = errors.Join(err, e.dial(ctx))
	}
	return err
}

// SetShare implements sinks.Paced.
func (s *Sink) SetShare(share float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limit = rate.Limit(share * float64(s.opts.Rate))
	for _, e := range s.endpoints {
		e.pace.SetLimit(s.limit)
	}
}

// Close implements sinks.Sink.
func (s *Sink) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.endpoints {
		e.transport.CloseIdleConnections()
	}
	return nil
}

// resolve returns today's endpoints.
func (s *Sink) resolve(ctx context.Context) ([]*endpoint, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.resolved) < resolvedFor {
		return s.endpoints, nil
	}
	var now []*endpoint
	for _, address := range s.opts.Addresses {
		address, expands := strings.CutPrefix(address, "dns+")
		base, err := url.Parse(address)
		if err != nil {
			return nil, err
		}
		servers := []string{base.Host}
		if expands {
			servers, err = s.lookUp(ctx, base)
			if err != nil {
				return nil, err
			}
		}
		for _, server := range servers {
			now = append(now, s.endpointAt(base, server))
		}
	}
	s.endpoints = now
	s.resolved = time.Now()
	return now, nil
}

// lookUp returns host:port for each address of a URL's name.
func (s *Sink) lookUp(ctx context.Context, base *url.URL) (servers []string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	hosts, err := s.opts.LookupHost(ctx, base.Hostname())
	if err != nil {
		return nil, err
	}
	if len(hosts) == 0 {
		return nil, fmt.Errorf("%s has no address", base.Hostname())
	}
	for _, host := range slices.Sorted(slices.Values(hosts)) {
		servers = append(servers, net.JoinHostPort(host, portOf(base)))
	}
	return servers, nil
}

// endpointAt returns the one that is known already, with its pace and its pause, or else a new one.
func (s *Sink) endpointAt(base *url.URL, server string) *endpoint {
	name := base.Scheme + "://" + server + strings.TrimSuffix(base.EscapedPath(), "/")
	if i := slices.IndexFunc(s.endpoints, func(e *endpoint) bool { return e.name == name }); i >= 0 {
		return s.endpoints[i]
	}
	return newEndpoint(name, base, &s.opts, s.limit)
}
