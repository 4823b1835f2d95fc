package kafka

import (
	"context"
	"time"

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
	for offset < end {
		page, err := s.Read(ctx, partition, offset)
		if err != nil {
			return false, err
		}
		for _, record := range page.Records {
			if err := visit(record); err != nil {
				return false, err
			}
		}
		whole = whole && page.Lost == ""
		offset = page.Next
	}
	return whole, nil
}
