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
	batchBytes, minFetchBytes = 1 << 20, 16 << 10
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

// Stream implements sources.Source. It gives changes as soon as their records are committed,
// which may be before the database shows them to readers.
func (s *Source) Stream(ctx context.Context, r sources.Range, emit func(sources.Batch) error) error {

	st, err := s.newStream(ctx, r, emit)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer st.fetching.Wait()
	defer cancel()
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for err = st.survey(ctx); err == nil && !st.finished(); {
		select {
		case d := <-st.deliveries:
			err = st.take(ctx, d)
		case <-ticker.C:
			err = st.survey(ctx)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err == nil {
		st.due = true
		err = st.flush()
	}
	return err
}

func (s *Source) newStream(ctx context.Context, r sources.Range, emit func(sources.Batch) error) (*stream, error) {
	err := wait.Retry(ctx, s.opts.OnError, func() (err error) {
		if r.From.IsZero() {
			r.From, err = s.Locate(ctx, sources.Target{})
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	from, err := decodePosition(r.From)
	if err != nil {
		return nil, err
	}
	st := &stream{
		Source: s, emit: emit, globs: from.globs, cursors: map[broker.Partition]*cursor{}, moved: true,
		asking: map[int]bool{}, deliveries: make(chan delivery), fetchBytes: minFetchBytes,
	}
	for p, m := range from.marks {
		if s.reads(p.Topic) {
			st.cursors[p] = &cursor{Partition: p, mark: m}
		}
	}
	if !r.Until.IsZero() {
		until, err := decodePosition(r.Until)
		if err != nil {
			return nil, err
		}
		st.until = until.marks
		maps.DeleteFunc(st.until, func(p broker.Partition, _ mark) bool { return !s.reads(p.Topic) })
	}
	for p := range st.until {
		st.open(p)
	}
	st.decoder, err = s.newDecoder(s.opts.Watches)
	return st, err
}

// open gives a partition that has appeared a cursor at its start.
func (st *stream) open(p broker.Partition) {
	if st.cursors[p] == nil {
		st.cursors[p], st.moved = &cursor{Partition: p, lenient: !anyFits(st.globs, p.Topic)}, true
	}
}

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
	st.leaderOf, st.due = leaders, true
	for p := range leaders {
		st.open(p)
	}
	answering := len(st.cursors) == 0
	for p, c := range st.cursors {
		answering = answering || time.Since(c.answered) < trusted
		switch _, exists := leaders[p]; {
		case exists:
			c.missing = time.Time{}
		case c.missing.IsZero():
			c.missing, c.caughtUp = time.Now(), false
		case time.Since(c.missing) > vanishedAfter && !c.busy:
			st.lose(p, "it was deleted, or may no longer be read")
			delete(st.cursors, p)
			st.moved = true
		}
	}
	st.ask(ctx)
	if len(st.gaps) > 0 || answering && (st.moved || len(st.cursors) == 0) {
		return st.flush()
	}
	return nil
}

// ask sends a request to each broker that has none.
func (st *stream) ask(ctx context.Context) {
	shares, now := map[int][]cursor{}, time.Now()
	for p, c := range st.cursors {
		if leader, exists := st.leaderOf[p]; exists && !st.asking[leader] && !c.busy && st.wants(c) && now.After(c.retry) {
			c.busy = true
			shares[leader] = append(shares[leader], *c)
		}
	}
	for leader, share := range shares {
		// A broker fills its reply from the first partitions, so they take turns.
		slices.SortFunc(share, func(a, b cursor) int { return comparePartitions(a.Partition, b.Partition) })
		first, size := rand.N(len(share)), st.fetchBytes
		st.asking[leader] = true
		st.fetching.Go(func() {
			select {
			case st.deliveries <- st.deliver(ctx, leader, slices.Concat(share[first:], share[:first]), size):
			case <-ctx.Done():
			}
		})
	}
}

// take moves the cursors over a delivery, asks for the next, and meanwhile decodes this one.
func (st *stream) take(ctx context.Context, d delivery) error {
	delete(st.asking, d.leader)
	for i, confirmed := range d.cursors {
		c := st.cursors[confirmed.Partition]
		if d.lost[i] != "" && !c.lenient {
			st.lose(c.Partition, d.lost[i])
		}
		if d.lost[i] == madeAgain && st.until != nil { // so the end of the range is no place in it
			delete(st.until, c.Partition)
		}
		st.moved = st.moved || c.mark != confirmed.mark
		c.mark, c.busy = confirmed.mark, false
		if d.err != nil {
			c.fail()
		}
	}
	inflated, failure := 0, d.err
	for i := range d.pages {
		size, err := st.advance(&d.pages[i], d.at)
		inflated, failure = inflated+size, cmp.Or(failure, err)
	}
	if inflated > batchBytes/4 || inflated > st.fetchBytes/2 {
		st.fetchBytes = min(max(st.fetchBytes*batchBytes/inflated, minFetchBytes), 2*st.fetchBytes, batchBytes)
	}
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

func (c *cursor) fail() {
	c.answered = time.Time{}
	c.retry = time.Now().Add(time.Second)
	c.caughtUp = false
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
		c.mark, st.moved = mark{Offset: page.Next}, true
	}
	if n := len(page.Records); n > 0 {
		c.asOf = page.Records[n-1].Time
		if page.Records[n-1].Offset == c.Offset-1 {
			c.Last = fingerprint(page.Records[n-1])
		}
	}
	c.answered, c.caughtUp = at, page.Next >= page.End
	if c.caughtUp {
		c.asOf, c.lenient = at, false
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

func (st *stream) flush() error {
	b := st.decoder.Take()
	b.Gaps, st.gaps = append(b.Gaps, st.gaps...), nil
	b.AsOf, b.CaughtUp = time.Now(), true
	for _, c := range st.cursors {
		if st.wants(c) {
			b.CaughtUp = b.CaughtUp && c.caughtUp && time.Since(c.answered) < trusted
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
