package apply

import (
	"cmp"
	"slices"

	"github.com/invalidator/invalidator/internal/memory"
	"github.com/invalidator/invalidator/internal/queue"
)

const pageBytes = 64 << 10

// A window is the records of a partition that were read last, so that a repeat seldom has to read them again.
type window struct {
	// from is the offset since which none is missing.
	from    int64
	records []queue.Record
	memory  *memory.Account
}

func sizeOf(r queue.Record) int { return 96 + len(r.Deletes) + len(r.Raw) }

func (w *window) add(records []queue.Record) {
	w.records = append(w.records, records...)
	for _, r := range records {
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

// page returns some of the records from one offset up to another, unless the first has been dropped.
func (w *window) page(from, to int64) (_ queue.Page, ok bool) {
	if from < w.from {
		return queue.Page{}, false
	}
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
