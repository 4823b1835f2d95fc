// Package topic reads the change events that Canal, Debezium or Maxwell write to Kafka.
// It joins no consumer group, and knows nothing of keys or caches.
package topic

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/topic/coltype"
	"github.com/invalidator/invalidator/sources/topic/internal/envelope"
)

// maxPartitions keeps a position well within one Kafka record.
const maxPartitions = 3000

// Options configure a Source.
type Options struct {
	Cluster broker.Options

	// Topics may hold * for any run of characters.
	Topics []string
	// Format is canal, debezium or maxwell.
	Format string
	// Columns gives the SQL types that records do not carry, by database.table.column.
	Columns map[string]string
	// Location is the zone in which instants are printed, and in which Canal prints them. The default is UTC.
	Location *time.Location
	Watches  sources.Watches

	Logger *slog.Logger
	// OnError receives each failure after which Stream tries again.
	OnError func(error)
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

	opts.Location = cmp.Or(opts.Location, time.UTC)
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	if opts.OnError == nil {
		opts.OnError = func(err error) { opts.Logger.Warn("waiting for Kafka", "error", err) }
	}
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
