package topic

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/sources"
)

// Now implements sources.Source.
func (s *Source) Now(ctx context.Context) (sources.Position, error) {
	return s.Locate(ctx, sources.Target{})
}

// Locate implements sources.Rewinder. A text is a list of topic:partition:offset; a partition
// that it leaves out is read from its start. A time is that of the records, not of their changes.
func (s *Source) Locate(ctx context.Context, t sources.Target) (sources.Position, error) {
	spans, err := s.spans(ctx)
	if err != nil {
		return sources.Position{}, err
	}
	p := position{map[broker.Partition]mark{}, s.opts.Topics}
	switch {
	case t.Text != "":
		p.marks, err = typedMarks(t.Text, spans)
	case !t.Time.IsZero():
		p.marks, err = s.marksAt(ctx, t.Time, spans)
	default:
		for partition, span := range spans {
			p.marks[partition] = mark{Offset: span.End}
		}
	}
	if err != nil {
		return sources.Position{}, err
	}
	return p.encode(), nil
}

func typedMarks(text string, spans map[broker.Partition]broker.Span) (map[broker.Partition]mark, error) {
	marks, err := parseMarks(text)
	for p, m := range marks {
		span, exists := spans[p]
		if !exists {
			return nil, fmt.Errorf("the source has no %s", p)
		}
		if m.Offset > span.End {
			return nil, fmt.Errorf("%s ends at offset %d", p, span.End)
		}
	}
	return marks, err
}

// marksAt puts a mark before the first record of a partition if later ones than at may have expired, so that reading from there is a gap.
func (s *Source) marksAt(ctx context.Context, at time.Time, spans map[broker.Partition]broker.Span) (map[broker.Partition]mark, error) {
	offsets, err := s.client.OffsetsAt(ctx, slices.Collect(maps.Keys(spans)), at)
	if err != nil {
		return nil, s.client.Named(err)
	}
	policies := s.policies(ctx, spans)
	marks := map[broker.Partition]mark{}
	for p, span := range spans {
		offset := offsets[p]
		if offset < 0 {
			offset = span.End
		}
		idle := span.First == span.End && time.Since(at) < policies[p.Topic].age
		if offset == span.First && offset > 0 && !idle {
			offset--
		}
		marks[p] = mark{Offset: offset}
	}
	return marks, nil
}

// A policy is what a topic does with old records.
type policy struct {
	// age is when they expire, or 0 if that is not known.
	age       time.Duration
	compacted bool
}

const forever = time.Duration(math.MaxInt64)

// policies leaves out the topics that the user may not ask about.
func (s *Source) policies(ctx context.Context, spans map[broker.Partition]broker.Span) map[string]policy {
	request := &kafkago.DescribeConfigsRequest{}
	for p := range spans {
		if p.ID == 0 {
			request.Resources = append(request.Resources, kafkago.DescribeConfigRequestResource{
				ResourceType: kafkago.ResourceTypeTopic,
				ResourceName: p.Topic,
				ConfigNames:  []string{"retention.ms", "cleanup.policy"},
			})
		}
	}
	policies := map[string]policy{}
	reply, err := s.client.DescribeConfigs(ctx, request)
	if err != nil {
		return policies
	}
	for _, resource := range reply.Resources {
		var p policy
		for _, e := range resource.ConfigEntries {
			switch millis, err := strconv.ParseInt(e.ConfigValue, 10, 64); {
			case err != nil:
				p.compacted = strings.Contains(e.ConfigValue, "compact")
			case millis < 0 || millis > forever.Milliseconds():
				p.age = forever
			default:
				p.age = time.Duration(millis) * time.Millisecond
			}
		}
		policies[resource.ResourceName] = p
	}
	return policies
}

// Retention implements sources.Rewinder. What lies behind p is reckoned from the shortest retention.ms.
func (s *Source) Retention(ctx context.Context, p sources.Position, asOf time.Time) (r sources.Retention, err error) {
	at, err := decodePosition(p)
	if err != nil {
		return r, err
	}
	spans, err := s.spans(ctx)
	if err != nil {
		return r, err
	}
	policies := s.policies(ctx, spans)
	shortest := forever
	for partition, span := range spans {
		if lost := outside(at.marks[partition].Offset, span); lost != "" && anyFits(at.globs, partition.Topic) {
			r.Lost = partition.String() + ": " + lost
		}
		if age := policies[partition.Topic].age; age > 0 {
			shortest = min(shortest, age)
		}
	}
	if shortest < forever && !asOf.IsZero() {
		r.Behind = max(shortest-time.Since(asOf), 0)
		r.Trimmed = true
	}
	return r, nil
}

const madeAgain = "it was made again, or a broker lost records"

// outside says why an offset is not among those that a partition holds, if it is not.
func outside(offset int64, held broker.Span) string {
	switch {
	case offset < held.First:
		return "records expired before they were read"
	case offset > held.End:
		return madeAgain
	}
	return ""
}
