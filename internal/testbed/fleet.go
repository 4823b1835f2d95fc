package testbed

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/sinks"
)

// A Fleet is a cache whose keys are spread over some servers. Each worker reaches it through a Client.
type Fleet struct {
	Servers []*Server
	// Anonymous says that the servers do not tell their processes.
	Anonymous bool
}

// NewFleet returns so many empty servers, which are named a, b, c and so on.
func NewFleet(size int) *Fleet {
	f := &Fleet{}
	for i := range size {
		f.Servers = append(f.Servers, newServer(string(rune('a'+i))))
	}
	return f
}

// Home returns the server on which a key lies.
func (f *Fleet) Home(key string) *Server {
	return f.Servers[int(crc32.ChecksumIEEE([]byte(key)))%len(f.Servers)]
}

// Store sets a key.
func (f *Fleet) Store(key, value string) {
	s := f.Home(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.set(key, value)
}

// Heat makes some keys hot: they hold Fresh from now on, however often they are deleted.
func (f *Fleet) Heat(keys ...string) {
	for _, key := range keys {
		s := f.Home(key)
		s.mu.Lock()
		s.hot[key] = true
		s.mu.Unlock()
	}
}

// Keys returns all that have been stored and not deleted, in order, without the hot keys and the markers.
func (f *Fleet) Keys() (all []string) {
	for _, s := range f.Servers {
		s.mu.Lock()
		all = append(all, slices.DeleteFunc(s.keys(), func(key string) bool { return s.hot[key] })...)
		s.mu.Unlock()
	}
	slices.Sort(all)
	return all
}

// Deleted returns the times at which a delete of a key has reached its server.
func (f *Fleet) Deleted(key string) []time.Time {
	s := f.Home(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.deleted[key])
}

// A Client is a sinks.Sink. With Dice it is slow, and fails now as a whole, now for one node and now for one key.
type Client struct {
	*Fleet
	Dice *Dice
	// Alive, if set, ends when its worker is killed.
	Alive context.Context
	// These are planted bugs: it never tells that a server has changed, and its scans pass over the last server.
	Forgetful, Blinkered bool
	// probed has the process that the last probe found on each server.
	probed map[*Server]int
}

func (c *Client) call(ctx context.Context, name string) error {
	if c.Dice == nil {
		return ctx.Err()
	}
	return c.Dice.Call(Within(ctx, c.Alive), name)
}

// Delete implements sinks.Sink. A delete that names no node goes to its key's server.
func (c *Client) Delete(ctx context.Context, batch []sinks.Delete) (result sinks.Result, err error) {
	if len(batch) == 0 {
		return result, nil
	}
	if err := c.call(ctx, "delete "+slices.MinFunc(batch, func(a, b sinks.Delete) int { return strings.Compare(a.Key, b.Key) }).Key); err != nil {
		return result, err
	}
	if !slices.ContainsFunc(c.Servers, func(s *Server) bool { return !s.AwaySince(time.Now()) }) {
		return result, ErrScripted
	}
	for i, d := range batch {
		s := c.Home(d.Key)
		s.mu.Lock()
		switch {
		case d.Node != "" && d.Node != s.Name:
		case s.away, c.Dice != nil && c.Dice.For(d.Key[max(len(d.Key)-20, 0):]).OneIn(10):
			result.Failures = append(result.Failures, sinks.Failure{Index: i, Node: s.Name, Err: ErrScripted})
		default:
			s.delete(d.Key)
		}
		s.mu.Unlock()
	}
	return result, nil
}

// Nodes implements sinks.Sink.
func (c *Client) Nodes(_ context.Context, named string) (names []string, _ error) {
	for _, s := range c.Servers {
		if named == "" || named == s.Name {
			names = append(names, s.Name)
		}
	}
	return names, nil
}

// Scan implements sinks.Sink. It gives a page for each thousand keys that fit.
func (c *Client) Scan(ctx context.Context, of sinks.Listing, page func([]sinks.Entry) error) error {
	if err := c.call(ctx, "scan"); err != nil {
		return err
	}
	failed := sinks.NodeErrors{}
	for i, s := range c.Servers {
		isOverlooked := c.Blinkered && of.Nodes != nil && i == len(c.Servers)-1
		if !of.Covers(s.Name) || isOverlooked {
			continue
		}
		entries, err := s.list(of.Prefix)
		if err != nil {
			failed[s.Name] = err
		}
		for some := range slices.Chunk(entries, 1000) {
			if err := page(some); err != nil {
				return err
			}
		}
	}
	return failed.Err()
}

func (s *Server) list(prefix string) (entries []sinks.Entry, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.away {
		return nil, ErrScripted
	}
	for _, key := range s.keys() {
		if strings.HasPrefix(key, prefix) {
			entries = append(entries, sinks.Entry{Key: key, Node: s.Name})
		}
	}
	return entries, nil
}

// Read implements sinks.Sink. Nothing is audited here.
func (*Client) Read(context.Context, []string) ([]sinks.Item, error) { return nil, ErrScripted }

// Probe implements sinks.Sink.
func (c *Client) Probe(ctx context.Context, markers []string) (health sinks.Health) {
	err := c.call(ctx, "probe")
	c.probed = map[*Server]int{}
	for _, s := range c.Servers {
		n := sinks.Node{Name: s.Name, Err: err}
		if err == nil {
			n = c.probe(s, markers)
		}
		health.Nodes = append(health.Nodes, n)
	}
	return health
}

func (c *Client) probe(s *Server, markers []string) sinks.Node {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.away {
		return sinks.Node{Name: s.Name, Err: ErrScripted}
	}
	c.probed[s] = s.process
	if c.Forgetful {
		return sinks.Node{Name: s.Name, Process: s.Name}
	}
	n := sinks.Node{Name: s.Name, Link: s.process, Markers: map[string]string{}}
	if !c.Anonymous {
		n.Process = fmt.Sprint(s.Name, s.process)
		n.StartedEmpty = s.started
	}
	for _, name := range markers {
		if value, ok := s.values[name]; ok {
			n.Markers[name] = value
		}
	}
	return n
}

// Mark implements sinks.Sink.
func (c *Client) Mark(ctx context.Context, markers map[string]string) (took []string) {
	if c.call(ctx, "mark") != nil {
		return nil
	}
	for _, s := range c.Servers {
		s.mu.Lock()
		if process, well := c.probed[s]; well && process == s.process && !s.away {
			for name, value := range markers {
				s.set(name, value)
			}
			took = append(took, s.Name)
		}
		s.mu.Unlock()
	}
	return took
}

// Close implements sinks.Sink.
func (*Client) Close() error { return nil }
