// Package kafka is the queue.Backend for any number of replicas. It knows no database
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

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/wait"
)

const (
	dialTimeout = 3 * time.Second
	callTimeout = 10 * time.Second
	// sessionTimeout is the least that brokers allow by default. It is how long
	// the work of a killed replica waits.
	sessionTimeout = 6 * time.Second
)

// Options configure a Backend.
type Options struct {
	// Name is the prefix of topics and groups.
	Name       string
	Brokers    []string
	Partitions int
	Caches     []string

	TLS                       *tls.Config
	Mechanism, User, Password string
	// ReadPassword, if set, gives the password or token of each new connection instead.
	ReadPassword func() (string, error)

	// Grace is how long Consume lets its consumer finish.
	Grace  time.Duration
	Logger *slog.Logger
}

// A Backend is a queue.Backend.
type Backend struct {
	opts      Options
	client    *kafkago.Client
	transport *kafkago.Transport
	dialer    *kafkago.Dialer

	invalidations            string
	queue                    *topicQueue
	checkpoints, deadLetters *store
	// formerly is that of Open.
	formerly map[string][]string
}

// New returns a Backend. It does not connect yet.
func New(opts Options) (*Backend, error) {
	login, err := newLogin(opts)
	if err != nil {
		return nil, err
	}
	b := &Backend{opts: opts, invalidations: opts.Name + ".invalidations"}
	b.queue = &topicQueue{Backend: b, outbox: newOutbox()}
	b.checkpoints = newStore(b, opts.Name+".checkpoints")
	b.deadLetters = newStore(b, opts.Name+".dead-letters")
	d := dialer{listed: opts.Brokers, tls: opts.TLS}
	b.transport = &kafkago.Transport{
		ClientID: opts.Name, DialTimeout: dialTimeout, Dial: d.dial, SASL: login,
		// No error makes the library look for a new leader; only this timer does.
		MetadataTTL: 3 * time.Second, MetadataTopics: b.topics(),
	}
	b.dialer = &kafkago.Dialer{ClientID: opts.Name, Timeout: dialTimeout, DialFunc: d.dial, SASLMechanism: login}
	b.client = &kafkago.Client{Addr: kafkago.TCP(d.bootstrap()), Transport: b.transport, Timeout: callTimeout}
	return b, nil
}

// Queue implements queue.Backend.
func (b *Backend) Queue() queue.Queue { return b.queue }

// Election implements queue.Backend.
func (b *Backend) Election() queue.Election { return election{b} }

// Checkpoints implements queue.Backend.
func (b *Backend) Checkpoints() queue.Store { return b.checkpoints }

// DeadLetters implements queue.Backend.
func (b *Backend) DeadLetters() queue.Store { return b.deadLetters }

// Close implements queue.Backend.
func (b *Backend) Close() error {
	b.transport.CloseIdleConnections()
	return nil
}

// named says which brokers err came from.
func (b *Backend) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("kafka at %s: %w", strings.Join(b.opts.Brokers, ","), err)
}

func (b *Backend) report(err error) { b.opts.Logger.Warn("waiting for Kafka", "error", b.named(err)) }

// retry repeats try until it succeeds. Between attempts it makes the topics
// again, should one have been deleted.
func (b *Backend) retry(ctx context.Context, try func() error) error {
	return wait.Retry(ctx, b.report, func() error {
		err := try()
		if err != nil && ctx.Err() == nil {
			if failure := b.createTopics(ctx); failure != nil {
				return failure
			}
		}
		return err
	})
}
