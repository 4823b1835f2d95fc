package apply

import (
	"slices"
	"sync"
	"time"

	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/packed"
)

// What is kept for repeating after a failover.
const (
	recentSpan  = time.Minute
	recentBytes = 8 << 20
	pageBytes   = 64 << 10
)

// recent is the deletes that were done last.
type recent struct {
	mu    sync.Mutex
	pages []page
	bytes int
	// open is the page being filled.
	open []byte
	last time.Time
	// whole is the time since which no delete is missing.
	whole time.Time
}

type page struct {
	deletes packed.Deletes
	last    time.Time
}

// forget says that deletes up to now were done that are not kept here.
func (r *recent) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.whole = time.Now()
}

func (r *recent) add(deletes []sinks.Delete) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open = packed.Append(r.open, deletes)
	r.last = time.Now()
	if len(r.open) >= pageBytes {
		r.pages = append(r.pages, page{packed.Deletes(r.open), r.last})
		r.bytes += len(r.open)
		r.open = r.open[:0]
	}
	for len(r.pages) > 0 && (r.bytes > recentBytes || r.last.Sub(r.pages[0].last) > recentSpan) {
		old := r.pages[0]
		if old.last.After(r.whole) {
			r.whole = old.last
		}
		r.pages[0] = page{}
		r.pages = r.pages[1:]
		r.bytes -= len(old.deletes)
	}
}

// since returns at least the deletes from t on that are kept, and whether those
// are all that were done. The zero time is before everything.
func (r *recent) since(t time.Time) (pages []packed.Deletes, whole bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range append(slices.Clip(r.pages), page{packed.Deletes(r.open), r.last}) {
		if p.deletes != "" && !p.last.Before(t) {
			pages = append(pages, p.deletes)
		}
	}
	return pages, t.After(r.whole)
}
