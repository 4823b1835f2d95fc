package kafka

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"golang.org/x/sync/semaphore"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/internal/state"
)

// A store is a state.Store in partition 0 of a compacted topic. Each Load reads
// only what has been written since the last.
type store struct {
	b     *Backend
	topic string

	turn   *semaphore.Weighted // a mutex whose wait can be cancelled
	values map[string][]byte
	next   int64
	loaded time.Time
	last   seal
	// Records are lost before the offset lostBefore. The store says so until it has been given its ID there or later.
	lostBefore, idAt int64
	// heads are those of the values that were last seen in parts, by key.
	heads sync.Map
}

func newStore(b *Backend, topic string) *store {
	return &store{b: b, topic: topic, turn: semaphore.NewWeighted(1)}
}

func (s *store) Get(ctx context.Context, key string) (value []byte, err error) {
	err = s.read(ctx, func() { value = join(s.values, key) })
	return value, err
}

func (s *store) Load(ctx context.Context) (map[string][]byte, error) {
	values := map[string][]byte{}
	err := s.read(ctx, func() {
		for key := range s.values {
			if value := join(s.values, key); value != nil && !isPart(key) {
				values[key] = value
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}

// read calls look once the values are those of now.
func (s *store) read(ctx context.Context, look func()) error {
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.turn.Release(1)
	if exists, err := s.b.exists(ctx, s.topic, s.last != seal{}); !exists {
		s.values = nil
		return s.b.client.Named(err)
	}
	// Compaction drops the records of removals in the end.
	if time.Since(s.loaded) > time.Hour {
		s.values = nil
	}
	err := s.catchUp(ctx)
	if errors.Is(err, errEndLost) || errors.Is(err, kafkago.OffsetOutOfRange) {
		err = s.startOver(ctx)
	}
	if err != nil {
		s.values = nil
		return s.b.client.Named(err)
	}
	s.loaded = time.Now()
	if s.values[state.DeploymentKey] != nil && s.idAt < s.lostBefore {
		s.values[state.DeploymentKey] = state.DamagedDeployment()
	}
	look()
	return nil
}

// startOver reads a topic that is not the one that was read before.
func (s *store) startOver(ctx context.Context) error {
	spans, err := s.b.spans(ctx, s.topic, 0)
	if err != nil {
		return err
	}
	s.values = nil
	s.last = seal{}
	s.lostBefore = spans[0].End
	return s.catchUp(ctx)
}

// catchUp reads up to where the topic ended when it began, and from the start if there are no values.
func (s *store) catchUp(ctx context.Context) error {
	if s.values == nil {
		if err := s.b.confirm(ctx, s.topic, 0, s.last); err != nil {
			return err
		}
		spans, err := s.b.spans(ctx, s.topic, 0)
		if err != nil {
			return err
		}
		s.values = map[string][]byte{}
		s.next = spans[0].First
	}
	for target := int64(-1); target < 0 || s.next < target; {
		page, err := s.b.fetch(ctx, s.topic, 0, s.next, 0)
		if err != nil {
			return err
		}
		s.last, err = s.b.advance(ctx, s.last, page)
		if err != nil {
			return err
		}
		s.lostBefore = max(s.lostBefore, page.SkippedTo)
		if target < 0 {
			target = page.End
		}
		for _, r := range page.Records {
			s.take(r)
		}
		s.next = page.Next
	}
	return nil
}

// take applies one record to the values.
func (s *store) take(r broker.Record) {
	key := string(r.Key)
	s.values[key] = bytes.Clone(r.Value) // which would hold the whole reply
	if h, ok := parseHead(r.Value); ok && !isPart(key) {
		s.heads.Store(key, h)
	}
	if key == state.DeploymentKey {
		s.idAt = r.Offset
	}
	if r.Void || len(r.Value) == 0 {
		delete(s.values, key)
	}
}

func (s *store) Write(ctx context.Context, values map[string][]byte) error {
	var records []broker.Record
	for key, value := range values {
		replaced, inParts := s.heads.LoadAndDelete(key)
		records = append(records, split(key, value)...)
		if h, ok := parseHead(records[len(records)-1].Value); ok {
			s.heads.Store(key, h)
		}
		if inParts {
			for _, key := range replaced.(head).keys() {
				records = append(records, broker.Record{Key: []byte(key)})
			}
		}
	}
	err := s.b.produce(ctx, s.topic, 0, records)
	if err != nil && ctx.Err() == nil && s.b.createTopics(ctx) == nil {
		err = s.b.produce(ctx, s.topic, 0, records)
	}
	return s.b.client.Named(err)
}
