package embedded

import (
	"context"
	"errors"
	"os"
	"slices"
	"sort"
	"time"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
)

const pageBytes = 256 << 10

// Consume implements queue.Queue.
func (l *Log) Consume(ctx context.Context, cache string, serve func(context.Context, queue.Share)) error {
	serve(ctx, l.shareOf(cache))
	return ctx.Err()
}

// Reader implements queue.Queue.
func (l *Log) Reader(cache string) queue.Reader { return l.shareOf(cache) }

func (l *Log) shareOf(cache string) share {
	return share{l, append([]string{cache}, l.cursors.formerly[cache]...)}
}

// Backlog implements queue.Queue.
func (l *Log) Backlog(ctx context.Context, cache string) (queue.Backlog, error) {
	stored, err := l.cursors.load(ctx)
	return queue.Backlog{Records: max(stored.End-stored.Caches[cache].Done, 0)}, err
}

// Ends implements queue.Queue.
func (l *Log) Ends(ctx context.Context) (map[int]int64, error) {
	stored, err := l.cursors.load(ctx)
	return map[int]int64{0: stored.End}, err
}

// Saved implements queue.Queue.
func (l *Log) Saved(ctx context.Context, cache string) (map[int]queue.Progress, error) {
	stored, err := l.cursors.load(ctx)
	return map[int]queue.Progress{0: stored.Caches[cache]}, err
}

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

func (s share) End(context.Context, int) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.synced + int64(len(s.unsynced)), nil
}

func (s share) Read(ctx context.Context, _ int, from int64) (queue.Page, error) {
	synced, unsynced, err := s.await(ctx, from)
	page := queue.Page{Next: from}
	for bytes := 0; err == nil && bytes < pageBytes && page.Next < synced+int64(len(unsynced)); {
		var e entry
		offset := page.Next
		if offset >= synced {
			e, page.Next = unsynced[offset-synced], offset+1
		} else if e, page.Next, err = s.disk.Read(offset, s.owns); errors.Is(err, ErrDamaged) {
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

// await returns the entries that are only in memory, and the offset of the first, once the log reaches past an offset.
// It leaves them out for an offset on the disk: each of many readers that wait for that would keep others in memory.
func (l *Log) await(ctx context.Context, offset int64) (synced int64, unsynced []entry, err error) {
	for {
		l.mu.Lock()
		if offset < l.synced {
			defer l.mu.Unlock()
			return l.synced, nil, nil
		}
		if offset < l.synced+int64(len(l.unsynced)) {
			defer l.mu.Unlock()
			return l.synced, l.unsynced, nil
		}
		if l.grown == nil {
			l.grown = make(chan struct{})
		}
		grown := l.grown
		l.mu.Unlock()
		if err := wait.Closed(ctx, grown); err != nil {
			return 0, nil, err
		}
	}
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

// Unfinished calls publish with all that the caches have yet to finish in a log that no worker runs.
func (l *Log) Unfinished(ctx context.Context, publish func(cache string, deletes []sinks.Delete) error) error {
	stored, err := l.cursors.load(ctx)
	if err != nil || stored.End == 0 {
		return err
	}
	defer l.Close()
	offset := stored.End
	for _, p := range stored.Caches {
		offset = min(offset, p.Done)
	}
	for offset < stored.End && err == nil {
		var e entry
		at := offset
		e, offset, err = l.disk.Read(at, anyCache)
		if err == nil && at >= stored.Caches[e.cache].Done {
			err = publish(e.cache, e.deletes.Unpack(nil))
		}
	}
	return err
}

// Remove deletes the log.
func (l *Log) Remove() error { return os.RemoveAll(l.disk.dir) }
