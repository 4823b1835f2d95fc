package testbed

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/invalidator/invalidator/sinks"
)

// A Server is a cache of one node that can go back in time, as in a failover. Each worker reaches it through a Client.
type Server struct {
	// Anonymous says that it does not tell its process.
	Anonymous bool

	mu      sync.Mutex
	values  map[string]string
	history []write
	process int
	started time.Time
	away    bool
	deleted map[string][]time.Time
}

// A write is what a key held before it.
type write struct {
	at       time.Time
	key, was string
}

// NewServer returns an empty Server.
func NewServer() *Server {
	return &Server{values: map[string]string{}, deleted: map[string][]time.Time{}, started: time.Now()}
}

// set needs the lock. An empty value removes the key.
func (s *Server) set(key, value string) {
	s.history = append(s.history, write{time.Now(), key, s.values[key]})
	if s.values[key] = value; value == "" {
		delete(s.values, key)
	}
}

// Store sets a key.
func (s *Server) Store(key, value string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.set(key, value)
}

// Keys returns all but the markers, in order.
func (s *Server) Keys() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.values)), func(key string) bool { return strings.HasPrefix(key, sinks.OwnPrefix) })
}

// Deleted returns the times at which a key was deleted.
func (s *Server) Deleted(key string) []time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.deleted[key])
}

// SetAway begins or ends an outage.
func (s *Server) SetAway(away bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.away = away
}

// GoBack puts another process in its place, with the data of an earlier time.
func (s *Server) GoBack(to time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.history) > 0 && s.history[len(s.history)-1].at.After(to) {
		last := s.history[len(s.history)-1]
		s.set(last.key, last.was)
		s.history = s.history[:len(s.history)-2]
	}
	s.process++
	s.started = time.Time{}
}

// A Client is a sinks.Sink. It deletes keys and patterns, now failing as a whole and now for one key.
type Client struct {
	*Server
	Dice *Dice
	// Alive ends when its worker is killed.
	Alive context.Context
	// Forgetful is a planted bug: it never tells that the server has changed.
	Forgetful bool
	probed    int
}

// call returns with the lock, unless it fails.
func (c *Client) call(ctx context.Context, name string) error {
	if err := c.Dice.Call(Within(ctx, c.Alive), name); err != nil {
		return err
	}
	c.mu.Lock()
	if c.away {
		c.mu.Unlock()
		return ErrScripted
	}
	return nil
}

// Delete implements sinks.Sink.
func (c *Client) Delete(ctx context.Context, batch []sinks.Delete) (result sinks.Result, err error) {
	if len(batch) == 0 {
		return result, nil
	}
	if err := c.call(ctx, "delete "+slices.MinFunc(batch, func(a, b sinks.Delete) int { return strings.Compare(a.Key, b.Key) }).Key); err != nil {
		return result, err
	}
	defer c.mu.Unlock()
	for i, d := range batch {
		if c.Dice.For(d.Key).OneIn(10) {
			result.Failures = append(result.Failures, sinks.Failure{Index: i, Err: ErrScripted})
			continue
		}
		c.set(d.Key, "")
		c.deleted[d.Key] = append(c.deleted[d.Key], time.Now())
	}
	return result, nil
}

// Scan implements sinks.Sink.
func (c *Client) Scan(ctx context.Context, prefix string, _ bool, page func([]sinks.Entry) error) error {
	if err := c.call(ctx, "scan"); err != nil {
		return err
	}
	c.mu.Unlock()
	var entries []sinks.Entry
	for _, key := range c.Keys() {
		if strings.HasPrefix(key, prefix) {
			entries = append(entries, sinks.Entry{Key: key})
		}
	}
	return page(entries)
}

// Read implements sinks.Sink. Nothing is audited here.
func (*Client) Read(context.Context, []string) ([]sinks.Item, error) { return nil, ErrScripted }

// Probe implements sinks.Sink.
func (c *Client) Probe(ctx context.Context, markers []string) sinks.Health {
	n := sinks.Node{Name: "node", Markers: map[string]string{}}
	if n.Err = c.call(ctx, "probe"); n.Err != nil {
		c.probed = -1
		return sinks.Health{Nodes: []sinks.Node{n}}
	}
	defer c.mu.Unlock()
	if c.probed = c.process; c.Forgetful {
		return sinks.Health{Nodes: []sinks.Node{{Name: n.Name, Process: "the same"}}}
	}
	if n.Link = c.process; !c.Anonymous {
		n.Process, n.StartedEmpty = fmt.Sprint("process ", c.process), c.started
	}
	for _, name := range markers {
		if value, ok := c.values[name]; ok {
			n.Markers[name] = value
		}
	}
	return sinks.Health{Nodes: []sinks.Node{n}}
}

// Mark implements sinks.Sink.
func (c *Client) Mark(ctx context.Context, markers map[string]string) []string {
	if c.call(ctx, "mark") != nil {
		return nil
	}
	defer c.mu.Unlock()
	if c.probed != c.process {
		return nil
	}
	for name, value := range markers {
		c.set(name, value)
	}
	return []string{"node"}
}

// Close implements sinks.Sink.
func (*Client) Close() error { return nil }
