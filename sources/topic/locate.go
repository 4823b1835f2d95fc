package topic

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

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
		if span, exists := spans[p]; !exists {
			return nil, fmt.Errorf("the source has no %s", p)
		} else if m.Offset > span.End {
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
