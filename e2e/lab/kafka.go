package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/invalidator/invalidator/internal/wait"
)

// A Broker is one node of Apache Kafka, in KRaft mode.
type Broker struct {
	*Process
	Client *kafka.Client
}

// A Listener is a second way into a broker, named OUTSIDE.
type Listener struct {
	Protocol, Addr, Advertised string
	// Properties are further lines of server.properties.
	Properties string
}

// StartKafka starts a broker.
func StartKafka(t T, outside *Listener) *Broker {
	t.Helper()
	return StartKafkaCluster(t, outside)[0]
}

// StartKafkaCluster starts a broker for each listener, which may be nil. Every
// partition lies on all of them. The defaults for topics are ones that can lose records.
func StartKafkaCluster(t T, outsides ...*Listener) []*Broker {
	t.Helper()
	var controllers []string
	for i := range outsides {
		controllers = append(controllers, fmt.Sprint(i+1, "@", Loopback(Port(t))))
	}
	var brokers []*Broker
	for i, outside := range outsides {
		brokers = append(brokers, newBroker(t, i, controllers, outside))
		brokers[i].Launch()
	}
	for _, b := range brokers {
		b.AwaitReady()
	}
	return brokers
}

func newBroker(t T, index int, controllers []string, outside *Listener) *Broker {
	t.Helper()
	b := &Broker{Process: NewProcess(t)}
	_, controller, _ := strings.Cut(controllers[index], "@")
	listeners, advertised := "PLAINTEXT://"+b.Addr+",CONTROLLER://"+controller, "PLAINTEXT://"+b.Addr
	protocols, more := "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT", ""
	if outside != nil {
		listeners, advertised = listeners+",OUTSIDE://"+outside.Addr, advertised+",OUTSIDE://"+outside.Advertised
		protocols, more = protocols+",OUTSIDE:"+outside.Protocol, outside.Properties
	}
	size := len(controllers)
	config := b.Write("server.properties", fmt.Sprintf(`process.roles=broker,controller
node.id=%d
controller.quorum.voters=%s
controller.listener.names=CONTROLLER
listeners=%s
advertised.listeners=%s
listener.security.protocol.map=%s
log.dirs=%s
offsets.topic.replication.factor=%d
default.replication.factor=%d
log.retention.bytes=10000000000
offsets.topic.num.partitions=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
broker.session.timeout.ms=4000
broker.heartbeat.interval.ms=500
log.cleaner.backoff.ms=1000
log.retention.check.interval.ms=1000
log.initial.task.delay.ms=0
log.cleaner.dedupe.buffer.size=8388608
%s
`, index+1, strings.Join(controllers, ","), listeners, advertised, protocols, b.Path("data"), size, size, more))
	const quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
	Output(t, Kafka.Java(t, quiet, "-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", "format", "-t", "bGFiLWNsdXN0ZXItMDAwMQ", "-c", config))
	const groups = "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.coordinator.group.GroupMetadataManager=info"
	// A benchmark's broker has the collector of Kafka's own scripts. That of a test is to cost little.
	tuning := []string{"-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35"}
	if testing.Testing() {
		tuning = []string{"-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"}
	}
	b.Cmd = Kafka.Java(t, append(tuning, quiet, groups, "-XX:-UsePerfData", "kafka.Kafka", config)...)

	transport := &kafka.Transport{MetadataTTL: time.Second}
	t.Cleanup(transport.CloseIdleConnections)
	b.Client = &kafka.Client{Addr: kafka.TCP(b.Addr), Transport: patientTransport{transport}, Timeout: time.Minute}
	b.Ready = func() error {
		// The first search for a coordinator makes the topic of offsets.
		reply, err := b.Client.FindCoordinator(context.Background(), &kafka.FindCoordinatorRequest{Key: "lab"})
		if err != nil {
			return err
		}
		return reply.Error
	}
	return b
}

// Settings returns the configuration's section for b.
func (b *Broker) Settings() Map { return Map{"brokers": []string{b.Addr}, "partitions": 3} }

// A patientTransport waits until it knows the broker. kafka-go routes by cached metadata, which lists
// no broker if it was fetched before the broker had registered, and then refuses to send a request.
type patientTransport struct{ *kafka.Transport }

func (p patientTransport) RoundTrip(ctx context.Context, addr net.Addr, request kafka.Request) (reply kafka.Response, err error) {
	_ = wait.Until(ctx, 50*time.Millisecond, func() (bool, error) { // if ctx ends, err says more
		reply, err = p.Transport.RoundTrip(ctx, addr, request)
		return !errors.Is(err, kafka.BrokerNotAvailable), nil
	})
	return reply, err
}

// CreateTopic makes a topic with some settings, given as names and values. It waits until one of that name is gone.
func (b *Broker) CreateTopic(name string, partitions int, settings ...string) {
	b.t.Helper()
	config := kafka.TopicConfig{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}
	for pair := range slices.Chunk(settings, 2) {
		config.ConfigEntries = append(config.ConfigEntries, kafka.ConfigEntry{ConfigName: pair[0], ConfigValue: pair[1]})
	}
	Await(b.t, "topic "+name, func() error {
		reply, err := b.Client.CreateTopics(context.Background(), &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{config}})
		if err != nil {
			return err
		}
		return reply.Errors[name]
	})
}

// DropTopics deletes those whose names have a prefix. It only tidies up, so a failure does not matter.
func (b *Broker) DropTopics(prefix string) {
	listing, err := b.Client.Metadata(context.Background(), &kafka.MetadataRequest{})
	if err != nil {
		return
	}
	var drop kafka.DeleteTopicsRequest
	for _, topic := range listing.Topics {
		if strings.HasPrefix(topic.Name, prefix) {
			drop.Topics = append(drop.Topics, topic.Name)
		}
	}
	_, _ = b.Client.DeleteTopics(context.Background(), &drop)
}

// A Message is a record's key and value. An empty one is null.
type Message struct{ Key, Value string }

// Produce appends messages to a partition, as one batch.
func (b *Broker) Produce(topic string, partition int, compression kafka.Compression, messages ...Message) error {
	orNull := func(text string) kafka.Bytes {
		if text == "" {
			return nil
		}
		return kafka.NewBytes([]byte(text))
	}
	var records []kafka.Record
	for _, m := range messages {
		records = append(records, kafka.Record{Key: orNull(m.Key), Value: orNull(m.Value)})
	}
	reply, err := b.Client.Produce(context.Background(), &kafka.ProduceRequest{
		Topic: topic, Partition: partition, RequiredAcks: kafka.RequireAll, Compression: compression, Records: kafka.NewRecordReader(records...),
	})
	if err != nil {
		return err
	}
	return reply.Error
}
