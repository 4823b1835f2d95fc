package broker

import (
	"context"
	"fmt"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/listoffsets"
)

// A Span is the offsets that a partition holds: from First up to, not including, End.
type Span struct{ First, End int64 }

// Spans returns those of some partitions.
func (c *Client) Spans(ctx context.Context, partitions []Partition, isolation Isolation) (map[Partition]Span, error) {
	firsts, err := c.offsets(ctx, partitions, kafkago.FirstOffset, isolation)
	if err != nil {
		return nil, err
	}
	ends, err := c.offsets(ctx, partitions, kafkago.LastOffset, isolation)
	spans := map[Partition]Span{}
	for p, end := range ends {
		spans[p] = Span{firsts[p], end}
	}
	return spans, err
}

// OffsetsAt returns, for each partition, the first committed record of that time or later, or -1.
func (c *Client) OffsetsAt(ctx context.Context, partitions []Partition, at time.Time) (map[Partition]int64, error) {
	return c.offsets(ctx, partitions, max(at.UnixMilli(), 0), Committed)
}

// Leaders returns the broker of each partition of the topics that are wanted, or -1 where it has none.
func (c *Client) Leaders(ctx context.Context, wanted func(topic string) bool) (map[Partition]int, error) {
	reply, err := c.Metadata(ctx, &kafkago.MetadataRequest{})
	if err != nil {
		return nil, err
	}
	leaders := map[Partition]int{}
	for _, t := range reply.Topics {
		if t.Internal || !wanted(t.Name) {
			continue
		}
		for _, p := range t.Partitions {
			leaders[Partition{t.Name, p.ID}] = p.Leader.ID
			if p.Leader.Host == "" {
				leaders[Partition{t.Name, p.ID}] = -1
			}
		}
	}
	return leaders, nil
}

// A wholeRequest goes to its broker as it is. The library would send one for each partition, each on a connection of its own.
type wholeRequest listoffsets.Request

func (*wholeRequest) ApiKey() protocol.ApiKey { return protocol.ListOffsets } //nolint:revive // the library's name

func (r *wholeRequest) Broker(cluster protocol.Cluster) (protocol.Broker, error) {
	return (*listoffsets.Request)(r).Broker(cluster)
}

// offsets asks the leader of each partition for its offset at a time, or at one of Kafka's stand-ins for first and last.
func (c *Client) offsets(ctx context.Context, partitions []Partition, timestamp int64, isolation Isolation) (map[Partition]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	byTopic := map[string][]int{}
	for _, p := range partitions {
		byTopic[p.Topic] = append(byTopic[p.Topic], p.ID)
	}
	leaders, err := c.Leaders(ctx, func(topic string) bool { return byTopic[topic] != nil })
	if err != nil {
		return nil, err
	}
	requests := map[int]*wholeRequest{}
	for topic, ids := range byTopic {
		shares := map[int][]listoffsets.RequestPartition{}
		for _, id := range ids {
			leader := leaders[Partition{topic, id}]
			shares[leader] = append(shares[leader], listoffsets.RequestPartition{Partition: int32(id), CurrentLeaderEpoch: -1, Timestamp: timestamp})
		}
		for leader, share := range shares {
			if requests[leader] == nil {
				requests[leader] = &wholeRequest{ReplicaID: -1, IsolationLevel: int8(isolation)}
			}
			requests[leader].Topics = append(requests[leader].Topics, listoffsets.RequestTopic{Topic: topic, Partitions: share})
		}
	}
	offsets := map[Partition]int64{}
	for _, request := range requests {
		if err := c.list(ctx, request, offsets); err != nil {
			return nil, fmt.Errorf("list the offsets of %s: %w", request.Topics[0].Topic, err)
		}
	}
	return offsets, nil
}

func (c *Client) list(ctx context.Context, request *wholeRequest, into map[Partition]int64) error {
	reply, err := c.Transport.RoundTrip(ctx, c.Addr, request)
	if err != nil {
		return err
	}
	for _, t := range reply.(*listoffsets.Response).Topics {
		for _, p := range t.Partitions {
			if err := failure(p.ErrorCode); err != nil {
				return err
			}
			into[Partition{t.Topic, int(p.Partition)}] = p.Offset
		}
	}
	return nil
}
