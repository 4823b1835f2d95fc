package apply

import (
	"cmp"
	"container/heap"
	"context"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/retry"
)

// A cursor trails the reading of the log. It feeds one engine with the ranges that are due.
type cursor struct {
	engine *retry.Engine
	wake   wait.Signal
	// waiting needs the pipeline's lock.
	waiting schedule
}

// schedule adds a range to the work of its lane, or has the last one of its kind grow to hold it. It needs the lock.
func (p *Pipeline) schedule(s offsetRange) {
	t := s.state
	at := s.slot()
	if last := t.latest[at]; last.absorbs(&s) {
		last.to = s.to
		return
	}
	t.pending[&s] = struct{}{}
	t.latest[at] = &s
	c := p.again[s.lane]
	if s.pass == firstPass {
		c = p.first[s.lane]
	}
	c.push(&s)
	if c.waiting[0] == &s {
		c.wake.Ring()
	}
}

func (c *cursor) push(s *offsetRange) {
	s.queued = true
	heap.Push(&c.waiting, s)
}

// scheduleRepeats follows a first pass that has just been made. It needs the lock.
func (p *Pipeline) scheduleRepeats(s *offsetRange) {
	now := time.Now()
	for i, delay := range p.delays {
		if s.met&(1<<i) != 0 {
			p.schedule(offsetRange{state: s.state, from: s.from, to: s.to, lane: s.lane, pass: repeatPass, delay: delay, due: repeatAt(now, delay)})
		}
	}
}

// setOf returns the set of some of the pipeline's delays.
func (p *Pipeline) setOf(delays []time.Duration) (set delaySet) {
	for _, delay := range delays {
		i, _ := slices.BinarySearch(p.delays, delay)
		set |= 1 << i
	}
	return set
}

// finish notes that some ranges are done.
func (p *Pipeline) finish(ranges ...*offsetRange) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range ranges {
		if s.pass == firstPass {
			p.scheduleRepeats(s)
		}
		delete(s.state.pending, s)
	}
}

// drive runs a cursor until ctx ends.
func (p *Pipeline) drive(ctx context.Context, c *cursor) error {
	j := &job{pipeline: p}
	for ctx.Err() == nil {
		s, next := p.due(c)
		if s != nil {
			p.advance(c, s, j)
		}
		if s == nil || j.full() {
			if err := j.submit(ctx, c.engine); err != nil {
				return err
			}
		}
		if s == nil {
			_ = c.wake.Wait(ctx, next) // the loop sees that ctx has ended
		}
	}
	return ctx.Err()
}

// due takes the earliest range or, if none is due, returns when one will be.
func (p *Pipeline) due(c *cursor) (_ *offsetRange, next time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(c.waiting) == 0 {
		return nil, next
	}
	next = c.waiting[0].due
	if next.After(time.Now()) {
		return nil, next
	}
	s := heap.Pop(&c.waiting).(*offsetRange)
	s.queued = false
	return s, next
}

// advance adds one page of a range to a job, and puts the rest back.
func (p *Pipeline) advance(c *cursor, s *offsetRange, j *job) {
	page, err := p.reread(s)
	switch {
	case s.state.isGivenUp():
		return
	case err != nil:
		p.cache.Logger.Warn("waiting for the queue", "error", err)
		page = queue.Page{Next: s.from}
	case page.Lost != "":
		p.on.Lost("", cmp.Or(s.reason, page.Lost), p.hold(s.state, s.from))
	}

	p.mu.Lock()
	if rest := *s; page.Next < s.to {
		rest.from = page.Next
		s.to = page.Next
		if s.from == s.to { // nothing could be read
			rest.due = time.Now().Add(time.Second)
		}
		s.state.pending[&rest] = struct{}{}
		c.push(&rest)
	}
	p.mu.Unlock()
	j.add(s, slices.DeleteFunc(page.Records, func(r queue.Record) bool { return r.Offset >= s.to }))
}

// reread returns the first page of a range, which may go past its end.
func (p *Pipeline) reread(s *offsetRange) (queue.Page, error) {
	t := s.state
	p.mu.Lock()
	page, ok := t.heldPage(s)
	p.mu.Unlock()
	if ok {
		return page, nil
	}

	page, err := p.share.Read(t.ctx, t.partition, s.from)
	if err == nil && page.Lost == "" {
		p.mu.Lock()
		t.keepAhead(s, page)
		p.mu.Unlock()
	}
	return page, err
}
