package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/queue/wire"
	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/sinks"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/metadata"
	"github.com/segmentio/kafka-go/protocol/produce"
)

// A flakyBroker is slow, loses requests and refuses writes. It notes the keys that it took.
type flakyBroker struct {
	t     *testing.T
	dice  *testbed.Dice
	taken sync.Map
}

func (b *flakyBroker) RoundTrip(ctx context.Context, _ net.Addr, request kafkago.Request) (kafkago.Response, error) {
	if err := b.dice.Call(ctx, "produce"); err != nil {
		return nil, err
	}
	if r, ok := request.(*metadata.Request); ok {
		return &metadata.Response{Topics: []metadata.ResponseTopic{{Name: r.TopicNames[0], Partitions: []metadata.ResponsePartition{{}}}}}, nil
	}
	r := request.(*produce.Request)
	assert.EqualValues(b.t, kafkago.RequireAll, r.Acks)
	var result produce.ResponsePartition
	if b.dice.OneIn(3) {
		result.ErrorCode = int16(kafkago.NotEnoughReplicas)
	} else {
		b.take(r.Topics[0].Partitions[0].RecordSet.Records)
	}
	return &produce.Response{Topics: []produce.ResponseTopic{{Partitions: []produce.ResponsePartition{result}}}}, nil
}

func (b *flakyBroker) take(records kafkago.RecordReader) {
	for record, err := records.ReadRecord(); err == nil; record, err = records.ReadRecord() {
		value, _ := kafkago.ReadAll(record.Value)
		deletes, _, err := wire.ReadRecord(value)
		assert.NoError(b.t, err)
		for _, d := range deletes.Unpack(nil) {
			b.taken.Store(d.Key, true)
		}
	}
}

func TestABatchIsDoneOnlyOnceKafkaHasTakenIt(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			backend, err := New(Options{Name: "test", Cluster: broker.Options{Brokers: []string{"broker:1"}}, Logger: slog.New(slog.DiscardHandler)})
			require.NoError(t, err)
			b := &flakyBroker{t: t, dice: testbed.NewDice(seed)}
			backend.client.Transport = b
			go func() { _ = backend.Queue().Run(t.Context()) }()

			var open sync.WaitGroup
			lent := make([]sinks.Delete, 1) // as capture does, it overwrites what it has published
			for i := range 50 {
				key := fmt.Sprint("k", i)
				lent[0].Key = key
				open.Add(1)
				require.NoError(t, backend.Queue().Publish(t.Context(), queue.Batch{Deletes: map[string][]sinks.Delete{"cache": lent}, Done: func() {
					_, taken := b.taken.Load(key)
					assert.True(t, taken, "seed %d: %s", seed, key)
					open.Done()
				}}))
				time.Sleep(b.dice.Span(2 * time.Second))
			}
			open.Wait()
		})
	}
}

func TestOnlyDeletesThatAreLateWaitForMore(t *testing.T) {
	for age, want := range map[time.Duration]int{0: 1, 2 * late: 2} {
		synctest.Test(t, func(t *testing.T) {
			o := newOutbox()
			put := func(p parcel) { assert.NoError(t, o.Put(t.Context(), []parcel{p}, 1, func() {})) }
			put(parcel{committed: time.Now().Add(-age)})
			later := time.AfterFunc(linger/2, func() { put(parcel{}) })
			defer later.Stop()
			taken, err := take(t.Context(), o)
			require.NoError(t, err)
			require.Len(t, taken.Items, want, "at an age of %v", age)
		})
	}
}
