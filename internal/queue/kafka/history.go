package kafka

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/queue"
)

// Since implements queue.History.
func (q *topicQueue) Since(ctx context.Context, cache string, since time.Time, visit func(queue.Record) error) (whole bool, _ error) {
	s := share{Backend: q.Backend, cache: cache}
	partitions, err := s.partitions(ctx, s.invalidations)
	if err != nil {
		return false, err
	}
	whole = true
	for partition := range partitions {
		complete, err := s.visitSince(ctx, partition, since, visit)
		if err != nil {
			return false, err
		}
		whole = whole && complete
	}
	return whole, nil
}

func (s share) visitSince(ctx context.Context, partition int, since time.Time, visit func(queue.Record) error) (whole bool, _ error) {
	offset, whole, err := s.Seek(ctx, partition, since)
	if err != nil {
		return false, err
	}
	end, err := s.End(ctx, partition)
	if err != nil {
		return false, err
	}
	complete, err := s.visitBetween(ctx, partition, offset, end, visit)
	return whole && complete, err
}

// visitBetween visits the records from one offset up to another, and reports whether none of them is missing.
func (s share) visitBetween(ctx context.Context, partition int, from, to int64, visit func(queue.Record) error) (whole bool, _ error) {
	whole = true
	for from < to {
		page, err := s.Read(ctx, partition, from)
		if err != nil {
			return false, err
		}
		for _, record := range page.Records {
			if record.Offset >= to {
				break
			}
			if err := visit(record); err != nil {
				return false, err
			}
		}
		whole = whole && page.Lost == ""
		from = page.Next
	}
	return whole, nil
}

// Backwards implements queue.History. Kafka can only be read forwards, so it takes ever longer stretches, each before the last.
func (q *topicQueue) Backwards(ctx context.Context, cache string, visit func(partition int, r queue.Record)) error {
	spans, err := q.allSpans(ctx)
	if missing(err) {
		return nil
	}
	if err != nil {
		return q.client.Named(err)
	}
	s := share{Backend: q.Backend, cache: cache}
	var readers errgroup.Group
	var visiting sync.Mutex
	for partition, span := range spans {
		readers.Go(func() error {
			length := int64(8)
			for to := span.End; to > span.First; {
				from := max(to-length, span.First)
				_, err := s.visitBetween(ctx, partition, from, to, func(r queue.Record) error {
					visiting.Lock()
					defer visiting.Unlock()
					visit(partition, r)
					return nil
				})
				if err != nil {
					return err
				}
				to = from
				length *= 2
			}
			return nil
		})
	}
	return readers.Wait()
}
