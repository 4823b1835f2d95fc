package topic

import (
	"context"
	"math"
	"strconv"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/sources"
)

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
				ResourceType: kafkago.ResourceTypeTopic, ResourceName: p.Topic, ConfigNames: []string{"retention.ms", "cleanup.policy"},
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
	policies, shortest := s.policies(ctx, spans), forever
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
