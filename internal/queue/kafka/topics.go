package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

func (b *Backend) topics() []string {
	return []string{b.invalidations, b.checkpoints.topic, b.deadLetters.topic}
}

// partitions counts those of a topic, as of a few seconds ago.
func (b *Backend) partitions(ctx context.Context, topic string) (int, error) {
	reply, err := b.client.Metadata(ctx, &kafkago.MetadataRequest{Topics: []string{topic}})
	switch {
	case err != nil:
		return 0, err
	case len(reply.Topics) == 1 && reply.Topics[0].Error != nil:
		return 0, fmt.Errorf("topic %s: %w", topic, reply.Topics[0].Error)
	case len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) == 0:
		return 0, fmt.Errorf("topic %s: %w", topic, kafkago.UnknownTopicOrPartition)
	}
	return len(reply.Topics[0].Partitions), nil
}

func missing(err error) bool { return errors.Is(err, kafkago.UnknownTopicOrPartition) }

// createTopics asks only for those that are missing, so that a user who may not
// create any can work on topics made beforehand.
func (b *Backend) createTopics(ctx context.Context) error {
	for _, topic := range b.topics() {
		_, err := b.partitions(ctx, topic)
		if missing(err) {
			err = b.createTopic(ctx, topic)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// exists believes a broker that does not know a topic only if the controller agrees: one that has just started knows none.
// If the user may not ask that, it goes by whether the topic has been seen before.
func (b *Backend) exists(ctx context.Context, topic string, seen bool) (bool, error) {
	_, err := b.partitions(ctx, topic)
	if !missing(err) {
		return err == nil, err
	}
	_, err = b.rehearse(ctx, topic)
	forbidden := errors.Is(err, kafkago.TopicAuthorizationFailed)
	switch {
	case errors.Is(err, kafkago.TopicAlreadyExists), forbidden && seen:
		err = b.awaitTopic(ctx, topic)
		return err == nil, err
	case forbidden, isRefusedSetting(err):
		return false, nil
	}
	return false, err
}

// rehearse asks what would come of creating a topic with the cluster's defaults, and creates none.
func (b *Backend) rehearse(ctx context.Context, topic string) (createtopics.ResponseTopic, error) {
	ctx, cancel := context.WithTimeout(ctx, broker.CallTimeout)
	defer cancel()
	reply, err := b.client.Transport.RoundTrip(ctx, b.client.Addr, &createtopics.Request{
		ValidateOnly: true,
		TimeoutMs:    int32(broker.CallTimeout.Milliseconds()),
		Topics:       []createtopics.RequestTopic{{Name: topic, NumPartitions: 1, ReplicationFactor: -1}},
	})
	if err != nil {
		return createtopics.ResponseTopic{}, err
	}
	var made createtopics.ResponseTopic
	if topics := reply.(*createtopics.Response).Topics; len(topics) > 0 {
		made = topics[0]
	}
	if made.ErrorCode != 0 {
		return made, kafkago.Error(made.ErrorCode)
	}
	return made, nil
}

func isRefusedSetting(err error) bool {
	return errors.Is(err, kafkago.PolicyViolation) || errors.Is(err, kafkago.InvalidConfiguration)
}

// settingsFor returns those to try for a new topic, from the best to the least that will do. A takeover reads the
// newest segment of a compacted topic whole, and Confluent Cloud allows none under 50 MiB.
func (b *Backend) settingsFor(ctx context.Context, topic string) [][]kafkago.ConfigEntry {
	type settings = []kafkago.ConfigEntry
	least := settings{{ConfigName: "cleanup.policy", ConfigValue: "compact"}}
	extras := settings{{ConfigName: "segment.bytes", ConfigValue: "2097152"}, {ConfigName: "segment.bytes", ConfigValue: "52428800"}}
	if topic == b.invalidations {
		least[0].ConfigValue = "delete"
		extras = settings{{ConfigName: "retention.bytes", ConfigValue: "-1"}}
	}
	safe := least
	if b.takesLoneWrites(ctx, topic) {
		safe = slices.Concat(least, settings{{ConfigName: "min.insync.replicas", ConfigValue: "2"}})
	}
	var choices []settings
	for _, extra := range extras {
		choices = append(choices, slices.Concat(safe, settings{extra}))
	}
	return append(choices, safe, least)
}

// takesLoneWrites reports whether a new topic would have three replicas or more, and yet take writes that only one of them holds.
func (b *Backend) takesLoneWrites(ctx context.Context, topic string) bool {
	made, _ := b.rehearse(ctx, topic) // without an answer, the topic gets the default, and Check judges that
	return made.ReplicationFactor > 2 && slices.ContainsFunc(made.Configs, func(c createtopics.ResponseTopicConfig) bool {
		return c.Name == "min.insync.replicas" && c.Value == "1"
	})
}

func (b *Backend) requestTopic(ctx context.Context, topic string, settings []kafkago.ConfigEntry) error {
	config := kafkago.TopicConfig{Topic: topic, NumPartitions: 1, ReplicationFactor: -1, ConfigEntries: settings}
	if topic == b.invalidations {
		config.NumPartitions = b.opts.Partitions
	}
	reply, err := b.client.CreateTopics(ctx, &kafkago.CreateTopicsRequest{Topics: []kafkago.TopicConfig{config}})
	if err != nil {
		return err
	}
	return reply.Errors[topic]
}

func (b *Backend) createTopic(ctx context.Context, topic string) (err error) {
	for _, settings := range b.settingsFor(ctx, topic) {
		err = b.requestTopic(ctx, topic, settings)
		if !isRefusedSetting(err) {
			break
		}
	}
	if err != nil && !errors.Is(err, kafkago.TopicAlreadyExists) {
		return fmt.Errorf("create topic %s: %w", topic, err)
	}
	return b.awaitTopic(ctx, topic)
}

// awaitTopic gives the brokers some time to learn of a topic.
func (b *Backend) awaitTopic(ctx context.Context, topic string) (unknown error) {
	ctx, cancel := context.WithTimeout(ctx, broker.CallTimeout)
	defer cancel()
	_ = wait.Until(ctx, 50*time.Millisecond, func() (bool, error) { // if ctx ends, unknown says more
		_, unknown = b.partitions(ctx, topic)
		return unknown == nil, nil
	})
	return unknown
}

// Open implements queue.Backend.
func (b *Backend) Open(ctx context.Context, start queue.Start) error {
	b.formerly = start.Formerly
	err := b.retry(ctx, func() error { return b.open(ctx) })
	problems, _ := b.Check(ctx) // advice only
	for _, p := range problems {
		b.opts.Logger.Warn(p.What, "remedy", p.Remedy)
	}
	return err
}

// open makes the topics, and enrols each cache that has no group yet.
func (b *Backend) open(ctx context.Context) error {
	if err := b.createTopics(ctx); err != nil {
		return err
	}
	values, err := b.checkpoints.Load(ctx)
	if err != nil {
		return err
	}
	enrolled := state.Snapshot(values).Names(state.GroupKey)
	for _, cache := range b.opts.Caches {
		if !slices.Contains(enrolled, cache) {
			if err := b.enrol(ctx, cache); err != nil {
				return err
			}
		}
	}
	return nil
}

// Check implements queue.Backend.
func (b *Backend) Check(ctx context.Context) (found []sources.Problem, err error) {
	for _, topic := range b.topics() {
		switch _, err := b.partitions(ctx, topic); {
		case missing(err):
			found = append(found, sources.Problem{
				Warning: true,
				What:    "topic " + topic + " does not exist yet",
				Remedy:  "let `invalidator run` create it, or create it as docs/kafka.md says",
			})
		case errors.Is(err, kafkago.TopicAuthorizationFailed):
			found = append(found, sources.Problem{
				What:   "the user may not use topic " + topic,
				Remedy: "allow it Read and Write on the prefix " + b.opts.Name + ".",
			})
		case err != nil:
			return nil, b.client.Named(err)
		default:
			found = append(found, b.checkTopic(ctx, topic)...)
		}
	}
	return found, nil
}

// checkTopic reports the settings of a topic under which it can lose records.
func (b *Backend) checkTopic(ctx context.Context, topic string) (found []sources.Problem) {
	reply, err := b.client.DescribeConfigs(ctx, &kafkago.DescribeConfigsRequest{Resources: []kafkago.DescribeConfigRequestResource{
		{
			ResourceType: kafkago.ResourceTypeTopic,
			ResourceName: topic,
			ConfigNames:  []string{"cleanup.policy", "min.insync.replicas", "retention.bytes"},
		},
	}})
	layout, errLayout := b.client.Metadata(ctx, &kafkago.MetadataRequest{Topics: []string{topic}})
	hasSettings := err == nil && len(reply.Resources) == 1 && reply.Resources[0].Error == nil
	hasLayout := errLayout == nil && len(layout.Topics) == 1
	if !hasSettings || !hasLayout {
		return []sources.Problem{{
			Warning: true,
			What:    "the settings of topic " + topic + " cannot be read",
			Remedy:  "allow the user DescribeConfigs on it",
		}}
	}
	alter := "run kafka-configs.sh --bootstrap-server " + b.opts.Cluster.Brokers[0] + " --alter --topic " + topic + " --add-config "
	policy := "compact"
	if topic == b.invalidations {
		policy = "delete"
	}
	replicated := slices.ContainsFunc(layout.Topics[0].Partitions, func(p kafkago.Partition) bool { return len(p.Replicas) > 2 })
	for _, e := range reply.Resources[0].ConfigEntries {
		switch {
		case e.ConfigName == "cleanup.policy" && e.ConfigValue != policy:
			found = append(found, sources.Problem{
				What:   fmt.Sprintf("topic %s has cleanup.policy %s, which loses records", topic, e.ConfigValue),
				Remedy: alter + "cleanup.policy=" + policy,
			})
		case e.ConfigName == "retention.bytes" && e.ConfigValue != "-1" && topic == b.invalidations:
			found = append(found, sources.Problem{
				Warning: true,
				Remedy:  alter + "retention.bytes=-1",
				What:    fmt.Sprintf("topic %s has retention.bytes %s, so the deletes for a cache that is away can be dropped, which is a gap", topic, e.ConfigValue),
			})
		case e.ConfigName == "min.insync.replicas" && e.ConfigValue == "1" && replicated:
			found = append(found, sources.Problem{
				Warning: true,
				What:    "topic " + topic + " takes writes that only one broker holds",
				Remedy:  alter + "min.insync.replicas=2",
			})
		}
	}
	return found
}
