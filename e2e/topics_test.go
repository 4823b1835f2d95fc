//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

// A feed is a topic of change events, which a test writes itself.
type feed struct {
	t             *testing.T
	format, topic string
	partitions    int
	// key is that of the next record.
	key string
}

func newFeed(t *testing.T, format string, partitions int) *feed {
	f := &feed{t: t, format: format, topic: topicPrefix(t) + "-a", partitions: partitions}
	broker().CreateTopic(f.topic, partitions)
	return f
}

func (f *feed) glob() string { return strings.TrimSuffix(f.topic, "a") + "*" }

func (f *feed) source() lab.Map {
	return lab.Map{"type": "kafka", "format": f.format, "topics": f.glob(), "brokers": broker().Addr}
}

func (f *feed) write(partition int, values ...string) {
	var messages []lab.Message
	for _, value := range values {
		messages, f.key = append(messages, lab.Message{Key: f.key, Value: value}), ""
	}
	lab.Await(f.t, "the partition", func() error { return broker().Produce(f.topic, partition, 0, messages...) })
}

// step runs one of a case.
func (f *feed) step(step string) {
	switch verb, rest, _ := strings.Cut(step, " "); verb {
	case "key":
		f.key = rest
	case "event", "tombstone":
		f.write(0, rest)
	default:
		require.Equal(f.t, "events", verb)
		for line := range strings.Lines(read(f.t, filepath.Join(filepath.Dir(*caseFiles), "../events", rest))) {
			if strings.HasPrefix(line, "{") {
				f.write(0, line)
			}
		}
	}
}

func canalInsert(id int) string {
	return fmt.Sprintf(`{"type":"INSERT","database":"t","table":"p","pkNames":["id"],"mysqlType":{"id":"int"},"data":[{"id":"%d"}]}`, id)
}

func (f *feed) table() table {
	return table{f.source(), ruleP, func(id int) error {
		f.write(id%f.partitions, canalInsert(id))
		return nil
	}}
}

// clears shows that a record written now takes its key.
func (f *feed) clears(cache lab.Cache, partition, id int) {
	cache.Fill(keysP(id, id)...)
	f.write(partition, canalInsert(id))
	gone(f.t, cache, keysP(id, id)...)
}

func TestTopicsAndPartitionsMayAppearAtAnyTime(t *testing.T) {
	t.Parallel()
	f, cache := newFeed(t, "canal", 1), lab.StartRedis(t, lab.Redis)
	cache.Fill("p:0")
	f.write(0, canalInsert(0))
	w := startWorker(t, settings(f.source(), cache.Settings(), ruleP))
	_, err := broker().Client.CreatePartitions(t.Context(), &kafka.CreatePartitionsRequest{Topics: []kafka.TopicPartitionsConfig{{Name: f.topic, Count: 3}}})
	require.NoError(t, err)
	f.clears(cache, 2, 1)

	require.Zero(t, w.Stop())
	f.topic = strings.TrimSuffix(f.topic, "a") + "b"
	broker().CreateTopic(f.topic, 1)
	cache.Fill("p:2")
	f.write(0, canalInsert(2))
	w.Start()
	gone(t, cache, "p:2")
	require.Empty(t, w.settle().DeadLetters)
	kept(t, cache, "p:0")

	deleteTopic(t, f.topic)
	require.Contains(t, w.parked("history")[0].Reason, "it was deleted")
}

func TestCommittedRecordsAreReadInEveryCompression(t *testing.T) {
	t.Parallel()
	f, cache := newFeed(t, "canal", 1), lab.StartRedis(t, lab.Redis)
	w := startWorker(t, settings(f.source(), cache.Settings(), ruleP))
	cache.Fill(keysP(1, 8)...)
	lab.Output(t, lab.Kafka.Java(t, "testdata/Transactional.java", broker().Addr, f.topic, "commit", canalInsert(1), "abort", canalInsert(8), "commit", canalInsert(2)))
	for i, compression := range []kafka.Compression{kafka.Gzip, kafka.Snappy, kafka.Lz4, kafka.Zstd} {
		require.NoError(t, broker().Produce(f.topic, 0, compression, lab.Message{Value: canalInsert(3 + i)}))
	}
	gone(t, cache, keysP(1, 6)...)
	require.Empty(t, w.settle().DeadLetters)
	kept(t, cache, "p:8")
}

func TestRecordsThatWereNeverReadAreAGap(t *testing.T) {
	t.Parallel()
	remake := func(records int) func(*feed, worker) {
		return func(f *feed, _ worker) {
			deleteTopic(f.t, f.topic)
			broker().CreateTopic(f.topic, 1)
			for id := range records {
				f.write(0, canalInsert(100+id))
			}
		}
	}
	for name, c := range map[string]struct {
		lose func(*feed, worker)
		says string
	}{
		"shorter": {remake(1), "made again"},
		"longer":  {remake(9), "made again"},
		"expired": {func(f *feed, w worker) {
			configureTopic(f.t, f.topic, map[string]string{"retention.ms": "1"})
			lab.Await(f.t, "check to see it", func() error {
				out, _ := w.Command("check").CombinedOutput() // which fails then
				return unless(strings.Contains(string(out), "the saved position is lost"), "%s", out)
			})
			configureTopic(f.t, f.topic, map[string]string{"retention.ms": "3600000"})
			require.Contains(f.t, w.run(1, "replay", "--from", "2h", "--dry-run"), "history is gone")
		}, "expired"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, cache := newFeed(t, "canal", 1), lab.StartRedis(t, lab.Redis)
			w := startWorker(t, settings(f.source(), cache.Settings(), ruleP))
			f.clears(cache, 0, 1)
			f.clears(cache, 0, 2)
			w.settle()
			require.Zero(t, w.Stop())
			cache.Fill("p:3")
			f.write(0, canalInsert(3))
			c.lose(f, w)
			w.Start()
			require.Contains(t, w.parked("history")[0].Reason, c.says)
			f.clears(cache, 0, 4)
			w.run(0, "dead-letters", "retry")
			require.Empty(t, cache.Present("p:3"))
		})
	}
}

func TestAStandbyTakesOverTheTopics(t *testing.T) {
	t.Parallel()
	f, cache := newFeed(t, "canal", 3), redisThatKeeps(t, bystander, unchanged)
	source := f.source()
	delete(source, "brokers")
	config := settings(source, cache.Settings(), ruleP).With(onKafka(t))
	first := startWorker(t, config)
	second := startWorker(t, config)
	stop := keepWriting(t, f.table(), cache)
	first.reaches(10, "invalidator_changes_total")
	first.Signal(syscall.SIGKILL)
	second.reaches(10, "invalidator_changes_total")
	gone(t, cache, stop()...)
	require.Empty(t, second.settle().DeadLetters)
}

func TestTheCommandsOnTopics(t *testing.T) {
	t.Parallel()
	f, cache := newFeed(t, "canal", 2), redisThatKeeps(t, bystander, unchanged)
	f.write(1, canalInsert(1))
	w := newWorker(t, lab.Map{})
	require.NoError(t, os.Remove(w.Path("invalidator.yaml")))
	w.run(0, "init", "--database", "kafka://"+broker().Addr+"/"+f.glob()+"?format=canal", "--cache", "redis://"+cache.Nodes[0].Addr)
	require.Contains(t, read(t, w.Path("invalidator.yaml")), `- "p:{id}"`)
	w.run(0, "test")
	cache.Fill("p:1")
	out := w.run(0, "check")
	require.Contains(t, out, "0 errors, 0 warnings; 1 with keys in the cache")
	require.Contains(t, out, "foreign key")

	w.Configure(settings(f.source(), cache.Settings(), `[{name: r, table: t.p, keys: ["p:{di}"]}, {name: s, table: t.q, keys: [q]}]`))
	out = w.run(1, "check")
	require.Contains(t, out, "the record has no such column")
	require.Contains(t, out, "no recent record is of t.q")
	w.Configure(settings(f.source().With(lab.Map{"format": "maxwell"}), cache.Settings(), ruleP))
	require.Contains(t, w.run(1, "check"), "it is no change event of the format maxwell")

	w.Configure(settings(f.source(), cache.Settings(), ruleP))
	require.Contains(t, w.run(1, "checkpoint", "set", "--to", f.topic+":1:5"), "ends at offset 1")
	w.run(0, "checkpoint", "set", "--to", "1h")
	behind, err := w.stored()
	require.NoError(t, err)
	require.Positive(t, behind.Sources[0].LagSeconds)
	w.Start()
	gone(t, cache, "p:1")
	require.Equal(t, fmt.Sprintf("%s:0:0,%[1]s:1:1", f.topic), w.settle().Sources[0].Position)
	w.shows("problems.0", "")

	tail := newWorker(t, settings(f.source(), cache.Settings(), ruleP))
	tail.Cmd.Args[1] = "tail"
	tail.Launch()
	tail.logs("tailing db")
	f.write(0, canalInsert(2), "\x00\x00\x00\x00\x07\x02")
	tail.logs("p:2")
	require.Contains(t, w.parked("history")[0].Reason, "partition 0 of "+f.topic+": the record at offset 1 cannot be read: it looks like Avro")
}

func TestOnlyASnapshotThatBeginsATopicIsNoGap(t *testing.T) {
	t.Parallel()
	event := func(op, snapshot string, id int) string {
		return fmt.Sprintf(`{"op":%q,"after":{"id":%d},"source":{"connector":"mysql","db":"t","table":"p","snapshot":%q}}`, op, id, snapshot)
	}
	for name, earlier := range map[string]bool{"first": false, "later": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, cache := newFeed(t, "debezium", 3), lab.StartRedis(t, lab.Redis)
			w := startWorker(t, settings(f.source(), cache.Settings(), ruleP))
			cache.Fill(keysP(1, 4)...)
			if earlier {
				f.write(0, event("c", "false", 1))
				gone(t, cache, "p:1")
			}
			f.write(1, event("r", "first", 2))
			gone(t, cache, "p:2")
			f.write(2, event("r", "last", 3))
			gone(t, cache, "p:3")
			require.Equal(t, earlier, len(w.settle().DeadLetters) > 0)
			kept(t, cache, "p:4")
		})
	}
}
