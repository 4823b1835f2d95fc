package apply

import (
	"context"
	"math"
	"time"

	"github.com/invalidator/invalidator/internal/memory"
	"github.com/invalidator/invalidator/internal/queue"
)

// A partitionState is a cache's work in one partition. Its pipeline's lock guards all but the first two fields.
type partitionState struct {
	partition int
	// ctx ends when the partition is given up.
	ctx context.Context

	// next is the first record that has not been read.
	next int64
	// window has the records before next. For a slot that is behind those, ahead has the page that it read last.
	window window
	ahead  map[slot]*window
	// pending is all that is unfinished, and latest what was scheduled last for each lane and delay.
	pending map[*offsetRange]struct{}
	latest  map[slot]*offsetRange
	// unstored counts gaps that are not durable yet. Until they are, their evidence must not be overwritten.
	unstored int

	// saved is what the queue holds, and nodes what is to be saved of the cache.
	saved queue.Progress
	nodes knownNodes
	// done is the latest Done, and moved when that last changed.
	done  int64
	moved time.Time
}

func newPartitionState(ctx context.Context, partition int, saved queue.Progress) *partitionState {
	return &partitionState{
		partition: partition,
		ctx:       ctx,
		next:      saved.First,
		window:    window{from: saved.First, to: saved.First, memory: memory.Windows.Open()},
		ahead:     map[slot]*window{},
		pending:   map[*offsetRange]struct{}{},
		latest:    map[slot]*offsetRange{},
		nodes:     newKnownNodes(saved),
	}
}

func (t *partitionState) isGivenUp() bool { return t.ctx.Err() != nil }

// A slot names the ranges of one lane and delay, which come due in the order of their offsets.
type slot struct {
	lane  lane
	delay time.Duration
}

// heldPage returns the start of a range, if that is in memory.
func (t *partitionState) heldPage(s *offsetRange) (_ queue.Page, ok bool) {
	if page, ok := t.window.page(s.from, s.to); ok {
		return page, true
	}
	if ahead := t.ahead[s.slot()]; ahead != nil {
		return ahead.page(s.from, s.to)
	}
	return queue.Page{}, false
}

// keepAhead holds a page that was read for a range, since a page is often large enough for many ranges after that.
func (t *partitionState) keepAhead(s *offsetRange, page queue.Page) {
	ahead := t.ahead[s.slot()]
	if ahead == nil {
		ahead = &window{memory: memory.ReadAhead.Open()}
		t.ahead[s.slot()] = ahead
	}
	ahead.restartAt(s.from)
	ahead.add(page)
}

// dropBefore frees the records before an offset.
func (t *partitionState) dropBefore(offset int64) {
	t.window.dropBefore(offset)
	for _, ahead := range t.ahead {
		ahead.dropBefore(offset)
	}
}

func (t *partitionState) progress() queue.Progress {
	p := queue.Progress{Done: t.next, First: t.next, Passed: t.next, Marker: t.nodes.marker, Nodes: t.nodes.digests}
	for s := range t.pending {
		p.Done = min(p.Done, s.from)
		if s.pass == repeatPass {
			continue
		}
		p.Passed = min(p.Passed, s.from)
		if s.lane == keyLane {
			p.First = min(p.First, s.from)
		}
	}
	return p
}

// stalledAfter is how long work must be overdue, with none finished, for a cache to stand still.
const stalledAfter = 3 * time.Second

// stalledAt returns queue.Progress.Stalled for the present Done.
func (t *partitionState) stalledAt(done int64) bool {
	if done != t.done || t.moved.IsZero() {
		t.done = done
		t.moved = time.Now()
	}
	if time.Since(t.moved) < stalledAfter {
		return false
	}
	for s := range t.pending {
		if s.from == done && !s.due.IsZero() && time.Since(s.due) > stalledAfter {
			return true
		}
	}
	return false
}

// follow makes the first pass over the keys of a partition, and leaves the rest to the cursors. After
// an error it starts over from the saved progress, and trusts nothing from before: the log may be another one now.
func (p *Pipeline) follow(ctx context.Context, partition int) error {
	saved, lost, err := p.share.Resume(ctx, partition)
	if err != nil {
		return err
	}
	alive, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	t := newPartitionState(alive, partition, saved)
	defer p.freeRecords(t)
	if lost != "" {
		p.raise(t, "", lost)
	} else {
		p.nameMarker(ctx, t, saved)
	}
	p.adopt(t, saved)

	j := &job{pipeline: p}
	for from := saved.First; err == nil; {
		var page queue.Page
		page, err = p.share.Read(ctx, partition, from)
		if err == nil && page.Next > from {
			p.take(t, j, from, page)
			from = page.Next
			err = j.submit(ctx, p.first[keyLane].engine)
		}
	}
	if ctx.Err() == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.partitions, partition)
	}
	return err
}

// freeRecords gives back the memory of a partition that is given up, without waiting for the garbage collector.
func (p *Pipeline) freeRecords(t *partitionState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	t.dropBefore(math.MaxInt64)
}

// nameMarker saves the name of a partition's marker, if that is new. If this fails, a later save does it.
func (p *Pipeline) nameMarker(ctx context.Context, t *partitionState, saved queue.Progress) {
	if saved.Marker == "" {
		saved.Marker = t.nodes.marker
		if p.share.Save(ctx, map[int]queue.Progress{t.partition: saved}) != nil {
			return
		}
	}
	t.saved.Marker = saved.Marker
}

// adopt takes over what the last worker left unfinished. When that made its first deletes is not known,
// so their repeats count from now.
func (p *Pipeline) adopt(t *partitionState, saved queue.Progress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.partitions[t.partition] = t
	p.on.Adopted()
	if saved.Done == saved.First {
		return
	}
	left := offsetRange{state: t, from: saved.Done, to: saved.First, met: everyDelay, inherited: true, due: time.Now()}
	p.scheduleRepeats(&left)
	for l := keyLane + 1; l < lanes; l++ {
		p.schedule(offsetRange{state: t, from: left.from, to: left.to, lane: l, inherited: true, due: left.due})
	}
}

// take adds the keys of a page to a job, and notes all else that the page calls for.
func (p *Pipeline) take(t *partitionState, j *job, from int64, page queue.Page) {
	keys := &offsetRange{state: t, from: from, to: page.Next, due: time.Now()}
	found := j.add(keys, page.Records)
	if page.Lost != "" {
		p.on.Lost("", page.Lost, p.hold(t, from))
	}
	for _, r := range page.Records {
		if r.Unreadable != nil {
			p.on.Unreadable(r.Raw, r.Unreadable, p.hold(t, from))
		}
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	t.next = page.Next
	t.pending[keys] = struct{}{}
	t.window.add(page)
	for l := keyLane + 1; l < lanes; l++ {
		if found[l] {
			p.schedule(offsetRange{state: t, from: from, to: page.Next, lane: l, due: keys.due})
		}
	}
}

// hold keeps a partition's progress at an offset until its result is called.
func (p *Pipeline) hold(t *partitionState, offset int64) (release func()) {
	s := &offsetRange{state: t, from: offset, pass: redoPass}
	p.mu.Lock()
	defer p.mu.Unlock()
	t.pending[s] = struct{}{}
	return func() { p.finish(s) }
}

// raise stores a gap for the cache, and until then keeps the partition from being saved.
func (p *Pipeline) raise(t *partitionState, node, reason string) {
	p.on.Lost(node, reason, p.holdSaves(t))
}

// holdSaves keeps a partition from being saved until its result is called.
func (p *Pipeline) holdSaves(t *partitionState) (release func()) {
	count := func(n int) {
		p.mu.Lock()
		defer p.mu.Unlock()
		t.unstored += n
	}
	count(1)
	return func() { count(-1) }
}
