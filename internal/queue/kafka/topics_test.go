package kafka

import (
	"context"
	"log/slog"
	"net"
	"strconv"
	"testing"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"
	"github.com/segmentio/kafka-go/protocol/metadata"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/broker"
)

// A strictCluster refuses small segments, as Confluent Cloud is documented to.
type strictCluster struct{ made map[string]string }

func (c strictCluster) RoundTrip(_ context.Context, _ net.Addr, request kafkago.Request) (kafkago.Response, error) {
	create, ok := request.(*createtopics.Request)
	if !ok {
		return &metadata.Response{Topics: []metadata.ResponseTopic{{Name: "n.checkpoints", Partitions: make([]metadata.ResponsePartition, 1)}}}, nil
	}
	topic := create.Topics[0]
	if create.ValidateOnly {
		defaults := []createtopics.ResponseTopicConfig{{Name: "min.insync.replicas", Value: "1"}}
		return &createtopics.Response{Topics: []createtopics.ResponseTopic{{Name: topic.Name, ReplicationFactor: 3, Configs: defaults}}}, nil
	}
	for _, config := range topic.Configs {
		if size, _ := strconv.Atoi(config.Value); config.Name == "segment.bytes" && size < 50<<20 {
			return &createtopics.Response{Topics: []createtopics.ResponseTopic{{Name: topic.Name, ErrorCode: int16(kafkago.PolicyViolation)}}}, nil
		}
	}
	for _, config := range topic.Configs {
		c.made[config.Name] = config.Value
	}
	return &createtopics.Response{}, nil
}

func TestATopicGetsTheSafestSettingsThatTheClusterAllows(t *testing.T) {
	b, err := New(Options{Name: "n", Cluster: broker.Options{Brokers: []string{"127.0.0.1:1"}}, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	cluster := strictCluster{map[string]string{}}
	b.client.Transport = cluster
	require.NoError(t, b.createTopic(t.Context(), "n.checkpoints"))
	require.Equal(t, map[string]string{"cleanup.policy": "compact", "segment.bytes": "52428800", "min.insync.replicas": "2"}, cluster.made)
}
