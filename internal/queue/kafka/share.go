package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/queue/watermark"
	"github.com/invalidator/invalidator/internal/queue/wire"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/retry"
)

// A feed is all that a share needs of Kafka.
type feed interface {
	countPartitions(ctx context.Context) (int, error)
	// locate returns the group's offset in a partition, or -1, and what the partition holds.
	locate(ctx context.Context, partition int) (committed int64, held broker.Span, err error)
	// next returns some records from an offset on, and waits a while if there are none.
	next(ctx context.Context, partition int, from int64) ([]broker.Record, error)
	// save commits offsets, by partition.
	save(ctx context.Context, offsets map[int]int64) error
	// retry repeats try until it succeeds or ctx ends.
	retry(ctx context.Context, try func() error) error
}

// A share is the partitions that one generation of a group gave this worker.
type share struct {
	feed         feed
	topic, cache string
	// formerly are earlier names of the cache.
	formerly []string
	consumer queue.Consumer
	grace    time.Duration
	logger   *slog.Logger

	// known is how many partitions there were before the generation began.
	known   *int
	readers map[int]*reader
	// pending counts the jobs that the consumer has not finished.
	pending atomic.Int64
}

// A reader is one partition's progress since it last found its place.
type reader struct {
	done      atomic.Pointer[watermark.Tracker[int64]]
	committed *int64
}

// run returns when the worker stops, the generation ends, or it should end.
func (s *share) run(ctx, membership context.Context) {
	reading, stop := context.WithCancel(ctx)
	defer context.AfterFunc(membership, stop)()
	var wg sync.WaitGroup
	s.consumer.Assigned()
	for partition, r := range s.readers {
		r.done.Store(&watermark.Tracker[int64]{})
		wg.Go(func() { _ = s.feed.retry(reading, func() error { return s.read(reading, partition, r) }) }) // only ctx ends it
	}
	for wait.For(reading, time.Second) == nil {
		s.save(reading)
		if count, err := s.feed.countPartitions(reading); (err == nil || missing(err)) && count != *s.known {
			*s.known = count
			break
		}
	}
	stop()
	wg.Wait()

	if ctx.Err() != nil {
		// Other workers would repeat what is pending, and should not wait long for it.
		grace := s.grace
		if len(s.readers) < *s.known {
			grace = min(grace, time.Second)
		}
		finishing, cancel := context.WithTimeout(membership, grace)
		defer cancel()
		_ = wait.Until(finishing, 10*time.Millisecond, func() (bool, error) { return s.pending.Load() == 0, nil })
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	s.save(last)
}

func (s *share) save(ctx context.Context) {
	offsets := map[int]int64{}
	marks := map[*reader]*int64{}
	for p, r := range s.readers {
		if safe := r.done.Load().Safe(); safe != nil && safe != r.committed {
			offsets[p], marks[r] = *safe, safe
		}
	}
	if err := s.feed.save(ctx, offsets); err != nil {
		s.logger.Debug("offsets were not saved; their deletes may be repeated", "cache", s.cache, "error", err)
		return
	}
	for r, mark := range marks {
		r.committed = mark
	}
}

// read follows a partition until an error. Each call starts from the committed
// offset and trusts nothing from before: the topic may be another one now.
func (s *share) read(ctx context.Context, partition int, r *reader) error {
	done := &watermark.Tracker[int64]{}
	r.done.Store(done)
	defer func() {
		if ctx.Err() == nil {
			r.done.Store(&watermark.Tracker[int64]{})
		}
	}()
	committed, held, err := s.feed.locate(ctx, partition)
	if err != nil {
		return err
	}
	next, lost := resume(partition, committed, held)
	if lost != "" {
		s.consumer.Lost(fmt.Sprintf("partition %d of %s: %s", partition, s.topic, lost), done.Add())
	}
	done.Mark(next)
	for {
		records, err := s.feed.next(ctx, partition, next)
		if err != nil {
			return err
		}
		for _, record := range records {
			if record.Offset != next {
				s.consumer.Lost(fmt.Sprintf("partition %d of %s lacks records; it must not be compacted", partition, s.topic), done.Add())
			}
			if err := s.apply(ctx, record, done); err != nil {
				return err
			}
			next = record.Offset + 1
			done.Mark(next)
		}
	}
}

// resume returns where to read on, and why records were lost if they were.
func resume(partition int, committed int64, held broker.Span) (next int64, lost string) {
	switch {
	case committed < 0 && partition > 0 && held.First == 0: // it was added later
		return held.First, ""
	case committed < 0:
		return held.First, "the group's offsets are gone: the topic was made anew, or nobody consumed it for too long"
	case committed < held.First:
		return held.First, "records expired before they were applied"
	case committed > held.End:
		return held.First, "it ends before the group's offset: it was made anew, or a broker lost records"
	}
	return committed, ""
}

func (s *share) apply(ctx context.Context, r broker.Record, done *watermark.Tracker[int64]) error {
	cache := cacheOf(r)
	if r.Void || cache != "" && cache != s.cache && !slices.Contains(s.formerly, cache) {
		return nil
	}
	deletes, committed, err := wire.ReadRecord(r.Value)
	if err == nil && cache == "" {
		err = errors.New("it has no header that names its cache")
	}
	if err != nil {
		s.consumer.Unreadable(r.Value, fmt.Errorf("a record of %s cannot be read: %w", s.topic, err), done.Add())
		return nil
	}
	finish := done.Add()
	s.pending.Add(1)
	err = s.consumer.Submit(ctx, retry.Job{Deletes: deletes, Committed: committed, Done: func() {
		finish()
		s.pending.Add(-1)
	}})
	if err != nil {
		s.pending.Add(-1)
	}
	return err
}
