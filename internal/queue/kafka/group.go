package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	kafkago "github.com/segmentio/kafka-go"
)

// eachGeneration is a member of a group until ctx ends. It calls finish before
// it leaves.
func (b *Backend) eachGeneration(ctx context.Context, config kafkago.ConsumerGroupConfig, visit func(*kafkago.Generation), finish func()) error {
	config.Brokers, config.Dialer = []string{b.client.Addr.String()}, b.client.Dialer
	config.SessionTimeout, config.RebalanceTimeout, config.JoinGroupBackoff = sessionTimeout, sessionTimeout, 500*time.Millisecond
	group, err := kafkago.NewConsumerGroup(config)
	if err != nil {
		return err
	}
	defer group.Close()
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
