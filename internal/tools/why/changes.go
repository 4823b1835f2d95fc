package why

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/sinks"
)

// The search of the log ends once it has found enoughChanges, and the latest shownChanges are kept.
const (
	enoughChanges = 1000
	shownChanges  = 10
)

// A Change is a record of the log of deletes that names the key.
type Change struct {
	// Committed is zero for a delete that no change has caused, such as the repair of an audit.
	Committed time.Time `json:"committed,omitzero"`
	Rule      string    `json:"rule"`
	// Pattern is set if it names the key by one.
	Pattern string `json:"pattern,omitempty"`
	// First says that its first pass is known to be made, and Done that its repeats are too.
	First bool `json:"first"`
	Done  bool `json:"done"`

	partition int
	offset    int64
}

// names reports whether a delete removes a key.
func names(d sinks.Delete, key string) bool {
	return d.Key == key || (d.Op == sinks.OpPattern && glob.Match(d.Key, key))
}

// searchLog looks from the newest record back, for as long as its patience lasts.
func (q *inquiry) searchLog(ctx context.Context) {
	log, ok := q.sys.Queue.(queue.History)
	if !ok {
		return
	}
	searching, stop := context.WithTimeout(ctx, patience)
	defer stop()
	var deletes []sinks.Delete
	err := log.Backwards(searching, q.Cache, func(partition int, r queue.Record) {
		deletes = r.Deletes.Unpack(deletes[:0])
		if i := slices.IndexFunc(deletes, func(d sinks.Delete) bool { return names(d, q.Key) }); i >= 0 {
			q.Changes = append(q.Changes, changeOf(deletes[i], partition, r))
		}
		if len(q.Changes) >= enoughChanges {
			stop()
		}
	})
	q.WholeLog = err == nil
	if searching.Err() == nil {
		q.unsearched = err
	}
	slices.SortStableFunc(q.Changes, func(a, b Change) int { return b.Committed.Compare(a.Committed) })
	q.Changes = q.Changes[:min(len(q.Changes), shownChanges)]
	if len(q.Changes) > 0 {
		q.noteProgress(ctx)
	}
}

// changeOf copies what it keeps, which would otherwise hold the whole record in memory.
func changeOf(d sinks.Delete, partition int, r queue.Record) Change {
	c := Change{Committed: r.Committed, Rule: strings.Clone(d.Rule), partition: partition, offset: r.Offset}
	if d.Op == sinks.OpPattern {
		c.Pattern = strings.Clone(d.Key)
	}
	return c
}

func (q *inquiry) noteProgress(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	saved, err := q.sys.Queue.Saved(ctx, q.Cache)
	q.unsearched = errors.Join(q.unsearched, err)
	for i := range q.Changes {
		c := &q.Changes[i]
		progress := saved[c.partition]
		keysPassed := c.Pattern == "" && c.offset < progress.First // patterns may lag behind plain keys
		c.First = keysPassed || c.offset < progress.FirstPasses()
		c.Done = c.offset < progress.Done
	}
}
