package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/fetch"
)

// A Record is one of a partition's.
type Record struct {
	Offset     int64
	Time       time.Time
	Key, Value []byte
	Headers    []kafkago.Header
	// Epoch is that of the partition's leader when the record was appended.
	Epoch int32
	// Void says that it only takes up its offset: it ends a transaction, or is of one that was aborted.
	Void bool
}

// A Place is an offset in a partition.
type Place struct {
	Partition
	Offset int64
}

// A Request asks one broker for the records from some places on.
type Request struct {
	From      []Place
	Isolation Isolation
	// MaxBytes bounds the reply as it is stored, but for one batch of records.
	MaxBytes int
	// Patience is how long to wait if there are none.
	Patience time.Duration
}

// A Page is the answer for one partition.
type Page struct {
	Partition
	Records []Record
	// Next is where to read on, and End where the records end that may be read.
	Next, End int64
	// Skipped says why a batch of records before Next was left out, and SkippedTo is where that ends.
	Skipped   error
	SkippedTo int64
	Err       error
}

// Fetch returns a Page for each partition. They must all have one leader.
func (c *Client) Fetch(ctx context.Context, r Request) ([]Page, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	request := &fetch.Request{
		ReplicaID: -1, SessionID: -1, SessionEpoch: -1, IsolationLevel: int8(r.Isolation),
		MaxWaitTime: int32(r.Patience.Milliseconds()), MinBytes: 1, MaxBytes: int32(r.MaxBytes),
	}
	from := make(map[Partition]int64, len(r.From))
	for _, p := range r.From {
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != p.Topic {
			request.Topics = append(request.Topics, fetch.RequestTopic{Topic: p.Topic})
		}
		t := &request.Topics[len(request.Topics)-1]
		t.Partitions = append(t.Partitions, fetch.RequestPartition{
			Partition: int32(p.ID), CurrentLeaderEpoch: -1, FetchOffset: p.Offset, LogStartOffset: -1, PartitionMaxBytes: request.MaxBytes,
		})
		from[p.Partition] = p.Offset
	}
	message, err := c.Transport.RoundTrip(ctx, c.Addr, request)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", r.From[0].Topic, err)
	}
	reply, room := message.(*FetchReply), maxInflated
	var pages []Page
	for _, t := range reply.Topics {
		for _, p := range t.Partitions {
			page := Page{Partition: Partition{t.Topic, int(p.Partition)}, End: p.HighWatermark}
			page.Next = from[page.Partition]
			if r.Isolation == Committed {
				page.End = p.LastStableOffset
			}
			if err := failure(p.ErrorCode); err != nil {
				page.Err = fmt.Errorf("read %s: %w", page.Partition, err)
			} else {
				page.read(p, &room)
			}
			pages = append(pages, page)
		}
	}
	if len(pages) == 0 && reply.ThrottleTimeMs > 0 {
		return nil, fmt.Errorf("read %s: the broker holds it back for %d ms, since the worker is over a quota; raise its consumer_byte_rate or request_percentage",
			r.From[0].Topic, reply.ThrottleTimeMs)
	}
	if len(pages) != len(r.From) {
		return nil, fmt.Errorf("read %s: %w", r.From[0].Topic, cmp.Or(failure(reply.ErrorCode), error(protocol.ErrNoPartition)))
	}
	return pages, nil
}

// FetchOne is Fetch for one place, whose failure is its error.
func (c *Client) FetchOne(ctx context.Context, r Request) (Page, error) {
	pages, err := c.Fetch(ctx, r)
	if err != nil {
		return Page{}, err
	}
	return pages[0], pages[0].Err
}

func failure(code int16) error {
	if code == 0 {
		return nil
	}
	return kafkago.Error(code)
}

func begunBy(producer, offset int64) func(fetch.ResponseTransaction) bool {
	return func(t fetch.ResponseTransaction) bool { return t.ProducerID == producer && t.FirstOffset <= offset }
}

// read takes batches while there is room. One that cannot be read even with all the room is skipped.
func (p *Page) read(in PartitionReply, room *int) {
	aborted := in.AbortedTransactions
	for b, rest := cutBatch(in.Batches); b != nil && *room >= 0; b, rest = cutBatch(rest) {
		alone, records, err := *room == maxInflated, []Record(nil), errOldFormat
		if b.current() {
			records, err = b.records(room)
		}
		switch {
		case errors.Is(err, errTooLarge) && !alone:
			return
		case err != nil:
			p.Skipped = fmt.Errorf("the batch of records at offset %d cannot be read: %w", b.first(), err)
			p.SkippedTo = b.end()
		case b.attributes().Control():
			aborted = slices.DeleteFunc(aborted, begunBy(b.producer(), b.first()))
		}
		for _, r := range records {
			r.Void = b.attributes().Control() || b.attributes().Transactional() && slices.ContainsFunc(aborted, begunBy(b.producer(), b.first()))
			if r.Offset >= p.Next { // a batch may start before the place that was asked for
				p.Records = append(p.Records, r)
			}
		}
		p.Next = max(p.Next, b.end())
	}
}
