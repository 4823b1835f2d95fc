package embedded

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/semaphore"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks/packed"
)

const (
	// Entries wait in memory, where they can be read already, to share one sync of the disk.
	unsyncedBytes, syncEvery = 4 << 20, 200 * time.Millisecond
	deletesPerEntry          = 4096
	// Finished entries are kept for a cache that undoes them: so long, and in so small a part of the limit.
	keepFor, keptPart = 2 * time.Hour, 4
)

// A Log is a queue.Queue of one partition in a directory.
type Log struct {
	disk    segments
	cursors cursors
	limit   int64
	room    *semaphore.Weighted
	// wake starts a sync, and hurry cuts short the wait for more to share it.
	wake, hurry wait.Signal
	// dropped is that of Open. Abandoned holds, for each cache whose backlog has been dropped, where it stood.
	dropped   func(cache, reason string)
	abandoned map[string]int64

	mu sync.Mutex
	// unsynced are the entries from the offset synced on.
	synced   int64
	unsynced []entry
	bytes    int
	acks     []func()
	// grown is closed when an entry is added, if anyone waits for that.
	grown   chan struct{}
	blocked error
}

// NewLog returns a Log for some caches, whose files may take about so many bytes. Open must come before it runs.
func NewLog(dir string, caches []string, limit int64) *Log {
	return &Log{
		disk: segments{dir: dir}, cursors: cursors{files: newFiles(dir), caches: caches}, limit: limit,
		room: semaphore.NewWeighted(unsyncedBytes), wake: wait.NewSignal(), hurry: wait.NewSignal(), abandoned: map[string]int64{},
	}
}

// Open takes up what an earlier run has left, as queue.Backend's does.
func (l *Log) Open(ctx context.Context, start queue.Start) error {
	_, end, err := l.disk.Span()
	if err != nil {
		return fmt.Errorf("state_dir: %w", err)
	}
	l.mu.Lock()
	l.synced, l.dropped = end, start.Dropped
	l.mu.Unlock()
	return l.cursors.open(ctx, start, end)
}

// Close releases the files.
func (l *Log) Close() { l.disk.Close() }

// Publish implements queue.Queue.
func (l *Log) Publish(ctx context.Context, b queue.Batch) error {
	var entries []entry
	bytes := 0
	for cache, deletes := range b.Deletes {
		for part := range slices.Chunk(deletes, deletesPerEntry) {
			entries = append(entries, entry{time.Now(), b.Committed, cache, packed.Pack(part)})
			bytes += entries[len(entries)-1].size() + 128
		}
	}
	weight, done := int64(min(bytes, unsyncedBytes)), b.Done // b itself would keep its deletes in memory
	if !l.room.TryAcquire(weight) {
		l.hurry.Ring()
		if err := wait.Acquire(ctx, l.room, weight); err != nil {
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.acks) == 0 {
		l.wake.Ring()
	}
	l.unsynced = append(l.unsynced, entries...)
	l.acks = append(l.acks, func() { l.room.Release(weight); done() })
	l.bytes += bytes
	if l.bytes > unsyncedBytes/4 {
		l.hurry.Ring()
	}
	if l.grown != nil {
		close(l.grown)
		l.grown = nil
	}
	return nil
}

// Hurry implements queue.Queue.
func (l *Log) Hurry() { l.hurry.Ring() }

// Blocked implements queue.Queue.
func (l *Log) Blocked() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.blocked
}

// Run implements queue.Queue.
func (l *Log) Run(ctx context.Context) error {
	for l.wake.Wait(ctx, time.Now().Add(time.Minute)) == nil && l.hurry.Wait(ctx, time.Now().Add(syncEvery)) == nil {
		_ = wait.Until(ctx, syncEvery, func() (bool, error) { // only ctx ends it
			err := l.sync(ctx)
			l.mu.Lock()
			defer l.mu.Unlock()
			l.blocked = err
			return err == nil, nil
		})
	}
	return ctx.Err()
}

// sync makes the entries durable that are not, and acknowledges their batches.
func (l *Log) sync(ctx context.Context) error {
	l.mu.Lock()
	offset := l.synced
	entries := l.unsynced
	acks := l.acks
	failed := l.blocked != nil
	l.bytes = 0
	l.mu.Unlock()

	if err := l.makeRoom(failed); err != nil || len(acks) == 0 {
		return err
	}
	err := l.disk.Append(offset, entries)
	if err == nil {
		err = l.cursors.saveEnd(ctx, offset+int64(len(entries)))
	}
	if err != nil {
		return fmt.Errorf("the log in state_dir cannot be written: %w", err)
	}

	l.mu.Lock()
	l.synced = offset + int64(len(entries))
	l.unsynced = slices.Clone(l.unsynced[len(entries):])
	l.acks = slices.Clone(l.acks[len(acks):])
	if len(l.acks) > 0 {
		l.wake.Ring()
	}
	l.mu.Unlock()
	for _, ack := range acks {
		ack()
	}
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
		if at, told := l.abandoned[cache]; p.Done < first && (!told || at != p.Done) {
			l.abandoned[cache] = p.Done
			l.dropped(cache, "its backlog filled the log in state_dir, and was given up so that the other caches can go on")
		}
	}
	return size, err
}
