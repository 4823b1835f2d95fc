// Package topic reads the change events that Canal, Debezium or Maxwell write to Kafka.
// It joins no consumer group, and knows nothing of keys or caches.
package topic

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/tail"
	"github.com/invalidator/invalidator/sources/topic/coltype"
	"github.com/invalidator/invalidator/sources/topic/internal/envelope"
)

// maxPartitions keeps a position well within one Kafka record.
const maxPartitions = 3000

// Options configure a Source.
type Options struct {
	// Options.Location is also the zone in which Canal prints instants.
	sources.Options
	Cluster broker.Options

	// Topics may hold * for any run of characters.
	Topics []string
	// Format is canal, debezium or maxwell.
	Format string
	// Columns gives the SQL types that records do not carry, by database.table.column.
	Columns map[string]string
}

// A Source is a sources.Source for the topics of one cluster. It is also a Sampler, a Rewinder and an Advisor.
type Source struct {
	opts     Options
	client   *broker.Client
	declared []coltype.Declaration
	recent   sample
}

// New returns a Source. It does not connect yet.
func New(opts Options) (*Source, error) {
	opts.Options = opts.WithDefaults()
	s := &Source{opts: opts}
	for _, name := range slices.Sorted(maps.Keys(opts.Columns)) {
		declaration, err := coltype.Declare(name, opts.Columns[name])
		if err != nil {
			return nil, fmt.Errorf("topic: column %s: %w", name, err)
		}
		s.declared = append(s.declared, declaration)
	}
	_, err := s.newDecoder(nil)
	if err != nil {
		return nil, fmt.Errorf("topic: %w", err)
	}
	opts.Cluster.ClientID = "invalidator"
	s.client, err = broker.New(opts.Cluster)
	return s, err
}

// Close implements sources.Source.
func (s *Source) Close() error {
	s.client.Close()
	return nil
}

func (s *Source) newDecoder(watches sources.Watches) (*envelope.Decoder, error) {
	return envelope.New(envelope.Options{Format: s.opts.Format, Watches: watches, Location: s.opts.Location, Declared: s.declared})
}

func anyFits(globs []string, topic string) bool {
	return slices.ContainsFunc(globs, func(pattern string) bool { return glob.MatchName(pattern, topic) })
}

func (s *Source) reads(topic string) bool { return anyFits(s.opts.Topics, topic) }

func (s *Source) leaders(ctx context.Context) (map[broker.Partition]int, error) {
	leaders, err := s.client.Leaders(ctx, s.reads)
	if len(leaders) > maxPartitions {
		return nil, fmt.Errorf("the topics have %d partitions, and a source reads up to %d; share them among several", len(leaders), maxPartitions)
	}
	return leaders, err
}

// spans returns what each partition of the topics holds.
func (s *Source) spans(ctx context.Context) (map[broker.Partition]broker.Span, error) {
	leaders, err := s.leaders(ctx)
	if err != nil {
		return nil, s.client.Named(err)
	}
	spans, err := s.client.Spans(ctx, slices.Collect(maps.Keys(leaders)), broker.Committed)
	return spans, s.client.Named(err)
}

// Stream implements sources.Source. It gives changes as soon as their records are committed,
// which may be before the database shows them to readers.
func (s *Source) Stream(ctx context.Context, r sources.Range, emit func(sources.Batch) error) error {
	err := wait.Retry(ctx, s.opts.OnError, func() (err error) {
		if r.From.IsZero() {
			r.From, err = s.Now(ctx)
		}
		return err
	})
	if err != nil {
		return err
	}
	from, until, err := tail.Bounds(r, decodePosition)
	if err != nil {
		return err
	}
	st, err := newStream(s, from, until, emit)
	if err != nil {
		return err
	}
	return st.run(ctx)
}
