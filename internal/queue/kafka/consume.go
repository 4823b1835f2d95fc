package kafka

import (
	"context"
	"sync"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/wait"
)

// heartbeat is how soon a worker hears that another has joined or left.
const heartbeat = 300 * time.Millisecond

// Consume implements queue.Queue.
func (q *topicQueue) Consume(ctx context.Context, cache string, serve func(context.Context, queue.Share)) error {
	// The count is always read before the join, so no new partition is missed.
	var partitions int
	err := q.retry(ctx, func() (err error) {
		partitions, err = q.partitions(ctx, q.invalidations)
		return err
	})
	if err != nil {
		return err
	}
	config := kafkago.ConsumerGroupConfig{ID: q.applyGroup(cache), Topics: []string{q.invalidations}, HeartbeatInterval: heartbeat}
	return q.eachGeneration(ctx, config, func(generation *kafkago.Generation) {
		ended := make(chan struct{})
		generation.Start(func(membership context.Context) {
			defer close(ended)
			serving, stop := context.WithCancel(ctx)
			stopFollowing := context.AfterFunc(membership, stop)
			defer stopFollowing()
			var server sync.WaitGroup
			server.Go(func() {
				serve(serving, share{Backend: q.Backend, cache: cache, generation: generation, seals: &seals{}})
			})
			partitions = q.awaitOtherCount(serving, partitions)
			stop()
			server.Wait()
		})
		<-ended
	}, func() {})
}

// Reader implements queue.Queue.
func (q *topicQueue) Reader(cache string) queue.Reader {
	return share{Backend: q.Backend, cache: cache}
}

// awaitOtherCount returns how many partitions there are, once that has changed or ctx has ended.
// It makes a missing topic before it returns, since the next join would have the broker make one with its own defaults.
func (q *topicQueue) awaitOtherCount(ctx context.Context, known int) int {
	for wait.For(ctx, time.Second) == nil {
		count, err := q.partitions(ctx, q.invalidations)
		if err == nil && count != known {
			return count
		}
		if missing(err) {
			known = 0
			if err := q.createTopics(ctx); err != nil {
				q.report(err)
			}
		}
	}
	return known
}
