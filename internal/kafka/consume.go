package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/invalidator/invalidator/internal/pause"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/watermark"
	"github.com/invalidator/invalidator/internal/wire"
	"github.com/invalidator/invalidator/retry"
)

// Consume implements queue.Queue. An offset is committed only once the last
// delete of its record is done, so whoever gets the partition next repeats what
// was pending.
func (q *Queue) Consume(ctx context.Context, cache string, c queue.Consumer) error {
	// The count is always read before the join, so no new partition is missed.
	var partitions int
	if err := q.persist(ctx, func() (err error) { partitions, err = q.partitions(ctx, q.invalidations); return err }); err != nil {
		return err
	}
	config := kafkago.ConsumerGroupConfig{ID: q.applyGroup(cache), Topics: []string{q.invalidations}, HeartbeatInterval: time.Second}
	return q.eachGeneration(ctx, config, func(generation *kafkago.Generation) {
		s := &share{Queue: q, cache: cache, consumer: c, generation: generation, known: &partitions, readers: map[int]*reader{}}
		ended := make(chan struct{})
		generation.Start(func(member context.Context) {
			defer close(ended)
			s.run(ctx, member)
		})
		<-ended
	}, func() {})
}

// A share is the partitions that one generation of a group gave this replica.
type share struct {
	*Queue
	cache      string
	consumer   queue.Consumer
	generation *kafkago.Generation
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
func (s *share) run(ctx, member context.Context) {
	reading, stop := context.WithCancel(ctx)
	defer context.AfterFunc(member, stop)()
	var wg sync.WaitGroup
	s.consumer.Assigned()
	for _, a := range s.generation.Assignments[s.invalidations] {
		r := &reader{}
		r.done.Store(&watermark.Tracker[int64]{})
		s.readers[a.ID] = r
		wg.Go(func() { _ = s.persist(reading, func() error { return s.read(reading, a.ID, r) }) }) // only ctx ends it
	}
	for pause.For(reading, time.Second) == nil {
		s.save(reading)
		if count, err := s.partitions(reading, s.invalidations); (err == nil || missing(err)) && count != *s.known {
			*s.known = count
			break
		}
	}
	stop()
	wg.Wait()

	if ctx.Err() != nil {
		// Other replicas would repeat what is pending, and should not wait long for it.
		grace := s.opts.Grace
		if len(s.readers) < *s.known {
			grace = min(grace, time.Second)
		}
		finishing, cancel := context.WithTimeout(member, grace)
		defer cancel()
		_ = pause.Until(finishing, 10*time.Millisecond, func() (bool, error) { return s.pending.Load() == 0, nil })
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
	if err := s.commit(ctx, s.cache, s.generation, offsets); err != nil {
		s.opts.Logger.Debug("offsets were not saved; their deletes may be repeated", "cache", s.cache, "error", err)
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
	committed, spans, err := s.progress(ctx, s.cache, partition)
	if err != nil {
		return err
	}
	next, lost := resume(partition, committed[partition], spans[partition])
	if lost != "" {
		s.consumer.Lost(fmt.Sprintf("partition %d of %s: %s", partition, s.invalidations, lost), done.Add())
	}
	for done.Mark(next); ; {
		records, _, err := s.fetch(ctx, s.invalidations, partition, next, callTimeout/2)
		if err != nil {
			return err
		}
		for _, record := range records {
			if record.offset != next {
				s.consumer.Lost(fmt.Sprintf("partition %d of %s lacks records; it must not be compacted", partition, s.invalidations), done.Add())
			}
			if err := s.apply(ctx, record, done); err != nil {
				return err
			}
			next = record.offset + 1
			done.Mark(next)
		}
	}
}

// resume returns where to read on, and why records were lost if they were.
func resume(partition int, committed int64, held span) (next int64, lost string) {
	switch {
	case committed < 0 && partition > 0 && held.first == 0: // it was added later
		return held.first, ""
	case committed < 0:
		return held.first, "the group's offsets are gone: the topic was made anew, or nobody consumed it for too long"
	case committed < held.first:
		return held.first, "records expired before they were applied"
	case committed > held.end:
		return held.first, "it ends before the group's offset: it was made anew, or a broker lost records"
	}
	return committed, ""
}

func (s *share) apply(ctx context.Context, r record, done *watermark.Tracker[int64]) error {
	if r.cache != "" && r.cache != s.cache {
		return nil
	}
	deletes, committed, err := wire.ReadRecord(r.value)
	if err == nil && r.cache == "" {
		err = errors.New("it has no header that names its cache")
	}
	if err != nil {
		s.consumer.Unreadable(r.value, fmt.Errorf("a record of %s cannot be read: %w", s.invalidations, err), done.Add())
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
