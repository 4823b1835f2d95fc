package apply

import (
	"context"
	"maps"
	"reflect"
	"runtime/pprof"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
)

const (
	// One scan serves so many patterns.
	maxPatternBytes    = 16 << 20
	maxPatternsPerScan = 1 << 18
	// lastCall is how long the end of a share waits for first deletes that are under way.
	lastCall  = 300 * time.Millisecond
	saveEvery = 500 * time.Millisecond
)

// Events are told what a Pipeline meets. Its methods must not block, and call stored once their dead letter is durable.
type Events interface {
	// Adopted says that the work in a partition has begun.
	Adopted()
	// Deleted is told of each call to the cache, and whether that was for a first pass.
	Deleted(first bool, r retry.Report)
	// Bury takes deletes that were given up. They lie among the unfinished records.
	Bury(first bool, dead []retry.Dead, unfinished deadletter.Missed, stored func())
	// Lost says that deletes are gone from the log or, if a node is named, that it has undone some.
	Lost(node, reason string, stored func())
	Unreadable(record []byte, why error, stored func())
}

// A Pipeline makes every pass over one cache's records in a share of the log. All that it has yet
// to do is a range of offsets, and it saves only the least of those, so it can stop at any moment.
type Pipeline struct {
	cache  *Cache
	share  queue.Share
	on     Events
	delays []time.Duration
	// First passes have their own cursors and engines, so that they never wait for repeats.
	first, again [lanes]*cursor
	parts        []func(context.Context) error

	mu         sync.Mutex
	partitions map[int]*partitionState
}

// NewPipeline returns a Pipeline, which may be run once.
func (c *Cache) NewPipeline(share queue.Share, policy config.Retry, on Events) *Pipeline {
	p := &Pipeline{cache: c, share: share, on: on, delays: c.AllDelays(), partitions: map[int]*partitionState{}}
	for l := range lanes {
		p.first[l] = p.newCursor(l, true, policy)
		p.again[l] = p.newCursor(l, false, policy)
	}
	return p
}

// newCursor returns the cursor for one pass of a lane, with its own retries, and adds its goroutines to the pipeline's parts.
func (p *Pipeline) newCursor(l lane, first bool, policy config.Retry) *cursor {
	deleter := p.cache.deleter(l)
	opts := retry.Options{
		MaxRetries: policy.MaxRetries,
		Backoff:    policy.Backoff,
		MaxBackoff: policy.MaxBackoff,
		Bury:       func(dead []retry.Dead, stored func()) { p.on.Bury(first, dead, p.unfinished(), stored) },
		Observe:    func(r retry.Report) { p.on.Deleted(first, r) },
	}
	switch l {
	case keyLane:
		deleter = p.cache.inOrder(deleter, first)
		if _, paced := sinks.As[sinks.Paced](p.cache.Sink); paced {
			opts.MaxBytes = maxPatternBytes
			opts.MaxBatch = p.cache.keysPerBatch()
		}
	case namedLane:
		large := newLargeSets(p.cache, opts)
		deleter = large
		opts.Bury = large.take
		p.parts = append(p.parts, large.Run, large.engine.Run)
	case patternLane:
		opts.MaxBytes = maxPatternBytes
		opts.MaxBatch = maxPatternsPerScan
	}
	c := &cursor{engine: retry.New(p.cache.hits.around(deleter, first), opts), wake: wait.NewSignal()}
	p.parts = append(p.parts, c.engine.Run, func(ctx context.Context) error { return p.drive(ctx, c) })
	return c
}

// Run works until ctx ends, and then saves its progress.
func (p *Pipeline) Run(ctx context.Context) {
	finishing, finished := wait.Linger(ctx, lastCall)
	var readers, parts sync.WaitGroup
	defer parts.Wait()
	for i, run := range p.parts {
		parts.Go(func() { _ = run(labelled(finishing, "part", i)) }) // only its context ends each
	}
	for _, partition := range p.share.Partitions() {
		readers.Go(func() {
			ctx := labelled(ctx, "partition", partition)
			report := func(err error) { p.cache.Logger.Warn("waiting for the queue", "error", err) }
			_ = wait.Retry(ctx, report, func() error { return p.follow(ctx, partition) }) // only ctx ends it
		})
	}
	for wait.For(ctx, saveEvery) == nil {
		p.save(ctx)
	}
	readers.Wait()
	_ = wait.Until(finishing, 5*time.Millisecond, func() (bool, error) { return !p.owesFirstKeys(), nil }) // else the next worker makes them
	finished()

	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	p.save(last)
}

// labelled tells apart goroutines that run the same code, in a profile or a simulation.
func labelled(ctx context.Context, name string, number int) context.Context {
	ctx = pprof.WithLabels(ctx, pprof.Labels(name, strconv.Itoa(number)))
	pprof.SetGoroutineLabels(ctx)
	return ctx
}

// save stores the progress of each partition in which that has changed, unless a gap of it is yet to be stored.
func (p *Pipeline) save(ctx context.Context) {
	changed := map[int]queue.Progress{}
	of := map[int]*partitionState{}
	p.mu.Lock()
	for partition, t := range p.partitions {
		now := t.progress()
		now.Stalled = t.stalledAt(now.Done)
		t.dropBefore(now.Done)
		if t.unstored == 0 && !reflect.DeepEqual(now, t.saved) {
			changed[partition] = now
			of[partition] = t
		}
	}
	p.mu.Unlock()
	if len(changed) == 0 {
		return
	}
	if err := p.share.Save(ctx, changed); err != nil {
		p.cache.Logger.Debug("progress was not saved; its deletes may be repeated", "error", err)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for partition, t := range of {
		t.saved = changed[partition]
	}
}

// unfinished returns the records that have been read, and are not done.
func (p *Pipeline) unfinished() deadletter.Missed {
	p.mu.Lock()
	defer p.mu.Unlock()
	spans := deadletter.Missed{}
	for partition, t := range p.partitions {
		spans[partition] = deadletter.Span{From: t.progress().Done, To: t.next}
	}
	return spans
}

func (p *Pipeline) owesFirstKeys() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, t := range p.partitions {
		if t.progress().First < t.next {
			return true
		}
	}
	return false
}

// overdue returns how long keys, and patterns, have been waiting since they were due.
func (p *Pipeline) overdue() (keys, patterns time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var waited [lanes]time.Duration
	now := time.Now()
	for _, t := range p.partitions {
		for s := range t.pending {
			if !s.due.IsZero() {
				waited[s.lane] = max(waited[s.lane], now.Sub(s.due))
			}
		}
	}
	return max(waited[keyLane], waited[namedLane]), waited[patternLane]
}

func (p *Pipeline) partitionList() (all []*partitionState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, partition := range slices.Sorted(maps.Keys(p.partitions)) {
		all = append(all, p.partitions[partition])
	}
	return all
}

// rewind has every lane go over a partition once more, from an offset up to what has been read. It reports whether there is any such record.
func (p *Pipeline) rewind(t *partitionState, from int64, reason string) (isNeeded bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if from >= t.next {
		return false
	}
	for l := range lanes {
		p.schedule(offsetRange{state: t, from: from, to: t.next, lane: l, pass: redoPass, due: time.Now(), reason: reason})
	}
	return true
}
