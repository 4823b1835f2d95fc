// Package memory is the one budget from which everything draws that grows with the rules, the caches or the sources.
// It only counts. Each user asks whether the budget is short, and gives way in its own manner.
package memory

import (
	"math"
	"runtime"
	"runtime/debug"
	"sync/atomic"
)

// least is the budget that keeps a worker within 256 MiB. The rest is for the program itself, its connections, and garbage.
const least = 96 << 20

var (
	budget = budgetFor(debug.SetMemoryLimit(-1))
	total  atomic.Int64
)

// budgetFor returns the budget of a process with some GOMEMLIMIT.
func budgetFor(limit int64) int64 {
	if limit == math.MaxInt64 { // it is not set
		return least
	}
	return max(least, limit/8*3)
}

// A Use is one purpose for which memory is drawn. The shares add up to more than the budget, since few are large at once.
type Use struct {
	// share is the part of the budget that it may take.
	share float64
	// spared is what each account may hold in any case, so that a small one does not suffer for a large one.
	spared int64
	// firm says that giving way costs a gap or a purge, so it does that only past its own share.
	firm bool

	held atomic.Int64
}

// The uses, and what each does when it is short.
var (
	// Windows are the latest records of the log of deletes. Repeats read the log itself instead.
	Windows = &Use{share: 1. / 24, spared: 16 << 10}
	// ReadAhead are records that a repeat has read from the log before they are due. It reads them again.
	ReadAhead = &Use{share: 1. / 24}
	// Lists are the rows that joins find, and the keys that purges list. They move to the disk.
	Lists = &Use{share: 1. / 6, spared: 32 << 10}
	// Batches are deletes on their way to a cache. They become smaller.
	Batches = &Use{share: 1. / 6}
	// Tracked are the keys that fit patterns. Those fall back to scans.
	Tracked = &Use{share: 1. / 3, spared: 256 << 10}
	// Lookups are changes that wait for a query. Their stream waits too.
	Lookups = &Use{share: 1. / 3, spared: 256 << 10}
	// Held are rows and keys that wait for a commit, a cascade or a read replica. They become a gap.
	Held = &Use{share: 2. / 3, spared: 1 << 20, firm: true}
	// Owed are deletes that wait for a read replica which the file does not list. They become a gap if it catches up.
	Owed = &Use{share: 1. / 6, spared: 256 << 10, firm: true}
	// Doubts are the hashes of keys that a purge is not sure of. The others are only counted.
	Doubts = &Use{share: 3. / 8, firm: true}
)

// Add notes that some bytes have been drawn or, if they are negative, given back.
func (u *Use) Add(bytes int) {
	u.held.Add(int64(bytes))
	total.Add(int64(bytes))
}

// Share returns the most bytes that it may take.
func (u *Use) Share() int { return int(u.share * float64(budget)) }

// Room returns how many more bytes it may take now. That is negative if it is short.
func (u *Use) Room() int {
	room := int64(u.Share()) - u.held.Load()
	if !u.firm {
		room = min(room, budget-total.Load())
	}
	return int(room)
}

// An Account is what one holder has drawn for a Use. Its methods may be called concurrently.
type Account struct {
	use   *Use
	bytes *atomic.Int64
}

// Open returns an empty Account. What it holds is given back at the latest when it is collected as garbage.
func (u *Use) Open() *Account {
	a := &Account{use: u, bytes: &atomic.Int64{}}
	runtime.AddCleanup(a, func(bytes *atomic.Int64) { u.Add(-int(bytes.Swap(0))) }, a.bytes)
	return a
}

// Add notes that some bytes have been drawn or, if they are negative, given back.
func (a *Account) Add(bytes int) {
	a.bytes.Add(int64(bytes))
	a.use.Add(bytes)
	runtime.KeepAlive(a)
}

// Set notes how many bytes it holds now.
func (a *Account) Set(bytes int) {
	a.use.Add(bytes - int(a.bytes.Swap(int64(bytes))))
	runtime.KeepAlive(a)
}

// Bytes returns how many it holds.
func (a *Account) Bytes() int { return int(a.bytes.Load()) }

// Short reports whether its holder must give way.
func (a *Account) Short() bool { return a.bytes.Load() > a.use.spared && a.use.Room() < 0 }
