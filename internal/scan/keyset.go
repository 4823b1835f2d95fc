package scan

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/btree"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/internal/memory"
)

const (
	// keyOverhead is what each key takes besides its own bytes.
	keyOverhead = 56
	// minGarbage is how far a keySet may grow before it is worth a sweep.
	minGarbage = 1 << 20
)

// A keySet holds the keys that may exist, in order. Its methods may be called concurrently.
type keySet struct {
	// globs say which keys belong in it, and prefixes has that of each.
	globs, prefixes []string
	index           Index
	memory          *memory.Account

	mu sync.Mutex
	// keys has for each the time of the last news of it, by a clock that counts news.
	keys  btree.Map[string, uint64]
	clock uint64
	// swept is its size after the last sweep. Full says that a key found no room, and that all have been dropped.
	swept int
	full  bool
}

func newKeySet(globs []string) *keySet {
	s := &keySet{globs: globs, index: NewIndex(targetsOf(globs)), memory: memory.Tracked.Open()}
	for _, g := range globs {
		s.prefixes = append(s.prefixes, glob.Prefix(g))
	}
	return s
}

// add takes news of some keys, and keeps those that fit its globs.
func (s *keySet) add(keys []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clock++
	for _, key := range keys {
		if s.full || s.index.Find(key) < 0 {
			continue
		}
		if _, known := s.keys.Set(key, s.clock); !known {
			s.memory.Add(len(key) + keyOverhead)
		}
		// It gives up its room at once, so that the sets of other caches can keep theirs.
		if s.memory.Short() {
			s.drop()
		}
	}
}

// close gives up the keys.
func (s *keySet) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop()
}

func (s *keySet) drop() {
	s.full = true
	s.keys.Clear()
	s.memory.Set(0)
}

// covers reports whether it has every key that a pattern fits.
func (s *keySet) covers(pattern string) bool {
	prefix := glob.Prefix(pattern)
	for i, g := range s.globs {
		if strings.HasPrefix(prefix, s.prefixes[i]) && glob.Covers(g, pattern) {
			return true
		}
	}
	return false
}

// A match is a key, and the index of a target that it fits.
type match struct {
	key    string
	target int
}

// find returns the keys that fit each of some targets, and the time.
func (s *keySet) find(targets []Target) (found []match, now uint64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.full {
		return nil, 0, errFull
	}
	index := NewIndex(targets)
	prefixes := make([]string, len(targets))
	for i, t := range targets {
		prefixes[i] = t.Prefix
	}
	slices.Sort(prefixes)
	done := -1
	for i, prefix := range prefixes {
		if done >= 0 && strings.HasPrefix(prefix, prefixes[done]) {
			continue
		}
		done = i
		s.keys.Ascend(prefix, func(key string, _ uint64) bool {
			if !strings.HasPrefix(key, prefix) {
				return false
			}
			if fitted := index.Find(key); fitted >= 0 {
				found = append(found, match{key, fitted})
			}
			return true
		})
	}
	return found, s.clock, nil
}

// page returns some keys from one on, and the time.
func (s *keySet) page(from string) (keys []string, now uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keys.Ascend(from, func(key string, _ uint64) bool {
		keys = append(keys, key)
		return len(keys) < keysPerPage
	})
	return keys, s.clock
}

// forget drops keys that were seen to be gone after some time, unless there has been news of them since.
// The news of a later write may still be on its way, and then brings the key back.
func (s *keySet) forget(keys []string, since uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		if at, known := s.keys.Get(key); known && at <= since {
			s.keys.Delete(key)
			s.memory.Add(-len(key) - keyOverhead)
		}
	}
}

var errFull = errors.New("the keys that fit them take more memory than the worker has for that; GOMEMLIMIT gives it more")

// wantsSweep reports whether it has doubled, or has used up half of its room, since the last sweep.
func (s *keySet) wantsSweep() (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.full {
		return false, errFull
	}
	grown := s.memory.Bytes() - s.swept
	return grown > max(min(s.swept, memory.Tracked.Room()), minGarbage), nil
}

func (s *keySet) markSwept() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.swept = s.memory.Bytes()
}
