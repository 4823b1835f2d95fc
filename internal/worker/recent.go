package worker

import (
	"cmp"
	"encoding/binary"
	"sync"
	"time"

	"github.com/invalidator/invalidator/sinks"
)

// What is kept for repeating after a failover.
const (
	recentSpan  = time.Minute
	recentBytes = 8 << 20
	pageBytes   = 64 << 10
)

// recent is the deletes that were finished last, packed so that they cost the
// garbage collector nothing.
type recent struct {
	mu    sync.Mutex
	pages []*page
	// whole is the time since which no delete is missing.
	whole time.Time
}

type page struct {
	last time.Time
	// data holds for each delete its op, and its rule (empty if that of the one
	// before), key and field, each after its length.
	data []byte
	rule string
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
	now := time.Now()
	for i := range deletes {
		d := &deletes[i]
		p := r.room(now)
		p.last, p.data = now, append(p.data, byte(d.Op))
		rule := ""
		if d.Rule != p.rule {
			rule, p.rule = d.Rule, d.Rule
		}
		for _, text := range [...]string{rule, d.Key, d.Field} {
			p.data = append(binary.AppendUvarint(p.data, uint64(len(text))), text...)
		}
	}
}

// room returns a page that is not full, and drops those that are too old or too many.
func (r *recent) room(now time.Time) *page {
	if n := len(r.pages); n > 0 && len(r.pages[n-1].data) < pageBytes {
		return r.pages[n-1]
	}
	p := &page{}
	for len(r.pages) > 0 && (len(r.pages) >= recentBytes/pageBytes || now.Sub(r.pages[0].last) > recentSpan) {
		if old := r.pages[0]; old.last.After(r.whole) {
			r.whole = old.last
		}
		p.data, r.pages = r.pages[0].data[:0], r.pages[1:]
	}
	r.pages = append(r.pages, p)
	return p
}

// since returns at least the deletes from t on that are kept, and whether those
// are all that were done. The zero time is before everything.
func (r *recent) since(t time.Time) (deletes []sinks.Delete, whole bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.pages {
		if p.last.Before(t) {
			continue
		}
		data, rule := p.data, ""
		text := func() string {
			length, size := binary.Uvarint(data)
			s := string(data[size:][:length])
			data = data[size+len(s):]
			return s
		}
		for len(data) > 0 {
			op := sinks.Op(data[0])
			data = data[1:]
			rule = cmp.Or(text(), rule)
			deletes = append(deletes, sinks.Delete{Op: op, Rule: rule, Key: text(), Field: text()})
		}
	}
	return deletes, t.After(r.whole)
}
