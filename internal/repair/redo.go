package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/queue/wire"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
)

// redoFailed gives each node its failed deletes as soon as it answers, until ctx ends.
func (r *Repairer) redoFailed(ctx context.Context, w Worker) error {
	var group errgroup.Group
	for _, a := range w.Appliers {
		d := &redoer{Repairer: r, applier: a, writer: w.Writer, tries: map[string]*try{}}
		group.Go(func() error {
			return wait.Every(ctx, 500*time.Millisecond, func() {
				if slices.ContainsFunc(w.Open(), d.due) {
					d.redo(ctx)
				}
			})
		})
	}
	return group.Wait()
}

// A redoer makes the failed deletes of one cache again.
type redoer struct {
	*Repairer
	applier *apply.Applier
	writer  *deadletter.Writer
	tries   map[string]*try // by the ID of a letter
}

// A try is the work on one letter that has not succeeded yet.
type try struct {
	backoff
	// left are the records that remain of the letter with some revisions.
	revisions []string
	left      deadletter.Missed
}

// due reports whether a letter is the redoer's, and worth trying now.
func (d *redoer) due(l *deadletter.Letter) bool {
	if l.Cache != d.applier.Name || l.Type != deadletter.Failed || !d.applier.Answers(l.Node) {
		return false
	}
	last := d.tries[l.ID]
	return last == nil || last.over()
}

// redo tries each letter of failed deletes that is due, and puts off the next try of one that fails again.
func (d *redoer) redo(ctx context.Context) {
	open, _ := d.DeadLetters.List(ctx) // the worker reports outages
	for _, l := range open {
		if !d.due(l) {
			continue
		}
		if d.tries[l.ID] == nil {
			d.tries[l.ID] = &try{}
		}
		if err := d.resolve(ctx, l, d.tries[l.ID]); err == nil {
			d.applier.Logger.Info("resolved a dead letter", "id", l.ID, "rule", l.Rule, "node", l.Node)
			delete(d.tries, l.ID)
		} else if ctx.Err() == nil {
			d.applier.Logger.Error("cannot resolve a dead letter", "id", l.ID, "rule", l.Rule, "node", l.Node, "error", err)
			d.tries[l.ID].extend()
		}
	}
}

func (d *redoer) resolve(ctx context.Context, l *deadletter.Letter, t *try) error {
	if err := redoListed(ctx, d.applier.Cache, l); err != nil {
		return err
	}
	if !slices.Equal(t.revisions, l.Revisions) {
		t.revisions = l.Revisions
		t.left = l.Missed()
	}
	if len(t.left) > 0 {
		if err := d.catchUp(ctx, l.Node, t.left); err != nil {
			return err
		}
	}
	return d.DeadLetters.Remove(ctx, l)
}

// redoListed makes the deletes that a letter lists.
func redoListed(ctx context.Context, cache *apply.Cache, l *deadletter.Letter) error {
	deletes, unreadable := contents(l)
	return errors.Join(cache.DeleteOnce(ctx, deletes), unreadable)
}

// contents returns the deletes of a letter, and an obstacle if it has a record that cannot be read.
func contents(l *deadletter.Letter) (_ []sinks.Delete, unreadable error) {
	deletes, records := l.Contents()
	for _, record := range records {
		more, _, err := wire.ReadRecord(record)
		deletes = more.Unpack(deletes)
		if err != nil {
			unreadable = fmt.Errorf("a record cannot be read: %w; if it may have held keys, purge the cache's rules, then drop it", err)
		}
	}
	return deletes, obstacle(unreadable)
}

// catchUp gives a node the deletes of the records that it has missed, and takes those out of left as it goes.
// If the log no longer has them all, it raises a gap for that node instead.
func (d *redoer) catchUp(ctx context.Context, node string, left deadletter.Missed) error {
	holds := func(string) bool { return true }
	if sharder, ok := sinks.As[sinks.Sharder](d.applier.Sink); ok && node != "" {
		var err error
		holds, err = sharder.Share(ctx, node)
		if err != nil {
			return err
		}
	}
	stopAnnouncing := d.applier.AnnounceUnloggedDeletes(ctx, d.Checkpoints)
	defer stopAnnouncing()
	c := catchingUp{cache: d.applier.Cache, log: d.applier.Queue.Reader(d.applier.Name), node: node, holds: holds}
	for _, partition := range slices.Sorted(maps.Keys(left)) {
		span := left[partition]
		err := c.replay(ctx, partition, &span)
		left[partition] = span
		if errors.Is(err, errExpired) {
			return wait.Callback(ctx, func(stored func()) { d.writer.RaiseForAll(d.applier.Name, node, err.Error(), stored) })
		} else if err != nil {
			return err
		}
	}
	return nil
}

var errExpired = errors.New("the log no longer has all the deletes that were missed")

// catchingUp is a node that is being given deletes from the log. With no name it is every node.
type catchingUp struct {
	cache *apply.Cache
	log   queue.Reader
	node  string
	// holds tells the keys that the node may have.
	holds func(key string) bool
}

// replayBatch is about how many deletes are made together. Its patterns share a scan.
const replayBatch = 50_000

// replay moves the start of a span past the records that it has done.
func (c catchingUp) replay(ctx context.Context, partition int, span *deadletter.Span) error {
	end, err := c.log.End(ctx, partition)
	if err != nil {
		return err
	}
	end = min(end, span.To) // a log that ends earlier has lost records that its sources give again, or that are a gap already
	var batch []sinks.Delete
	for next := span.From; next < end; {
		page, err := c.log.Read(ctx, partition, next)
		if err != nil {
			return err
		}
		if page.Lost != "" {
			return errExpired
		}
		for _, r := range page.Records {
			if r.Offset < end {
				batch = append(batch, c.ownOf(r.Deletes.Unpack(nil))...)
			}
		}
		next = page.Next
		if len(batch) >= replayBatch || next >= end {
			if err := c.delete(ctx, batch); err != nil {
				return err
			}
			span.From = next
			batch = nil
		}
	}
	return nil
}

// ownOf returns those of some deletes that concern the node, for it alone.
func (c catchingUp) ownOf(deletes []sinks.Delete) (own []sinks.Delete) {
	for _, d := range deletes {
		named := d.Op == sinks.OpKey || d.Op == sinks.OpField || d.Op == sinks.OpBump
		forOtherNode := d.Node != "" && d.Node != c.node
		if c.node != "" && (forOtherNode || (named && !c.holds(d.Key))) {
			continue
		}
		d.Node = cmp.Or(d.Node, c.node)
		own = append(own, d)
	}
	return own
}

// delete passes over a delete that is refused for good, since that has a dead letter of its own.
func (c catchingUp) delete(ctx context.Context, batch []sinks.Delete) error {
	failed, err := c.cache.Attempt(ctx, batch)
	for _, d := range failed {
		if !d.Permanent {
			err = cmp.Or(err, d.Err)
		}
	}
	return err
}
