package topic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/topic/internal/envelope"
)

const (
	// tick is how often the topics are looked up, and a position is given.
	tick = 200 * time.Millisecond
	// Replies are sized so that, once inflated, they hold about batchBytes.
	batchBytes    = 1 << 20
	minFetchBytes = 16 << 10
	// A partition that is missing for so long is not one that the cluster has yet to tell of.
	vanishedAfter = 2 * broker.MetadataAge
)

// A stream has one request under way for each broker, so that none waits for another. Only its own goroutine touches it.
type stream struct {
	*Source
	emit    func(sources.Batch) error
	decoder *envelope.Decoder
	// globs are those of the position that it began at. until is nil without an end.
	globs []string
	until map[broker.Partition]mark

	cursors  map[broker.Partition]*cursor
	leaderOf map[broker.Partition]int
	gaps     []sources.Gap
	// moved says that the last position that was given is out of date, and due that another may be.
	moved, due bool

	fetching   sync.WaitGroup
	asking     map[int]bool
	deliveries chan delivery
	fetchBytes int
}

func newStream(s *Source, from, until position, emit func(sources.Batch) error) (*stream, error) {
	decoder, err := s.newDecoder(s.opts.Watches)
	if err != nil {
		return nil, err
	}
	st := &stream{
		Source:     s,
		emit:       emit,
		decoder:    decoder,
		globs:      from.globs,
		until:      until.marks,
		cursors:    map[broker.Partition]*cursor{},
		moved:      true,
		asking:     map[int]bool{},
		deliveries: make(chan delivery),
		fetchBytes: minFetchBytes,
	}
	for p, m := range from.marks {
		if s.reads(p.Topic) {
			st.cursors[p] = &cursor{Partition: p, mark: m}
		}
	}
	maps.DeleteFunc(st.until, func(p broker.Partition, _ mark) bool { return !s.reads(p.Topic) })
	for p := range st.until {
		st.open(p)
	}
	return st, nil
}

// run takes deliveries until the range has been read or ctx ends, and surveys the partitions at each tick.
func (st *stream) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer st.fetching.Wait()
	defer cancel()
	ticker := time.NewTicker(tick)
	defer ticker.Stop()

	err := st.survey(ctx)
	for err == nil && !st.finished() {
		select {
		case d := <-st.deliveries:
			err = st.take(ctx, d)
		case <-ticker.C:
			err = st.survey(ctx)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err != nil {
		return err
	}
	st.due = true
	return st.flush()
}

// open gives a partition that has appeared a cursor at its start.
func (st *stream) open(p broker.Partition) {
	if st.cursors[p] == nil {
		st.cursors[p] = &cursor{Partition: p, lenient: !anyFits(st.globs, p.Topic)}
		st.moved = true
	}
}

// wants reports whether a cursor has yet to reach the end of the range, which it always has if there is none.
func (st *stream) wants(c *cursor) bool {
	return st.until == nil || c.Offset < st.until[c.Partition].Offset
}

func (st *stream) finished() bool {
	for _, c := range st.cursors {
		if st.wants(c) {
			return false
		}
	}
	return st.until != nil
}

func (st *stream) report(ctx context.Context, err error) {
	if ctx.Err() == nil {
		st.opts.OnError(st.client.Named(err))
	}
}

// lose raises a gap for records of a partition that cannot be read.
func (st *stream) lose(p broker.Partition, why string) {
	st.gaps = append(st.gaps, sources.Gap{Kind: sources.GapHistory, Reason: p.String() + ": " + why})
}

// survey follows the partitions that come and go.
func (st *stream) survey(ctx context.Context) error {
	leaders, err := st.leaders(ctx)
	if err != nil {
		st.report(ctx, err)
		return wait.For(ctx, time.Second)
	}
	st.leaderOf = leaders
	st.due = true
	for p := range leaders {
		st.open(p)
	}
	answering := len(st.cursors) == 0
	for p, c := range st.cursors {
		if c.isTrusted() {
			answering = true
		}
		switch _, exists := leaders[p]; {
		case exists:
			c.missing = time.Time{}
		case c.missing.IsZero():
			c.missing = time.Now()
			c.caughtUp = false
		case time.Since(c.missing) > vanishedAfter && !c.busy:
			st.lose(p, "it was deleted, or may no longer be read")
			delete(st.cursors, p)
			st.moved = true
		}
	}
	st.ask(ctx)
	// Without partitions there are no deliveries, which otherwise give a batch every second.
	wantsBatch := st.moved || len(st.cursors) == 0
	if len(st.gaps) > 0 || (answering && wantsBatch) {
		return st.flush()
	}
	return nil
}

// ask sends a request to each broker that has none.
func (st *stream) ask(ctx context.Context) {
	byLeader := map[int][]cursor{}
	now := time.Now()
	for p, c := range st.cursors {
		leader, exists := st.leaderOf[p]
		isReady := !c.busy && now.After(c.retry) && st.wants(c)
		if exists && isReady && !st.asking[leader] {
			c.busy = true
			byLeader[leader] = append(byLeader[leader], *c)
		}
	}
	for leader, cursors := range byLeader {
		// A broker fills its reply from the first partitions, so they take turns.
		slices.SortFunc(cursors, func(a, b cursor) int { return comparePartitions(a.Partition, b.Partition) })
		first := rand.N(len(cursors))
		inTurn := slices.Concat(cursors[first:], cursors[:first])
		maxBytes := st.fetchBytes
		st.asking[leader] = true
		st.fetching.Go(func() {
			select {
			case st.deliveries <- deliver(ctx, st.client, leader, inTurn, maxBytes):
			case <-ctx.Done():
			}
		})
	}
}

// take moves the cursors over a delivery, asks for the next, and meanwhile decodes this one.
func (st *stream) take(ctx context.Context, d delivery) error {
	delete(st.asking, d.leader)
	st.takeCursors(d)
	failure := d.err
	inflated := 0
	for i := range d.pages {
		size, err := st.advance(&d.pages[i], d.at)
		inflated += size
		failure = cmp.Or(failure, err)
	}
	st.resize(inflated)
	st.ask(ctx)

	slices.SortStableFunc(d.pages, func(a, b broker.Page) int { return startOf(a).Compare(startOf(b)) }) // so a snapshot begins before it ends
	for _, page := range d.pages {
		if err := st.decode(ctx, page); err != nil {
			return err
		}
	}
	var err error
	if len(st.gaps) > 0 || slices.ContainsFunc(d.pages, func(p broker.Page) bool { return p.Err == nil }) {
		err = st.flush()
	}
	if failure != nil {
		st.report(ctx, failure)
	}
	return err
}

// takeCursors adopts the places from which a delivery was fetched, and raises a gap for each that had to be moved.
func (st *stream) takeCursors(d delivery) {
	for i, confirmed := range d.cursors {
		c := st.cursors[confirmed.Partition]
		if d.lost[i] != "" && !c.lenient {
			st.lose(c.Partition, d.lost[i])
		}
		if d.lost[i] == madeAgain { // so the end of the range is no place in it
			delete(st.until, c.Partition)
		}
		if c.mark != confirmed.mark {
			c.mark = confirmed.mark
			st.moved = true
		}
		c.busy = false
		if d.err != nil {
			c.fail()
		}
	}
}

// resize chooses the size of the next requests, given how many bytes the last reply held once it was inflated.
func (st *stream) resize(inflated int) {
	if inflated <= batchBytes/4 && inflated <= st.fetchBytes/2 { // too little to tell
		return
	}
	ideal := max(st.fetchBytes*batchBytes/inflated, minFetchBytes)
	st.fetchBytes = min(ideal, 2*st.fetchBytes, batchBytes)
}

// advance moves a cursor over a page, which it cuts to the range, and returns the size of its records.
func (st *stream) advance(page *broker.Page, at time.Time) (size int, err error) {
	c := st.cursors[page.Partition]
	if page.Err != nil {
		c.fail()
		page.Records = nil
		if errors.Is(page.Err, kafkago.OffsetOutOfRange) { // the next request finds out why
			return 0, nil
		}
		return 0, page.Err
	}
	if st.until != nil {
		page.Next = max(min(page.Next, st.until[c.Partition].Offset), c.Offset)
		page.Records = slices.DeleteFunc(page.Records, func(r broker.Record) bool { return r.Offset >= page.Next })
	}
	if page.Skipped != nil {
		st.lose(c.Partition, page.Skipped.Error())
	} else if page.Next-c.Offset != int64(len(page.Records)) && !c.lenient {
		st.lose(c.Partition, "records were compacted away before they were read")
	}
	if page.Next != c.Offset {
		c.mark = mark{Offset: page.Next}
		st.moved = true
	}
	if n := len(page.Records); n > 0 {
		c.asOf = page.Records[n-1].Time
		if page.Records[n-1].Offset == c.Offset-1 {
			c.Last = fingerprint(page.Records[n-1])
		}
	}
	c.answered = at
	c.caughtUp = page.Next >= page.End
	if c.caughtUp {
		c.asOf = at
		c.lenient = false
	}
	for _, r := range page.Records {
		size += len(r.Key) + len(r.Value)
	}
	return size, nil
}

// decode makes one gap of the records of a page that cannot be read.
func (st *stream) decode(ctx context.Context, page broker.Page) error {
	var first string
	unread := 0
	for _, r := range page.Records {
		if r.Void {
			continue
		}
		if r.Offset == 0 {
			st.decoder.Open(func() bool { return st.opensTopic(ctx, page.Partition, r) })
		}
		if err := st.decoder.Add(r.Key, r.Value); err != nil {
			unread++
			if first == "" {
				first = fmt.Sprintf("the record at offset %d cannot be read: %v", r.Offset, err)
			}
		}
		if st.decoder.Full() { // with no position, since the cursors have passed the whole page
			if err := st.emit(st.decoder.Take()); err != nil {
				return err
			}
		}
	}
	if unread > 1 {
		first += fmt.Sprintf("; nor can %d after it", unread-1)
	}
	if unread > 0 {
		st.lose(page.Partition, first)
	}
	return nil
}

// startOf returns the time of a page's first record, or the zero time.
func startOf(page broker.Page) time.Time {
	if len(page.Records) == 0 {
		return time.Time{}
	}
	return page.Records[0].Time
}

// opensTopic reports whether the first record of a partition is known to be the first of its whole topic.
func (st *stream) opensTopic(ctx context.Context, in broker.Partition, first broker.Record) bool {
	for other := range st.leaderOf {
		if other.Topic != in.Topic || other == in {
			continue
		}
		page, err := st.client.FetchOne(ctx, broker.Request{From: []broker.Place{{Partition: other}}, MaxBytes: 1})
		if err != nil { // as it is if the partition's first records have expired
			return false
		}
		if page.End > 0 && startOf(page).Before(first.Time) {
			return false
		}
	}
	return true
}

// flush emits what has been decoded, as of the partition that is furthest behind.
// The batch has a position only if a cursor has moved and one is due.
func (st *stream) flush() error {
	b := st.decoder.Take()
	b.Gaps = append(b.Gaps, st.gaps...)
	st.gaps = nil
	b.AsOf = time.Now()
	b.CaughtUp = true
	for _, c := range st.cursors {
		if st.wants(c) {
			b.CaughtUp = b.CaughtUp && c.caughtUp && c.isTrusted()
			if c.asOf.Before(b.AsOf) { // the zero time, while one has not been read at all
				b.AsOf = c.asOf
			}
		}
	}
	if st.moved && st.due {
		at := position{map[broker.Partition]mark{}, st.opts.Topics}
		for p, c := range st.cursors {
			at.marks[p] = c.mark
		}
		b.Position = at.encode()
		st.moved = false
		st.due = false
	}
	return st.emit(b)
}
