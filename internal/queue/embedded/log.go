package embedded

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/packed"
)

const (
	// Entries wait in memory, where they can be read already, to share one sync of the disk.
	unsyncedBytes   = 4 << 20
	syncEvery       = 200 * time.Millisecond
	deletesPerEntry = 4096
	// Finished entries are kept for a cache that undoes them: for keepFor, and within the limit divided by keptPart.
	keepFor  = 2 * time.Hour
	keptPart = 4
)

// A Log is a queue.Queue of one partition in a directory.
type Log struct {
	// outbox has the entries that are not on the disk yet, by their offsets.
	outbox  *queue.Outbox[entry]
	disk    segments
	cursors cursors
	limit   int64
	// dropped is that of Open. Abandoned holds, for each cache whose backlog has been dropped, where it stood.
	dropped   func(cache, reason string)
	abandoned map[string]int64
	// blocked is why the last sync failed, if it did.
	blocked atomic.Pointer[error]
}

// NewLog returns a Log for some caches, whose files may take about so many bytes. Open must come before it runs.
func NewLog(dir string, caches []string, limit int64) *Log {
	return &Log{
		outbox:    queue.NewOutbox[entry](unsyncedBytes, unsyncedBytes/4),
		disk:      segments{dir: dir},
		cursors:   cursors{files: newFiles(dir), caches: caches},
		limit:     limit,
		abandoned: map[string]int64{},
	}
}

// Open takes up what an earlier run has left, as queue.Backend's does.
func (l *Log) Open(ctx context.Context, start queue.Start) error {
	_, end, err := l.disk.Span()
	if err != nil {
		return fmt.Errorf("state_dir: %w", err)
	}
	l.outbox.StartAt(end)
	l.dropped = start.Dropped
	return l.cursors.open(ctx, start, end)
}

// Close releases the files.
func (l *Log) Close() { l.disk.Close() }

// Publish implements queue.Queue.
func (l *Log) Publish(ctx context.Context, b queue.Batch) error {
	const overhead = 128 // of an entry in memory
	var entries []entry
	bytes := 0
	for cache, deletes := range b.Deletes {
		for part := range slices.Chunk(deletes, deletesPerEntry) {
			e := entry{time.Now(), b.Committed, cache, packed.Pack(part)}
			entries = append(entries, e)
			bytes += e.size() + overhead
		}
	}
	return l.outbox.Put(ctx, entries, bytes, b.Done)
}

// Hurry implements queue.Queue.
func (l *Log) Hurry() { l.outbox.Hurry() }

// Blocked implements queue.Queue.
func (l *Log) Blocked() error {
	if err := l.blocked.Load(); err != nil {
		return *err
	}
	return nil
}

// Run implements queue.Queue. It also looks once a minute for files that can go.
func (l *Log) Run(ctx context.Context) error {
	for {
		if err := l.outbox.Await(ctx, time.Now().Add(time.Minute)); err != nil {
			return err
		}
		if err := l.outbox.Linger(ctx, syncEvery); err != nil {
			return err
		}
		_ = wait.Until(ctx, syncEvery, func() (bool, error) { // only ctx ends it
			err := l.sync(ctx)
			l.blocked.Store(&err)
			return err == nil, nil
		})
	}
}

// sync makes the entries durable that are not, and acknowledges their batches.
func (l *Log) sync(ctx context.Context) error {
	unsynced := l.outbox.Take()
	if err := l.makeRoom(l.Blocked() != nil); err != nil || unsynced.IsEmpty() {
		return err
	}
	err := l.disk.Append(unsynced.First, unsynced.Items)
	if err == nil {
		err = l.cursors.saveEnd(ctx, unsynced.End())
	}
	if err != nil {
		return fmt.Errorf("the log in state_dir cannot be written: %w", err)
	}
	l.outbox.Ack(unsynced)
	return nil
}

// makeRoom removes finished entries: all of them if there is no room otherwise.
func (l *Log) makeRoom(failed bool) error {
	progress, ok := l.cursors.configured()
	if !ok {
		return nil
	}
	done, laggard := slowest(progress)
	keep := l.limit / keptPart
	if failed {
		keep = 0
	}
	size, err := l.disk.Trim(done, keep, keepFor)
	if err == nil && size >= l.limit {
		size, err = l.disk.Trim(done, 0, 0)
	}
	if err == nil && (size >= l.limit || failed) {
		size, err = l.dropStalled(progress, size)
	}
	if err == nil && size >= l.limit {
		err = fmt.Errorf("the log in state_dir has reached its queue_limit of %s, and waits for cache %s", humanize.IBytes(uint64(l.limit)), laggard)
	}
	return err
}

// dropStalled gives up the backlog of the caches that stand still, if another would have to wait for them. It returns the log's new size.
func (l *Log) dropStalled(progress map[string]queue.Progress, size int64) (int64, error) {
	moving := maps.Clone(progress)
	maps.DeleteFunc(moving, func(_ string, p queue.Progress) bool { return p.Stalled })
	if len(moving) == 0 || len(moving) == len(progress) || l.dropped == nil {
		return size, nil
	}
	done, _ := slowest(moving)
	size, err := l.disk.Trim(done, 0, 0)
	if err != nil {
		return size, err
	}
	first, _, err := l.disk.Span()
	for cache, p := range progress {
		at, told := l.abandoned[cache]
		isNews := !told || at != p.Done
		if p.Done < first && isNews {
			l.abandoned[cache] = p.Done
			l.dropped(cache, "its backlog filled the log in state_dir, and was given up so that the other caches can go on")
		}
	}
	return size, err
}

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
