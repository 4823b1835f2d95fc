// Package cluster is the scripted queue and election of several workers.
package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks/packed"
)

const (
	partitions = 3
	// session is how long a killed member keeps its work.
	session = 6 * time.Second
)

// A Broker stands for Kafka, with one cache. Its members share the partitions, and the oldest leads every job.
type Broker struct {
	// These are planted bugs: a batch is acknowledged before it is stored, and progress forgets the repeats.
	Hasty, Forgetful bool

	mu      sync.Mutex
	log     [partitions][]stored
	first   [partitions]int64
	saved   [partitions]queue.Progress
	members []*Member
	// generation ends when a member comes or goes, and grown when a record does.
	generation, grown epoch
	away              bool
}

type stored struct {
	queue.Record
	at time.Time
}

type epoch struct {
	ctx context.Context
	end context.CancelFunc
}

func (e *epoch) renew() {
	if e.end != nil {
		e.end()
	}
	e.ctx, e.end = context.WithCancel(context.Background())
}

// SetAway begins or ends an outage.
func (b *Broker) SetAway(away bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.away = away
}

// Expire drops every record.
func (b *Broker) Expire() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for p := range partitions {
		b.first[p] = int64(len(b.log[p]))
	}
}

// A Member is one worker's queue.Queue and queue.Election.
type Member struct {
	*Broker
	dice   *testbed.Dice
	alive  context.Context
	outbox chan queue.Batch
}

// Join adds a member, who leaves a while after alive has ended.
func (b *Broker) Join(alive context.Context, dice *testbed.Dice) (m *Member, leave func(killed bool)) {
	m = &Member{b, dice, alive, make(chan queue.Batch, 8)}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.members = append(b.members, m)
	b.generation.renew()
	b.grown.renew()
	return m, func(killed bool) {
		time.AfterFunc(map[bool]time.Duration{true: session}[killed]+1, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.members = slices.DeleteFunc(b.members, func(other *Member) bool { return other == m })
			b.generation.renew()
		})
	}
}

// call returns with the lock, unless it fails.
func (m *Member) call(ctx context.Context, name string, partition int) error {
	if err := m.dice.Call(testbed.Within(ctx, m.alive), fmt.Sprint(name, partition)); err != nil {
		return err
	}
	m.mu.Lock()
	if m.away {
		m.mu.Unlock()
		return testbed.ErrScripted
	}
	return nil
}

// Publish implements queue.Queue.
func (m *Member) Publish(ctx context.Context, b queue.Batch) error {
	if m.Hasty {
		b.Done()
		b.Done = func() {}
	}
	b.Deletes = maps.Clone(b.Deletes)
	for cache, lent := range b.Deletes {
		b.Deletes[cache] = slices.Clone(lent)
	}
	select {
	case m.outbox <- b:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Run implements queue.Queue.
func (m *Member) Run(ctx context.Context) error {
	for {
		select {
		case b := <-m.outbox:
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if m.Hasty && wait.For(ctx, 3*time.Second) != nil { // it has been waiting in a buffer
				return ctx.Err()
			}
			if err := wait.Retry(ctx, func(error) {}, func() error { return m.call(ctx, "produce", 0) }); err != nil {
				return err
			}
			p := m.dice.For("partition").N(partitions)
			for _, deletes := range b.Deletes {
				m.log[p] = append(m.log[p], stored{queue.Record{Offset: int64(len(m.log[p])), Deletes: packed.Pack(deletes)}, time.Now()})
			}
			m.grown.renew()
			m.mu.Unlock()
			b.Done()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// eachGeneration calls visit with m's place among the members, until ctx ends.
func (m *Member) eachGeneration(ctx context.Context, name string, visit func(ctx, generation context.Context, place, members int) error) error {
	for ctx.Err() == nil {
		if m.call(ctx, "join "+name, 0) != nil {
			continue
		}
		generation := m.generation.ctx
		place := slices.Index(m.members, m)
		members := len(m.members)
		m.mu.Unlock()
		// A member hears of the next generation only a while later, and so overlaps with its successor.
		heard, stop := wait.Linger(generation, m.dice.For(name).Span(2*time.Second))
		serving := testbed.Within(ctx, heard)
		err := visit(serving, generation, place, members)
		if err != nil && serving.Err() == nil {
			stop()
			return err
		}
		_ = wait.Closed(ctx, serving.Done()) // the loop sees that ctx has ended
		stop()
	}
	return ctx.Err()
}

// Stand implements queue.Election. A term lasts through the generations, until one changes the member's place.
func (m *Member) Stand(ctx context.Context, job string, c queue.Candidate) error {
	terms, ctx := errgroup.WithContext(ctx)
	var endTerm func()
	leading := false
	err := m.eachGeneration(ctx, job, func(_, _ context.Context, place, _ int) error {
		if endTerm != nil && leading == (place == 0) {
			return nil
		}
		if endTerm != nil {
			endTerm()
		}
		leading = place == 0
		work := c.Standby
		if leading {
			work = c.Lead
		}
		endTerm = queue.StartTerm(ctx, terms, work)
		return nil
	})
	if failure := terms.Wait(); failure != nil {
		return failure
	}
	return err
}

// Reader implements queue.Queue.
func (m *Member) Reader(string) queue.Reader { return share{Member: m} }

// Consume implements queue.Queue.
func (m *Member) Consume(ctx context.Context, _ string, serve func(context.Context, queue.Share)) error {
	return m.eachGeneration(ctx, "apply", func(ctx, generation context.Context, place, members int) error {
		s := share{Member: m, generation: generation}
		for p := place; p < partitions; p += members {
			s.own = append(s.own, p)
		}
		serve(ctx, s)
		return nil
	})
}

// Backlog implements queue.Queue.
func (b *Broker) Backlog(context.Context, string) (backlog queue.Backlog, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for p := range partitions {
		backlog.Records += int64(len(b.log[p])) - b.saved[p].Done
	}
	return backlog, nil
}

// Ends implements queue.Queue.
func (b *Broker) Ends(context.Context) (map[int]int64, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	ends := map[int]int64{}
	for p := range partitions {
		ends[p] = int64(len(b.log[p]))
	}
	return ends, nil
}

// Saved implements queue.Queue.
func (b *Broker) Saved(context.Context, string) (map[int]queue.Progress, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	saved := map[int]queue.Progress{}
	for p := range partitions {
		saved[p] = b.saved[p]
	}
	return saved, nil
}

// Hurry implements queue.Queue.
func (*Broker) Hurry() {}

// Blocked implements queue.Queue.
func (*Broker) Blocked() error { return nil }

// Exclude implements queue.Election.
func (*Broker) Exclude(context.Context, string) error { return testbed.ErrScripted }

type share struct {
	*Member
	generation context.Context
	own        []int
}

func (s share) Partitions() []int { return s.own }

func (s share) Resume(ctx context.Context, p int) (queue.Progress, string, error) {
	if err := s.call(ctx, "resume", p); err != nil {
		return queue.Progress{}, "", err
	}
	defer s.mu.Unlock()
	return s.saved[p], "", nil
}

func (s share) Read(ctx context.Context, p int, from int64) (page queue.Page, _ error) {
	for s.mu.Lock(); from >= int64(len(s.log[p])); s.mu.Lock() {
		grown := s.grown.ctx
		s.mu.Unlock()
		if wait.Closed(ctx, grown.Done()) != nil {
			return page, ctx.Err()
		}
	}
	s.mu.Unlock()
	// A failure makes the reader start over, so reads fail only in an outage.
	if err := wait.For(ctx, 1+s.dice.For(fmt.Sprint("read", p, from)).Span(time.Second)); err != nil {
		return page, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.away:
		return page, testbed.ErrScripted
	case from < s.first[p]:
		return queue.Page{Next: s.first[p], Lost: "records expired"}, nil
	}
	for _, r := range s.log[p][from:min(from+5, int64(len(s.log[p])))] {
		page.Records = append(page.Records, r.Record)
		page.Next = r.Offset + 1
	}
	return page, nil
}

func (s share) End(ctx context.Context, p int) (int64, error) {
	if err := s.call(ctx, "end", p); err != nil {
		return 0, err
	}
	defer s.mu.Unlock()
	return int64(len(s.log[p])), nil
}

func (s share) Seek(ctx context.Context, p int, since time.Time) (offset int64, whole bool, _ error) {
	if err := s.call(ctx, "seek", p); err != nil {
		return 0, false, err
	}
	defer s.mu.Unlock()
	for offset = s.first[p]; offset < int64(len(s.log[p])) && s.log[p][offset].at.Before(since); {
		offset++
	}
	return offset, offset > s.first[p] || offset == 0, nil
}

func (s share) Save(ctx context.Context, progress map[int]queue.Progress) error {
	if err := s.call(ctx, "save", 0); err != nil {
		return err
	}
	defer s.mu.Unlock()
	if err := s.generation.Err(); err != nil {
		return err
	}
	for p, now := range progress {
		if s.Forgetful {
			now.Done = now.First
		}
		s.saved[p] = now
	}
	return nil
}
