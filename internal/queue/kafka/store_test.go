package kafka

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/createtopics"
	"github.com/segmentio/kafka-go/protocol/fetch"
	"github.com/segmentio/kafka-go/protocol/listoffsets"
	"github.com/segmentio/kafka-go/protocol/metadata"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/internal/state"
)

// A onePartition is a cluster with one topic, whose batches have a record each.
type onePartition struct {
	t       *testing.T
	topic   string
	batches [][]byte
	epoch   byte
	// The broker denies the topic until knownFrom, and the controller does if it is absent.
	knownFrom time.Time
	absent    bool
}

func backendOf(t *testing.T, topic string) (*Backend, *onePartition) {
	b, err := New(Options{Name: "n", Cluster: broker.Options{Brokers: []string{"127.0.0.1:1"}}, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	p := &onePartition{t: t, topic: topic}
	b.client.Transport = p
	return b, p
}

func (p *onePartition) append(key, value string) {
	record := protocol.Record{Time: time.Now(), Key: protocol.NewBytes([]byte(key)), Value: protocol.NewBytes([]byte(value))}
	var set bytes.Buffer
	_, err := (&protocol.RecordSet{Version: 2, Records: protocol.NewRecordReader(record)}).WriteTo(&set)
	require.NoError(p.t, err)
	const sizeOfSet, lastOfOffset, lastOfEpoch = 4, 7, 15
	batch := set.Bytes()[sizeOfSet:]
	batch[lastOfOffset] = byte(len(p.batches))
	batch[lastOfEpoch] = p.epoch
	p.batches = append(p.batches, batch)
}

// crash keeps so many records, and elects a leader.
func (p *onePartition) crash(kept int) {
	p.batches = p.batches[:kept]
	p.epoch++
}

func (p *onePartition) RoundTrip(_ context.Context, _ net.Addr, request kafkago.Request) (kafkago.Response, error) {
	end := int64(len(p.batches))
	switch r := request.(type) {
	case *metadata.Request:
		if p.absent || time.Now().Before(p.knownFrom) {
			return &metadata.Response{}, nil
		}
		return &metadata.Response{Topics: []metadata.ResponseTopic{{Name: p.topic, Partitions: make([]metadata.ResponsePartition, 1)}}}, nil
	case *createtopics.Request:
		if p.absent {
			return &createtopics.Response{Topics: []createtopics.ResponseTopic{{Name: p.topic}}}, nil
		}
		return &createtopics.Response{Topics: []createtopics.ResponseTopic{{Name: p.topic, ErrorCode: int16(kafkago.TopicAlreadyExists)}}}, nil
	case *fetch.Request:
		from := r.Topics[0].Partitions[0].FetchOffset
		reply := broker.PartitionReply{HighWatermark: end, ErrorCode: int16(kafkago.OffsetOutOfRange)}
		if from <= end {
			reply = broker.PartitionReply{HighWatermark: end, Batches: bytes.Join(p.batches[from:], nil)}
		}
		return &broker.FetchReply{Topics: []broker.TopicReply{{Topic: p.topic, Partitions: []broker.PartitionReply{reply}}}}, nil
	}
	list := reflect.ValueOf(request).Convert(reflect.TypeFor[*listoffsets.Request]()).Interface().(*listoffsets.Request)
	if list.Topics[0].Partitions[0].Timestamp != kafkago.LastOffset {
		end = 0
	}
	return &listoffsets.Response{Topics: []listoffsets.ResponseTopic{{Topic: p.topic, Partitions: []listoffsets.ResponsePartition{{Offset: end}}}}}, nil
}

func TestAStoreThatHasLostRecordsSaysSoUntilItsIDIsWrittenAgain(t *testing.T) {
	const id = `{"v":1,"id":"n"}`
	for name, c := range map[string]struct {
		strike func(*onePartition)
		want   string
	}{
		"a new leader": {func(p *onePartition) { p.crash(2); p.append("a", "new") }, "n"},
		"a lost end":   {func(p *onePartition) { p.crash(1); p.append("a", "new"); p.append("b", "new") }, state.Damaged},
		"a short end":  {func(p *onePartition) { p.append("b", "old"); p.crash(0); p.append("a", "new") }, ""},
		"a damaged batch": {func(p *onePartition) {
			p.append("b", "new")
			p.batches[2][len(p.batches[2])-2]++
			p.append("a", "new")
		}, state.Damaged},
	} {
		b, p := backendOf(t, "n.dead-letters")
		p.append(state.DeploymentKey, id)
		p.append("a", "old")
		loadID := func() string {
			found, err := state.LoadDeployment(t.Context(), b.deadLetters)
			require.NoError(t, err, name)
			return found
		}
		require.Equal(t, "n", loadID(), name)
		c.strike(p)
		require.Equal(t, c.want, loadID(), name)
		value, err := b.deadLetters.Get(t.Context(), "a")
		require.NoError(t, err)
		require.Equal(t, "new", string(value), name)
		p.append(state.DeploymentKey, id)
		require.Equal(t, "n", loadID(), name)
	}
}

func TestATopicThatABrokerDeniesForAMomentIsNoEmptyStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, p := backendOf(t, "n.checkpoints")
		p.append("a", "kept")
		p.knownFrom = time.Now().Add(time.Second)
		value, err := b.checkpoints.Get(t.Context(), "a")
		require.NoError(t, err)
		require.Equal(t, "kept", string(value))

		p.knownFrom = time.Now().Add(time.Hour)
		_, err = b.checkpoints.Get(t.Context(), "a")
		require.Error(t, err)

		p.absent = true
		value, err = b.checkpoints.Get(t.Context(), "a")
		require.NoError(t, err)
		require.Nil(t, value)
	})
}

func TestAReaderStopsWhereOtherRecordsHaveTakenThePlaceOfThoseThatItRead(t *testing.T) {
	for kept, lost := range map[int]bool{2: false, 1: true} {
		b, p := backendOf(t, "n.invalidations")
		s := share{Backend: b, cache: "c", seals: &seals{}}
		p.append("", "a")
		p.append("", "b")
		page, err := s.Read(t.Context(), 0, 0)
		require.NoError(t, err)
		p.crash(kept)
		p.append("", "c")
		p.append("", "d")
		_, err = s.Read(t.Context(), 0, page.Next)
		require.Equal(t, lost, err != nil, err)
	}
}
