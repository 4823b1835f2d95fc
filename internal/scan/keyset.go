package scan

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/btree"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/sinks"
)

const (
	// maxTrackedBytes bounds a keySet. Each key takes keyOverhead more than its own bytes.
	maxTrackedBytes, keyOverhead = 32 << 20, 56
	// minGarbage is how far a keySet may grow before it is worth a sweep.
	minGarbage = 1 << 20
)

// A keySet holds the keys that may exist, in order. Its methods may be called concurrently.
type keySet struct {
	// globs say which keys belong in it.
	globs []string

	mu sync.Mutex
	// keys has for each the time of the last news of it, by a clock that counts news.
	keys  btree.Map[string, uint64]
	clock uint64
	// bytes is its size, and swept what that was after the last sweep. Full says that a key found no room.
	bytes, swept int
	full         bool
}

func (s *keySet) add(keys []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clock++
	for _, key := range keys {
		if s.full || !slices.ContainsFunc(s.globs, func(g string) bool { return glob.Match(g, key) }) {
			continue
		}
		if _, known := s.keys.Set(key, s.clock); !known {
			s.bytes += len(key) + keyOverhead
			s.full = s.bytes > maxTrackedBytes
		}
	}
}

// covers reports whether it has every key that a pattern fits.
func (s *keySet) covers(pattern string) bool {
	return slices.ContainsFunc(s.globs, func(g string) bool { return glob.Covers(g, pattern) })
}

// find returns the keys that fit each of some targets, and the time.
func (s *keySet) find(targets []Target) (found []sinks.Delete, now uint64, err error) {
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
				found = append(found, sinks.Delete{Key: key, Rule: targets[fitted].Rule})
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
			s.bytes -= len(key) + keyOverhead
		}
	}
}

var errFull = fmt.Errorf("the keys that fit them take more than %d MiB", maxTrackedBytes>>20)

// wantsSweep reports whether it has doubled, or has used up half of its room, since the last sweep.
func (s *keySet) wantsSweep() (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.full {
		return false, errFull
	}
	return s.bytes-s.swept > max(min(s.swept, (maxTrackedBytes-s.swept)/2), minGarbage), nil
}

func (s *keySet) markSwept() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.swept = s.bytes
}
