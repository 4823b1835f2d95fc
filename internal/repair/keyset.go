package repair

import (
	"hash/maphash"
	"slices"

	"github.com/invalidator/invalidator/internal/memory"
)

// hashBytes is what a keySet takes for each key.
const hashBytes = 9

var hashSeed = maphash.MakeSeed()

// A keySet holds only the hashes of its keys. Keys are added first, and after seal they are looked up and taken out. Nil is empty.
type keySet struct {
	hashes []uint64
	taken  []bool
	// held counts the keys that have not been taken out, and unheld those for which there was no room.
	held, unheld int
}

// addIfRoomy adds a key only while the sets have half of their room left, which is kept for the keys in doubt.
func (s *keySet) addIfRoomy(key string) {
	if memory.Doubts.Room() > memory.Doubts.Share()/2 {
		s.add(key)
	}
}

func (s *keySet) add(key string) {
	if memory.Doubts.Room() < hashBytes {
		s.unheld++
		return
	}
	memory.Doubts.Add(hashBytes)
	s.hashes = append(s.hashes, maphash.String(hashSeed, key))
}

// addAll takes over the keys of another set, which is empty afterwards.
func (s *keySet) addAll(other *keySet) {
	if other != nil {
		s.hashes = append(s.hashes, other.hashes...)
		*other = keySet{}
	}
}

func (s *keySet) seal() {
	added := len(s.hashes)
	slices.Sort(s.hashes)
	s.hashes = slices.Compact(s.hashes)
	memory.Doubts.Add(hashBytes * (len(s.hashes) - added))
	s.taken = make([]bool, len(s.hashes))
	s.held = len(s.hashes)
}

// release gives up the set's room.
func (s *keySet) release() {
	if s != nil {
		memory.Doubts.Add(-hashBytes * len(s.hashes))
		*s = keySet{}
	}
}

func (s *keySet) len() int {
	if s == nil {
		return 0
	}
	return s.held + s.unheld
}

func (s *keySet) find(key string) (index int, found bool) {
	if s == nil {
		return 0, false
	}
	return slices.BinarySearch(s.hashes, maphash.String(hashSeed, key))
}

// has reports whether a key is known to be in the set.
func (s *keySet) has(key string) bool {
	i, found := s.find(key)
	return found && !s.taken[i]
}

// mayHave also counts the keys for which there was no room.
func (s *keySet) mayHave(key string) bool {
	i, found := s.find(key)
	if found {
		return !s.taken[i]
	}
	return s != nil && s.unheld > 0
}

// take removes a key, and reports whether it may have been there.
func (s *keySet) take(key string) bool {
	had := s.mayHave(key)
	if i, found := s.find(key); found && had {
		s.taken[i] = true
		s.held--
	}
	return had
}
