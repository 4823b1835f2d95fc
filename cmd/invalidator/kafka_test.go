package main

import (
	"fmt"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kfake"
)

// A feed is a topic of Canal's, on a broker in memory that also holds the worker's queue.
type feed struct {
	shell
	broker string
}

func newFeed(t *testing.T) feed {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "canal"))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	f := feed{newShell(t), cluster.ListenAddrs()[0]}
	f.configure(fmt.Sprintf(`
kafka: {brokers: '%s'}
sources: {db: {type: kafka, format: canal, topics: canal}}
rules: [{name: r, table: t.p, keys: ["p:{id}"]}]`, f.broker))
	return f
}

func (f feed) write(record string) {
	w := &kafka.Writer{Addr: kafka.TCP(f.broker), Topic: "canal", RequiredAcks: kafka.RequireAll, BatchSize: 1}
	require.NoError(f.t, w.WriteMessages(f.t.Context(), kafka.Message{Value: []byte(record)}))
	require.NoError(f.t, w.Close())
}

func (f feed) insert(id int) {
	f.write(fmt.Sprintf(`{"type":"INSERT","database":"t","table":"p","pkNames":["id"],"mysqlType":{"id":"int"},"data":[{"id":"%d"}]}`, id))
}

func TestThroughKafkaTheNextWorkerResumesAndAReplayRepeats(t *testing.T) {
	t.Parallel()
	f := newFeed(t)
	w := f.startWorker()
	f.fill("p:1", "p:2", "p:3", "session:1")
	f.insert(1)
	f.holdsOnly("p:2", "p:3", "session:1")
	await(t, func(c *assert.CollectT) {
		assert.Equal(c, "canal:0:1", gjson.Get(f.run(0, "status --json"), "sources.0.position").Str)
	})
	f.says(1, "checkpoint set --to now", "a worker is running")
	w.stop()

	f.insert(2)
	w = f.startWorker()
	f.holdsOnly("p:3", "session:1")
	w.stop()
	f.says(0, "status", "QUEUED RECORDS", "no dead letters")

	f.fill("p:1", "p:2")
	f.says(0, "check", "1 with keys in the cache")
	f.says(0, "replay --from 1h --dry-run", "r cache p:1\nr cache p:2\n2 changes")
	f.says(0, "replay --from canal:0:1", "1 change, 1 key, 0 gaps")
	f.holdsOnly("p:1", "p:3", "session:1")
}

func TestACheckpointThatSkipsChangesLeavesAGap(t *testing.T) {
	t.Parallel()
	f := newFeed(t)
	f.startWorker().stop()
	f.fill("p:1")
	f.insert(1)
	f.says(0, "checkpoint set --to now", "resumes at canal:0:1", "gap")
	f.says(0, "dead-letters list", "history gap")
	f.says(0, "dead-letters drop --all", "1 of 1 dead letter dropped")
	f.holdsOnly("p:1")
}
