package scan

import (
	"hash/maphash"
	"slices"
)

// maxDoubts bounds the keys in doubt that one purge holds, at 9 bytes each.
const maxDoubts = 4_000_000

var seed = maphash.MakeSeed()

// Doubts are keys that fit a template with free text, and that nothing has shown to be its rule's. It holds only their hashes.
type Doubts struct {
	hashes  []uint64
	settled []bool
	// open counts those that are not settled, and unheld those for which there was no room.
	open, unheld int
}

// Len counts the keys that are still in doubt.
func (d *Doubts) Len() int { return d.open + d.unheld }

// seal ends the adding.
func (d *Doubts) seal() {
	slices.Sort(d.hashes)
	d.hashes = slices.Compact(d.hashes)
	d.settled, d.open = make([]bool, len(d.hashes)), len(d.hashes)
}

// settle takes a key out of doubt, and reports whether it may have been in.
func (d *Doubts) settle(key string) bool {
	i, found := slices.BinarySearch(d.hashes, maphash.String(seed, key))
	if !found || d.settled[i] {
		return !found && d.unheld > 0
	}
	d.settled[i] = true
	d.open--
	return true
}

func (d *Doubts) has(key string) bool {
	i, found := slices.BinarySearch(d.hashes, maphash.String(seed, key))
	return found && !d.settled[i] || !found && d.unheld > 0
}
