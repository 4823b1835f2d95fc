// Package kafka is the queue for any number of replicas. It knows no database
// and no cache protocol.
//
// It uses kafka-go's Client and ConsumerGroup, not its Writer and Reader, whose
// defaults drop acknowledgements, wait for timers and skip expired records.
package kafka

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"

	"github.com/invalidator/invalidator/internal/pause"
	"github.com/invalidator/invalidator/internal/queue"
)

const (
	dialTimeout = 3 * time.Second
	callTimeout = 10 * time.Second
	// sessionTimeout is the least that brokers allow by default. It is how long
	// the work of a killed replica waits.
	sessionTimeout = 6 * time.Second
)

// Options configure a Queue.
type Options struct {
	// Name is the prefix of topics and groups.
	Name       string
	Brokers    []string
	Partitions int
	Caches     []string

	TLS                       *tls.Config
	Mechanism, User, Password string

	// Grace is how long Consume lets its consumer finish.
	Grace  time.Duration
	Logger *slog.Logger
}

// A Queue is a queue.Queue.
type Queue struct {
	opts      Options
	client    *kafkago.Client
	transport *kafkago.Transport
	dialer    *kafkago.Dialer

	invalidations        string
	checkpoints, letters *store
	outbox               outbox
}

// New returns a Queue. It does not connect yet.
func New(opts Options) (*Queue, error) {
	var login sasl.Mechanism
	var err error
	switch opts.Mechanism {
	case "plain":
		login = plain.Mechanism{Username: opts.User, Password: opts.Password}
	case "scram-sha-256":
		login, err = scram.Mechanism(scram.SHA256, opts.User, opts.Password)
	case "scram-sha-512":
		login, err = scram.Mechanism(scram.SHA512, opts.User, opts.Password)
	}
	if err != nil {
		return nil, fmt.Errorf("kafka: the user or the password holds a character that %s forbids", opts.Mechanism) // err quotes it
	}
	q := &Queue{opts: opts, invalidations: opts.Name + ".invalidations", outbox: newOutbox()}
	q.checkpoints = newStore(q, opts.Name+".checkpoints")
	q.letters = newStore(q, opts.Name+".dead-letters")
	q.transport = &kafkago.Transport{
		ClientID: opts.Name, DialTimeout: dialTimeout, TLS: opts.TLS, SASL: login,
		// No error makes the library look for a new leader; only this timer does.
		MetadataTTL: 3 * time.Second, MetadataTopics: q.topics(),
	}
	q.dialer = &kafkago.Dialer{ClientID: opts.Name, Timeout: dialTimeout, TLS: opts.TLS, SASLMechanism: login}
	q.client = &kafkago.Client{Addr: kafkago.TCP(opts.Brokers...), Transport: q.transport, Timeout: callTimeout}
	return q, nil
}

// Checkpoints implements queue.Queue.
func (q *Queue) Checkpoints() queue.Store { return q.checkpoints }

// Letters implements queue.Queue.
func (q *Queue) Letters() queue.Store { return q.letters }

// Close implements queue.Queue.
func (q *Queue) Close() error {
	q.transport.CloseIdleConnections()
	return nil
}

// named says which brokers err came from.
func (q *Queue) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("kafka at %s: %w", strings.Join(q.opts.Brokers, ","), err)
}

func (q *Queue) report(err error) { q.opts.Logger.Warn("waiting for Kafka", "error", q.named(err)) }

// persist repeats try until it succeeds. Between attempts it makes the topics
// again, should one have been deleted.
func (q *Queue) persist(ctx context.Context, try func() error) error {
	return pause.Persist(ctx, q.report, func() error {
		err := try()
		if err != nil && ctx.Err() == nil {
			if failure := q.createTopics(ctx); failure != nil {
				return failure
			}
		}
		return err
	})
}
