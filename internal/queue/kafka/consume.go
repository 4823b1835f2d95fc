package kafka

import (
	"context"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/internal/queue"
)

// Consume implements queue.Queue. An offset is committed only once the last
// delete of its record is done, so whoever gets the partition next repeats what
// was pending.
func (q *topicQueue) Consume(ctx context.Context, cache string, c queue.Consumer) error {
	// The count is always read before the join, so no new partition is missed.
	var partitions int
	if err := q.retry(ctx, func() (err error) { partitions, err = q.partitions(ctx, q.invalidations); return err }); err != nil {
		return err
	}
	config := kafkago.ConsumerGroupConfig{ID: q.applyGroup(cache), Topics: []string{q.invalidations}, HeartbeatInterval: time.Second}
	return q.eachGeneration(ctx, config, func(generation *kafkago.Generation) {
		s := &share{
			feed: member{q.Backend, cache, generation}, topic: q.invalidations, cache: cache, formerly: q.formerly[cache], consumer: c,
			grace: q.opts.Grace, logger: q.opts.Logger, known: &partitions, readers: map[int]*reader{},
		}
		for _, a := range generation.Assignments[q.invalidations] {
			s.readers[a.ID] = &reader{}
		}
		ended := make(chan struct{})
		generation.Start(func(membership context.Context) {
			defer close(ended)
			s.run(ctx, membership)
		})
		<-ended
	}, func() {})
}

// A member is the feed of one generation of a cache's group.
type member struct {
	*Backend
	cache      string
	generation *kafkago.Generation
}

func (m member) countPartitions(ctx context.Context) (int, error) {
	return m.partitions(ctx, m.invalidations)
}

func (m member) locate(ctx context.Context, partition int) (int64, broker.Span, error) {
	committed, spans, err := m.progress(ctx, m.cache, partition)
	return committed[partition], spans[partition], err
}

func (m member) next(ctx context.Context, partition int, from int64) ([]broker.Record, error) {
	page, err := m.fetch(ctx, m.invalidations, partition, from, broker.CallTimeout/2)
	return page.Records, err
}

func (m member) save(ctx context.Context, offsets map[int]int64) error {
	return m.commit(ctx, m.cache, m.generation, offsets)
}
