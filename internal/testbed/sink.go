package testbed

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/invalidator/invalidator/sinks"
)

// A Sink is a sinks.Sink of one node, which notes when each key was deleted. It
// can neither be scanned nor read.
type Sink struct {
	sinks.Sink
	Dice *Dice

	mu      sync.Mutex
	deleted map[string][]time.Time
}

// Delete implements sinks.Sink. It fails now as a whole, now for one key.
func (s *Sink) Delete(ctx context.Context, batch []sinks.Delete) (result sinks.Result, err error) {
	if err := s.Dice.Call(ctx); err != nil {
		return result, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deleted == nil {
		s.deleted = map[string][]time.Time{}
	}
	for i, d := range batch {
		if s.Dice.OneIn(8) {
			result.Failures = append(result.Failures, sinks.Failure{Index: i, Err: ErrScripted, Permanent: s.Dice.OneIn(4)})
		} else {
			s.deleted[d.Key] = append(s.deleted[d.Key], time.Now())
		}
	}
	return result, nil
}

// Probe implements sinks.Sink. The node counts as away, so that dead letters stay.
func (*Sink) Probe(context.Context, []byte) sinks.Health {
	return sinks.Health{Nodes: []sinks.Node{{Name: "node", Err: ErrScripted}}}
}

// Deleted returns the times at which a key was deleted.
func (s *Sink) Deleted(key string) []time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.deleted[key])
}
