package memcache

import (
	"cmp"
	"crypto/md5"
	"crypto/sha1"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"sort"
	"strings"

	"github.com/twmb/murmur3"
)

// A placement takes the names of equally weighted nodes, and returns how one
// client library chooses among them.
type placement func(nodes []string) (home func(key string) int)

var placements = map[string]placement{
	"all":        nil,
	"gomemcache": modulo,
	"libketama":  ketama,
	"pymemcache": rendezvous,
	"dalli":      dalli,
}

// Placements lists the values of Options.Placement.
func Placements() []string { return slices.Sorted(maps.Keys(placements)) }

func modulo(nodes []string) func(string) int {
	return func(key string) int { return int(crc32.ChecksumIEEE([]byte(key)) % uint32(len(nodes))) }
}

type ringPoint struct {
	hash uint32
	node int
}

func sortRing(ring []ringPoint) {
	slices.SortStableFunc(ring, func(a, b ringPoint) int { return cmp.Compare(a.hash, b.hash) })
}

// ketama places keys on a ring, as libmemcached does.
func ketama(nodes []string) func(string) int {
	// libmemcached works this out in float32, which gives 39 for some counts.
	n := float32(len(nodes))
	groups := int(float32(float32(float32(1/n)*160)/4) * n)
	var ring []ringPoint
	for node, name := range nodes {
		for group := range groups {
			digest := md5.Sum(fmt.Appendf(nil, "%s-%d", strings.TrimSuffix(name, ":11211"), group))
			for quarter := range slices.Chunk(digest[:], 4) {
				ring = append(ring, ringPoint{binary.LittleEndian.Uint32(quarter), node})
			}
		}
	}
	sortRing(ring)
	return func(key string) int {
		digest := md5.Sum([]byte(key))
		hash := binary.LittleEndian.Uint32(digest[:])
		return ring[sort.Search(len(ring), func(i int) bool { return ring[i].hash >= hash })%len(ring)].node
	}
}

func dalli(nodes []string) func(string) int {
	var ring []ringPoint
	for node, name := range nodes {
		for i := range 160 {
			digest := sha1.Sum(fmt.Appendf(nil, "%s:%d", name, i))
			ring = append(ring, ringPoint{binary.BigEndian.Uint32(digest[:]), node})
		}
	}
	sortRing(ring)
	return func(key string) int {
		hash := crc32.ChecksumIEEE([]byte(key))
		above := sort.Search(len(ring), func(i int) bool { return ring[i].hash > hash })
		return ring[(above+len(ring)-1)%len(ring)].node
	}
}

// rendezvous gives each key to the node with the highest hash of both, as pymemcache does.
func rendezvous(nodes []string) func(string) int {
	return func(key string) int {
		best := 0
		bestScore := uint32(0)
		var text []byte
		for i, name := range nodes {
			text = text[:0]
			for _, r := range name + "-" + key {
				text = append(text, byte(r)) // pymemcache hashes the low byte of each code point
			}
			score := murmur3.Sum32(text)
			winsTie := score == bestScore && name > nodes[best]
			if score > bestScore || winsTie {
				best = i
				bestScore = score
			}
		}
		return best
	}
}
