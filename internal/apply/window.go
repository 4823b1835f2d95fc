package apply

import (
	"cmp"
	"slices"

	"github.com/invalidator/invalidator/internal/memory"
	"github.com/invalidator/invalidator/internal/queue"
)

const pageBytes = 64 << 10

// A window holds some records of a partition that have been read, so that a repeat seldom has to read them again.
type window struct {
	// None is missing from one offset up to, not including, the other.
	from, to int64
	records  []queue.Record
	memory   *memory.Account
}

func sizeOf(r queue.Record) int { return 96 + len(r.Deletes) + len(r.Raw) }

// restartAt empties w, for records from an offset on.
func (w *window) restartAt(offset int64) {
	w.dropBefore(w.to)
	w.from = offset
	w.to = offset
}

// add takes the page that begins where w ends.
func (w *window) add(page queue.Page) {
	w.to = page.Next
	w.records = append(w.records, page.Records...)
	for _, r := range page.Records {
		w.memory.Add(sizeOf(r))
	}
	w.dropBefore(0)
}

// dropBefore also drops what does not fit.
func (w *window) dropBefore(offset int64) {
	n := 0
	for ; n < len(w.records) && (w.memory.Short() || w.records[n].Offset < offset); n++ {
		w.from = w.records[n].Offset + 1
		w.memory.Add(-sizeOf(w.records[n]))
	}
	clear(w.records[:n])
	w.records = w.records[n:]
}

// page returns some of the records from one offset up to another, unless it lacks the first.
func (w *window) page(from, to int64) (_ queue.Page, ok bool) {
	if from < w.from || from >= w.to {
		return queue.Page{}, false
	}
	to = min(to, w.to)
	page := queue.Page{Next: to}
	bytes := 0
	i, _ := slices.BinarySearchFunc(w.records, from, func(r queue.Record, offset int64) int { return cmp.Compare(r.Offset, offset) })
	for _, r := range w.records[i:] {
		if r.Offset >= to || bytes >= pageBytes {
			page.Next = min(r.Offset, to)
			break
		}
		page.Records = append(page.Records, r)
		bytes += sizeOf(r)
	}
	return page, true
}
