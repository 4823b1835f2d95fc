package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/queue/wire"
)

// A share is the queue.Share that one generation of a cache's group gave this worker.
type share struct {
	*Backend
	cache      string
	generation *kafkago.Generation
	// seals is nil for a reader that saves no progress.
	seals *seals
}

func (s share) Partitions() (ids []int) {
	for _, a := range s.generation.Assignments[s.invalidations] {
		ids = append(ids, a.ID)
	}
	return ids
}

func (s share) Resume(ctx context.Context, partition int) (p queue.Progress, lost string, err error) {
	err = s.retry(ctx, func() error {
		saved, spans, err := s.progress(ctx, s.cache, partition)
		if err != nil {
			return err
		}
		p, lost = resume(partition, saved[partition].Progress, spans[partition])
		known := s.seals.get(partition)
		last := cmp.Or(known, saved[partition].Last)
		if lost == "" {
			err = s.confirm(ctx, s.invalidations, partition, last)
		}
		if errors.Is(err, errEndLost) {
			lost = errEndLost.Error()
			p, err = s.goBack(ctx, partition, p, last)
		}
		if err != nil {
			return err
		}
		if lost != "" {
			last = seal{}
		}
		s.seals.replace(partition, known, last)
		return nil
	})
	return p, s.inPartition(partition, lost), err
}

// clockSlack allows for the clocks of those who write to the topic.
const clockSlack = 10 * time.Minute

// goBack moves progress before all the records that may have been appended since one that is lost.
func (s share) goBack(ctx context.Context, partition int, p queue.Progress, lost seal) (queue.Progress, error) {
	offset, _, err := s.Seek(ctx, partition, time.UnixMilli(lost.Time).Add(-clockSlack))
	p.Done = min(p.Done, offset)
	p.First = min(p.First, offset)
	return p, err
}

func (s share) inPartition(partition int, lost string) string {
	if lost == "" {
		return ""
	}
	return fmt.Sprintf("partition %d of %s: %s", partition, s.invalidations, lost)
}

const expired = "records expired before they were applied"

// resume moves saved progress to what a partition holds, and says why if that passes over records.
func resume(partition int, saved queue.Progress, held broker.Span) (_ queue.Progress, lost string) {
	switch {
	case saved.Done < 0 && partition > 0 && held.First == 0: // it was added later
	case saved.Done < 0:
		lost = "the group's offsets are gone: the topic was made anew, or nobody consumed it for too long"
	case saved.Done < held.First:
		lost = expired
	case saved.First > held.End:
		lost = "it ends before the group's offset: it was made anew, or a broker lost records"
	default:
		return saved, ""
	}
	saved.Done = held.First
	saved.First = held.First
	return saved, lost
}

func (s share) Read(ctx context.Context, partition int, from int64) (queue.Page, error) {
	fetched, err := s.fetchDeletes(ctx, partition, from)
	if errors.Is(err, kafkago.OffsetOutOfRange) {
		if spans, _ := s.spans(ctx, s.invalidations, partition); from < spans[partition].First { // else err says enough
			return queue.Page{Next: spans[partition].First, Lost: s.inPartition(partition, expired)}, nil
		}
	}
	if err == nil && s.seals != nil {
		last := s.seals.get(partition)
		var next seal
		next, err = s.advance(ctx, last, fetched)
		s.seals.replace(partition, last, next)
	}
	if err != nil {
		return queue.Page{}, s.client.Named(err)
	}
	page := queue.Page{Next: fetched.Next}
	if int64(len(fetched.Records)) != fetched.Next-from {
		page.Lost = s.inPartition(partition, "it lacks records; it must not be compacted")
	}
	for _, r := range fetched.Records {
		cache := cacheOf(r)
		isOurs := cache == "" || cache == s.cache || slices.Contains(s.formerly[s.cache], cache)
		if isOurs && !r.Void {
			page.Records = append(page.Records, s.decode(r))
		}
	}
	return page, nil
}

func (s share) End(ctx context.Context, partition int) (int64, error) {
	spans, err := s.spans(ctx, s.invalidations, partition)
	return spans[partition].End, s.client.Named(err)
}

func (s share) decode(r broker.Record) queue.Record {
	deletes, committed, err := wire.ReadRecord(r.Value)
	if err == nil && cacheOf(r) == "" {
		err = errors.New("it has no header that names its cache")
	}
	if err != nil {
		return queue.Record{Offset: r.Offset, Raw: r.Value, Unreadable: fmt.Errorf("a record of %s cannot be read: %w", s.invalidations, err)}
	}
	return queue.Record{Offset: r.Offset, Committed: committed, Deletes: deletes}
}

func (s share) Seek(ctx context.Context, partition int, since time.Time) (offset int64, whole bool, err error) {
	spans, err := s.spans(ctx, s.invalidations, partition)
	if err != nil {
		return 0, false, s.client.Named(err)
	}
	held := spans[partition]
	id := broker.Partition{Topic: s.invalidations, ID: partition}
	offsets, err := s.client.OffsetsAt(ctx, []broker.Partition{id}, since)
	offset = offsets[id]
	if offset < 0 {
		offset = held.End
	}
	return offset, offset > held.First || held.First == 0, s.client.Named(err)
}

func (s share) Save(ctx context.Context, progress map[int]queue.Progress) error {
	sealed := map[int]storedProgress{}
	for partition, p := range progress {
		sealed[partition] = storedProgress{Progress: p, Last: s.seals.get(partition)}
	}
	return s.commit(ctx, s.cache, s.generation, sealed)
}
