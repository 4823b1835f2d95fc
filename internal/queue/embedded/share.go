package embedded

import (
	"context"
	"errors"
	"slices"
	"sort"
	"time"

	"github.com/invalidator/invalidator/internal/queue"
)

const pageBytes = 64 << 10

// A share is the whole log, as one cache reads it.
type share struct {
	*Log
	// names are the cache's, today's first.
	names []string
}

func (s share) owns(cache string) bool { return slices.Contains(s.names, cache) }

func (share) Partitions() []int { return []int{0} }

// Resume leaves it to Read to report entries that are gone.
func (s share) Resume(context.Context, int) (p queue.Progress, lost string, err error) {
	p, known := s.cursors.all()[s.names[0]]
	if !known {
		p.Done, _, err = s.disk.Span()
		p.First = p.Done
	}
	return p, "", err
}

func (s share) Save(ctx context.Context, progress map[int]queue.Progress) error {
	return s.cursors.save(ctx, s.names[0], progress[0])
}

func (s share) End(context.Context, int) (int64, error) { return s.outbox.Peek().End(), nil }

func (s share) Read(ctx context.Context, _ int, from int64) (queue.Page, error) {
	unsynced, err := s.outbox.Reach(ctx, from)
	page := queue.Page{Next: from}
	for bytes := 0; err == nil && bytes < pageBytes && page.Next < unsynced.End(); {
		var e entry
		offset := page.Next
		if offset >= unsynced.First {
			e = unsynced.Items[offset-unsynced.First]
			page.Next++
		} else {
			e, page.Next, err = s.disk.Read(offset, s.owns)
		}
		if errors.Is(err, ErrDamaged) {
			page.Lost = err.Error()
			return page, nil
		}
		bytes += e.size()
		if s.owns(e.cache) {
			page.Records = append(page.Records, queue.Record{Offset: offset, Committed: e.committed, Deletes: e.deletes})
		}
	}
	return page, err
}

// Seek counts an entry that cannot be read as late enough, so that Read comes upon it.
func (s share) Seek(_ context.Context, _ int, since time.Time) (offset int64, whole bool, err error) {
	first, end, err := s.disk.Span()
	offset = first + int64(sort.Search(int(end-first), func(i int) bool {
		e, _, err := s.disk.Read(first+int64(i), anyCache)
		return err != nil || !e.appended.Before(since)
	}))
	return offset, offset > first || first == 0, err
}
