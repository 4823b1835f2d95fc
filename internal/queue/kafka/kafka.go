// Package kafka is the queue.Backend for any number of workers. It knows no database
// and no cache protocol.
//
// It uses kafka-go's Client and ConsumerGroup, not its Writer, whose defaults drop
// acknowledgements and wait for timers.
package kafka

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
)

// sessionTimeout is the least that brokers allow by default. It is how long
// the work of a killed worker waits.
const sessionTimeout = 6 * time.Second

// Options configure a Backend.
type Options struct {
	// Name is the prefix of topics and groups.
	Name       string
	Partitions int
	Caches     []string
	Cluster    broker.Options

	Logger *slog.Logger
}

// A Backend is a queue.Backend.
type Backend struct {
	opts   Options
	client *broker.Client

	invalidations            string
	queue                    *topicQueue
	checkpoints, deadLetters *store
	fetches                  *fetches
	// formerly is that of Open.
	formerly map[string][]string
	// succeeded says that a successor is expected, for whom the memberships in leaving wait.
	succeeded atomic.Bool
	leaving   sync.WaitGroup
}

// New returns a Backend. It does not connect yet.
func New(opts Options) (*Backend, error) {
	b := &Backend{opts: opts, invalidations: opts.Name + ".invalidations", fetches: newFetches()}
	b.queue = &topicQueue{Backend: b, outbox: newOutbox()}
	b.checkpoints = newStore(b, opts.Name+".checkpoints")
	b.deadLetters = newStore(b, opts.Name+".dead-letters")
	opts.Cluster.ClientID = opts.Name
	opts.Cluster.Topics = b.topics()
	var err error
	b.client, err = broker.New(opts.Cluster)
	return b, err
}

// Queue implements queue.Backend.
func (b *Backend) Queue() queue.Queue { return b.queue }

// Election implements queue.Backend.
func (b *Backend) Election() queue.Election { return election{b} }

// Checkpoints implements queue.Backend.
func (b *Backend) Checkpoints() state.Store { return b.checkpoints }

// DeadLetters implements queue.Backend.
func (b *Backend) DeadLetters() state.Store { return b.deadLetters }

// BesideLog implements queue.Backend. A topic that is made anew has lost its groups' offsets, which tells of that.
func (*Backend) BesideLog() state.Store { return nil }

// Close implements queue.Backend.
func (b *Backend) Close() error {
	go func() {
		b.leaving.Wait()
		b.client.Close()
	}()
	return nil
}

func (b *Backend) report(err error) {
	b.opts.Logger.Warn("waiting for Kafka", "error", b.client.Named(err))
}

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
