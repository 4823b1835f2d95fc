package broker

import (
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
	topic := r.From[0].Topic
	message, err := c.Transport.RoundTrip(ctx, c.Addr, r.message())
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", topic, err)
	}
	reply, ok := message.(*FetchReply)
	if !ok {
		return nil, fmt.Errorf("read %s: kafka-go has given a %T; this build has a version of it that the worker does not support", topic, message)
	}

	pages := r.pagesOf(reply)
	switch {
	case len(pages) == len(r.From):
		return pages, nil
	case len(pages) == 0 && reply.ThrottleTimeMs > 0:
		return nil, fmt.Errorf("read %s: the broker holds it back for %d ms, since the worker is over a quota; raise its consumer_byte_rate or request_percentage",
			topic, reply.ThrottleTimeMs)
	case reply.ErrorCode != 0:
		return nil, fmt.Errorf("read %s: %w", topic, failure(reply.ErrorCode))
	default:
		return nil, fmt.Errorf("read %s: %w", topic, protocol.ErrNoPartition)
	}
}

// message returns r as Kafka takes it.
func (r Request) message() *fetch.Request {
	const none = -1
	message := &fetch.Request{
		ReplicaID:      none,
		SessionID:      none,
		SessionEpoch:   none,
		IsolationLevel: int8(r.Isolation),
		MaxWaitTime:    int32(r.Patience.Milliseconds()),
		MinBytes:       1,
		MaxBytes:       int32(r.MaxBytes),
	}
	var topic *fetch.RequestTopic
	for _, place := range r.From {
		if topic == nil || topic.Topic != place.Topic {
			message.Topics = append(message.Topics, fetch.RequestTopic{Topic: place.Topic})
			topic = &message.Topics[len(message.Topics)-1]
		}
		topic.Partitions = append(topic.Partitions, fetch.RequestPartition{
			Partition:          int32(place.ID),
			CurrentLeaderEpoch: none,
			FetchOffset:        place.Offset,
			LogStartOffset:     none,
			PartitionMaxBytes:  message.MaxBytes,
		})
	}
	return message
}

// pagesOf reads the answer for each partition. Their records together take at most maxInflated bytes.
func (r Request) pagesOf(reply *FetchReply) (pages []Page) {
	offsets := make(map[Partition]int64, len(r.From))
	for _, place := range r.From {
		offsets[place.Partition] = place.Offset
	}
	room := maxInflated
	for _, topic := range reply.Topics {
		for _, answer := range topic.Partitions {
			partition := Partition{topic.Topic, int(answer.Partition)}
			page := Page{Partition: partition, Next: offsets[partition], End: answer.HighWatermark}
			if r.Isolation == Committed {
				page.End = answer.LastStableOffset
			}
			if err := failure(answer.ErrorCode); err != nil {
				page.Err = fmt.Errorf("read %s: %w", partition, err)
			} else {
				page.read(answer, &room)
			}
			pages = append(pages, page)
		}
	}
	return pages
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

// read takes batches while there is room. One that cannot be read even with all the room is skipped.
func (p *Page) read(answer PartitionReply, room *int) {
	aborted := abortedTransactions(answer.AbortedTransactions)
	for b, rest := cutBatch(answer.Batches); b != nil && *room >= 0; b, rest = cutBatch(rest) {
		hadAllRoom := *room == maxInflated
		records, err := b.records(room)
		if errors.Is(err, errTooLarge) && !hadAllRoom {
			return // the next fetch starts with it
		}
		if err != nil {
			p.Skipped = fmt.Errorf("the batch of records at offset %d cannot be read: %w", b.first(), err)
			p.SkippedTo = b.end()
		} else {
			p.add(records, aborted.voids(b))
		}
		p.Next = max(p.Next, b.end())
	}
}

func (p *Page) add(records []Record, void bool) {
	for _, r := range records {
		if r.Offset >= p.Next { // a batch may start before the place that was asked for
			r.Void = void
			p.Records = append(p.Records, r)
		}
	}
}

// abortedTransactions are those of a reply whose ends have not been read yet.
type abortedTransactions []fetch.ResponseTransaction

// voids reports whether a batch ends a transaction, or belongs to an aborted one. It must be given the batches in order.
func (aborted *abortedTransactions) voids(b batch) bool {
	holdsBatch := func(t fetch.ResponseTransaction) bool {
		return t.ProducerID == b.producer() && t.FirstOffset <= b.first()
	}
	if b.attributes().Control() {
		*aborted = slices.DeleteFunc(*aborted, holdsBatch)
		return true
	}
	return b.attributes().Transactional() && slices.ContainsFunc(*aborted, holdsBatch)
}
