//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

// leader waits until just one of the replicas streams, and returns its index.
func leader(t *testing.T, replicas ...worker) (index int) {
	t.Helper()
	lab.Await(t, "one leader", func() error {
		leaders := 0
		for i, w := range replicas {
			streaming, err := w.Scrape("invalidator_source_streaming")
			if err != nil {
				return err
			}
			if streaming == 1 {
				index, leaders = i, leaders+1
			}
		}
		return unless(leaders == 1, "there are %d", leaders)
	})
	return index
}

func TestAStandbyTakesOverAndAJoinerDoesNot(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
	config := settings(db.Source(), cache.Settings(), ruleP).With(onKafka(t))
	replicas := []worker{startWorker(t, config)}
	stop := keepWriting(t, mysqlTable(db), cache)
	for range 2 {
		replicas = append(replicas, startWorker(t, config))
		require.Zero(t, leader(t, replicas...))
	}
	for _, w := range replicas {
		w.reaches(1, "invalidator_deletes_total")
	}
	require.NotContains(t, replicas[0].Log(), "resuming", "capture went on through the joins")

	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL, syscall.SIGSTOP} {
		i := leader(t, replicas...)
		old, others, since := replicas[i], slices.Delete(slices.Clone(replicas), i, i+1), time.Now()
		old.Signal(signal)
		successor := others[leader(t, others...)]
		t.Logf("takeover after the signal %q: %v", signal, time.Since(since).Round(10*time.Millisecond))
		successor.reaches(successor.Metric("invalidator_changes_total")+10, "invalidator_changes_total")
		if signal == syscall.SIGSTOP {
			old.Signal(syscall.SIGCONT)
			old.becomes(0, "invalidator_source_capturing")
		} else {
			old.Wait()
			old.Start()
		}
		require.Equal(t, successor, replicas[leader(t, replicas...)])
	}
	gone(t, cache, stop()...)
	replicas[0].parked()
}

func TestARebalanceLosesNoPendingSecondDelete(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
	config := settings(db.Source(), cache.Settings(), ruleP).With(onKafka(t)).With(lab.Map{"delete_again_after": "1h"})
	startWorker(t, config, "--role", "capture")
	// Applying needs no database.
	config = config.With(lab.Map{"sources": lab.Map{"db": db.Source().With(lab.Map{"password": "${NOT_SET_HERE}"})}})
	first := startWorker(t, config, "--role", "apply")
	for id := 1; id <= 6; id++ {
		clears(t, db, cache, id, id)
	}
	second := startWorker(t, config, "--role", "apply")
	cache.Fill(keysP(1, 6)...)
	require.Zero(t, first.Stop())
	second.Kill()
	second.Configure(config.With(lab.Map{"delete_again_after": "1s"}))
	second.Start()
	gone(t, cache, keysP(1, 6)...)
}

func topicOf(queue lab.Map, suffix string) string { return fmt.Sprint(queue["name"], ".", suffix) }

// produce writes records for the cache named cache.
func produce(t *testing.T, topic string, partition int, values ...string) {
	lab.Await(t, "the partition", func() error {
		var records []kafka.Record
		for _, value := range values {
			records = append(records, kafka.Record{Value: kafka.NewBytes([]byte(value)), Headers: []kafka.Header{{Key: "cache", Value: []byte("cache")}}})
		}
		reply, err := broker().Client.Produce(t.Context(), &kafka.ProduceRequest{
			Topic: topic, Partition: partition, RequiredAcks: kafka.RequireAll, Records: kafka.NewRecordReader(records...),
		})
		if err != nil {
			return err
		}
		return reply.Error
	})
}

func deleteTopic(t *testing.T, topic string) {
	reply, err := broker().Client.DeleteTopics(t.Context(), &kafka.DeleteTopicsRequest{Topics: []string{topic}})
	require.NoError(t, err)
	require.NoError(t, reply.Errors[topic])
}

// awaitOffsets waits until a group has saved its progress in some partitions. Each raises a gap of its own until then.
func awaitOffsets(t *testing.T, group, topic string, partitions ...int) {
	t.Helper()
	lab.Await(t, "the offsets of "+group, func() error {
		reply, err := broker().Client.OffsetFetch(t.Context(), &kafka.OffsetFetchRequest{GroupID: group, Topics: map[string][]int{topic: partitions}})
		if err != nil {
			return err
		}
		saved := reply.Topics[topic]
		isUnsaved := func(p kafka.OffsetFetchPartition) bool { return p.CommittedOffset < 0 }
		return unless(len(saved) == len(partitions) && !slices.ContainsFunc(saved, isUnsaved), "they are %+v", saved)
	})
}

func configureTopic(t *testing.T, topic string, settings map[string]string) {
	resource := kafka.IncrementalAlterConfigsRequestResource{ResourceType: kafka.ResourceTypeTopic, ResourceName: topic}
	for name, value := range settings {
		resource.Configs = append(resource.Configs, kafka.IncrementalAlterConfigsRequestConfig{Name: name, Value: value})
	}
	reply, err := broker().Client.IncrementalAlterConfigs(t.Context(), &kafka.IncrementalAlterConfigsRequest{Resources: []kafka.IncrementalAlterConfigsRequestResource{resource}})
	require.NoError(t, err)
	require.NoError(t, reply.Resources[0].Error)
}

func TestRecordsThatAreLostInKafkaAreAGap(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(t *testing.T, topic string, w worker){
		"expired": func(t *testing.T, topic string, w worker) {
			configureTopic(t, topic, map[string]string{"retention.ms": "1"})
			w.settle()
			configureTopic(t, topic, map[string]string{"retention.ms": "3600000"})
		},
		"deleted": func(t *testing.T, topic string, _ worker) { deleteTopic(t, topic) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, cache, queue := mysqlWithP(t), lab.StartRedis(t, lab.Redis), onKafka(t)
			config := settings(db.Source(), cache.Settings(), ruleP).With(queue)
			capture := startWorker(t, config, "--role", "capture")
			cache.Fill("p:1")
			insert(db, 1, 1)
			lab.Await(t, "the record", func() error {
				s, err := capture.stored()
				return cmp.Or(err, unless(err == nil && s.Caches[0].Backlog == 1, "%+v", s))
			})
			lose(t, topicOf(queue, "invalidations"), capture)
			apply := startWorker(t, config, "--role", "apply")
			apply.parked("history")
			kept(t, cache, "p:1")
			clears(t, db, cache, 2, 2)
			apply.run(0, "dead-letters", "retry")
			require.Empty(t, cache.Present("p:1"))
		})
	}
}

func TestTopicsChangeUnderARunningWorker(t *testing.T) {
	t.Parallel()
	db, cache, queue := mysqlWithP(t), lab.StartRedis(t, lab.Redis), onKafka(t)
	topic := topicOf(queue, "invalidations")
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(queue).With(noGapIgnored))
	keeps(t, cache, bystander)

	clears(t, db, cache, 1, 1)
	_, err := broker().Client.CreatePartitions(t.Context(), &kafka.CreatePartitionsRequest{Topics: []kafka.TopicPartitionsConfig{{Name: topic, Count: 5}}})
	require.NoError(t, err)
	cache.Fill("from-outside")
	produce(t, topic, 4, `{"v": 1, "deletes": [{"rule": "r", "op": "key", "keys": ["from-outside"]}]}`)
	gone(t, cache, "from-outside")
	require.Empty(t, w.settle().DeadLetters)

	produce(t, topic, 0, "not a record")
	id := w.parked("record")[0].ID
	w.settle()
	require.Contains(t, w.run(1, "dead-letters", "retry"), "cannot be read")
	w.run(0, "dead-letters", "drop", id)

	deleteTopic(t, topic)
	w.parked("history")
	for id := 2; id < 8; id++ {
		clears(t, db, cache, id, id)
	}
	awaitOffsets(t, topicOf(queue, "apply.cache"), topic, 0, 1, 2) // the broker's default is one partition
	w.settle()
	require.Zero(t, w.Stop())
	w.run(0, "dead-letters", "drop", "--all")

	deleteTopic(t, topicOf(queue, "checkpoints"))
	cache.Fill("p:1")
	w.Start()
	w.parked("start")
}

func TestCheckpointsAndDeadLettersSurviveCompaction(t *testing.T) {
	t.Parallel()
	db, cache, queue := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged), onKafka(t)
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(queue))
	for _, suffix := range []string{"checkpoints", "dead-letters"} {
		configureTopic(t, topicOf(queue, suffix), map[string]string{"segment.ms": "100", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "1"})
	}
	db.Exec("RENAME TABLE p TO q, q TO p")
	truncates := 0
	lab.Await(t, "compaction", func() error {
		db.Exec("TRUNCATE p") // not a look but a step, which is counted
		truncates++
		w.settle()
		index, err := os.ReadFile(broker().Path("data/cleaner-offset-checkpoint"))
		both := strings.Contains(string(index), topicOf(queue, "checkpoints")) && strings.Contains(string(index), topicOf(queue, "dead-letters"))
		return cmp.Or(err, unless(both && truncates > 5, "not yet"))
	})
	require.Zero(t, w.Stop())
	cache.Fill("p:1")
	insert(db, 1, 1)
	w.Start()
	gone(t, cache, "p:1")
	open := w.parked("rename", "truncate")
	require.Equal(t, truncates, open[1].Count)

	configureTopic(t, topicOf(queue, "dead-letters"), map[string]string{"cleanup.policy": "delete"})
	lab.Await(t, "the broker to show the new policy", func() error { return unless(w.Command("check").Run() != nil, "check passes") })
	require.Contains(t, w.run(1, "check"), "--add-config cleanup.policy=compact")
}

func TestARollingRestartLeavesNoKeyStale(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged)
	config := settings(db.Source(), cache.Settings(), ruleP).With(onKafka(t))
	replicas := []worker{startWorker(t, config), startWorker(t, config), startWorker(t, config)}
	stop := keepWriting(t, mysqlTable(db), cache)
	for i, old := range replicas {
		replicas[i] = startWorker(t, config)
		require.Zero(t, old.Stop())
		replicas[i].reaches(1, "invalidator_deletes_total")
	}
	gone(t, cache, stop()...)
	replicas[0].parked()
}

// A topic that is made again, with its group's offset put back, stands for a broker that has lost what it had not flushed.
func TestRecordsThatTakeTheOffsetsOfLostOnesAreNotSkipped(t *testing.T) {
	t.Parallel()
	db, cache, queue := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged), onKafka(t)
	queue["kafka"] = broker().Settings().With(lab.Map{"partitions": 1})
	topic, group := topicOf(queue, "invalidations"), topicOf(queue, "apply.cache")
	w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(queue))
	require.NotContains(t, w.run(0, "check"), "retention.bytes")
	clears(t, db, cache, 1, 1)
	w.settle()
	require.Zero(t, w.Stop())

	offsets, err := broker().Client.OffsetFetch(t.Context(), &kafka.OffsetFetchRequest{GroupID: group, Topics: map[string][]int{topic: {0}}})
	require.NoError(t, err)
	saved := offsets.Topics[topic][0]
	deleteTopic(t, topic)
	broker().CreateTopic(topic, 1)
	cache.Fill("first", "second")
	for _, key := range []string{"first", "second"} {
		produce(t, topic, 0, `{"v": 1, "deletes": [{"rule": "r", "op": "key", "keys": ["`+key+`"]}]}`)
	}
	lab.Await(t, "the offset to be put back", func() error {
		commits := map[string][]kafka.OffsetCommit{topic: {{Offset: saved.CommittedOffset, Metadata: saved.Metadata}}}
		reply, err := broker().Client.OffsetCommit(t.Context(), &kafka.OffsetCommitRequest{GroupID: group, GenerationID: -1, Topics: commits})
		if err != nil {
			return err
		}
		return reply.Topics[topic][0].Error
	})
	w.Start()
	gone(t, cache, "first", "second")
	require.Contains(t, w.parked("history")[0].Reason, "a broker lost records")
}

func TestStartsOnKafkaLeaveNoMarkersBehind(t *testing.T) {
	t.Parallel()
	db, cache, queue := mysqlWithP(t), redisThatKeeps(t, bystander, unchanged), onKafka(t)
	w := newWorker(t, settings(db.Source(), cache.Settings(), ruleP).With(queue))
	for range 3 {
		w.Start()
		cache.Nodes[0].AwaitReply("invalidator:", "keys", "invalidator:*")
		require.Zero(t, w.Stop())
	}
	w.Start()
	marked(w, cache.Nodes[0])
	require.Len(t, cache.Client.Keys(t.Context(), "invalidator:*").Val(), 3, "one for each partition")
}
