package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/invalidator/invalidator/internal/wait"
)

// eachGeneration is a member of a group until ctx ends. It calls finish before
// it leaves.
func (b *Backend) eachGeneration(ctx context.Context, config kafkago.ConsumerGroupConfig, visit func(*kafkago.Generation), finish func()) error {
	config.Brokers = []string{b.client.Addr.String()}
	config.Dialer = b.client.Dialer
	config.SessionTimeout = sessionTimeout
	config.RebalanceTimeout = sessionTimeout
	config.JoinGroupBackoff = 500 * time.Millisecond
	group, err := kafkago.NewConsumerGroup(config)
	if err != nil {
		return err
	}
	defer b.leave(group, config.ID)
	defer finish()
	for {
		generation, err := group.Next(ctx)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			visit(generation)
		case !errors.Is(err, kafkago.RebalanceInProgress):
			b.report(fmt.Errorf("join group %s: %w", config.ID, err))
		}
	}
}

// ExpectSuccessor implements queue.Handover.
func (b *Backend) ExpectSuccessor() { b.succeeded.Store(true) }

// leave keeps a group from falling empty before a successor has joined it. The broker
// would make that one wait for group.initial.rebalance.delay.ms, which is 3 s by default.
func (b *Backend) leave(group *kafkago.ConsumerGroup, id string) {
	if !b.succeeded.Load() {
		_ = group.Close() // it has no error to give
		return
	}
	b.leaving.Go(func() {
		defer group.Close()
		ctx, cancel := context.WithTimeout(context.Background(), sessionTimeout)
		defer cancel()
		_ = wait.Until(ctx, 20*time.Millisecond, func() (bool, error) { // a failure only costs that wait
			members, err := b.members(ctx, id)
			return members > 1, err
		})
	})
}

// members counts those of a group.
func (b *Backend) members(ctx context.Context, group string) (n int, err error) {
	reply, err := b.client.DescribeGroups(ctx, &kafkago.DescribeGroupsRequest{GroupIDs: []string{group}})
	if err != nil {
		return 0, err
	}
	for _, g := range reply.Groups {
		n = len(g.Members)
		err = g.Error
	}
	return n, err
}
