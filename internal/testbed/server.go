package testbed

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/invalidator/invalidator/sinks"
)

// A Server is one node of a Fleet. It can be away, start again empty, and go back in time as in a failover.
type Server struct {
	Name string

	mu      sync.Mutex
	values  map[string]string
	history []write
	// hot are the keys that the application stores again as soon as they are gone.
	hot     map[string]bool
	process int
	started time.Time
	away    bool
	// lastAway is when it was last made to be away, or to return.
	lastAway time.Time
	deleted  map[string][]time.Time
}

// A write is what a key held before it.
type write struct {
	at       time.Time
	key, was string
}

// Fresh is the value of a hot key.
const Fresh = "fresh"

func newServer(name string) *Server {
	return &Server{Name: name, values: map[string]string{}, hot: map[string]bool{}, deleted: map[string][]time.Time{}, started: time.Now()}
}

// set needs the lock. An empty value removes the key.
func (s *Server) set(key, value string) {
	s.history = append(s.history, write{time.Now(), key, s.values[key]})
	if value == "" {
		delete(s.values, key)
	} else {
		s.values[key] = value
	}
}

// delete needs the lock.
func (s *Server) delete(key string) {
	s.deleted[key] = append(s.deleted[key], time.Now())
	if _, held := s.values[key]; held && !s.hot[key] {
		s.set(key, "")
	}
}

// keys returns all but the markers, in order. It needs the lock.
func (s *Server) keys() []string {
	all := slices.AppendSeq(slices.Collect(maps.Keys(s.values)), maps.Keys(s.hot))
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(key string) bool { return strings.HasPrefix(key, sinks.OwnPrefix) })
}

// SetAway begins or ends an outage.
func (s *Server) SetAway(away bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.away = away
	s.lastAway = time.Now()
}

// AwaySince reports whether it has been away at any time since another.
func (s *Server) AwaySince(since time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.away || s.lastAway.After(since)
}

// Restart puts another process in its place, with no data.
func (s *Server) Restart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values = map[string]string{}
	s.history = nil
	s.process++
	s.started = time.Now()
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
