package cacheaside

import (
	"hash/maphash"
	"sync/atomic"
	"time"
)

// hotReads is how many reads within a minute make a key hot.
const hotReads = 100

// heat counts the reads of each key in this minute and the last, in fixed memory.
// Keys that share a counter seem warmer than they are. A nil *heat counts nothing.
type heat struct {
	seed maphash.Seed
	// Each counter holds its minute, the reads in the one before, and those in it.
	counters [1 << 16]atomic.Uint64
}

func newHeat() *heat { return &heat{seed: maphash.MakeSeed()} }

func (h *heat) counter(key string) *atomic.Uint64 {
	return &h.counters[uint16(maphash.String(h.seed, key))]
}

// age returns a counter's counts as of now.
func age(counter uint64) (minute, last, this uint64) {
	minute = uint64(time.Now().Unix() / 60)
	switch counter >> 32 {
	case minute:
		return minute, counter >> 16 & 0xffff, counter & 0xffff
	case minute - 1:
		return minute, counter & 0xffff, 0
	}
	return minute, 0, 0
}

func (h *heat) touch(key string) {
	if h == nil {
		return
	}
	// A read that is lost to a race does not matter.
	counter := h.counter(key)
	if minute, last, this := age(counter.Load()); this < hotReads {
		counter.Store(minute<<32 | last<<16 | (this + 1))
	}
}

func (h *heat) reads(key string) uint64 {
	if h == nil {
		return 0
	}
	_, last, this := age(h.counter(key).Load())
	return last + this
}
