package testbed

import (
	"context"
	"maps"
	"sync"
)

// A Store is a state.Store in memory. The zero value is quick and never fails.
type Store struct {
	// Dice, if set, make it slow and unreliable.
	Dice *Dice
	// OnWrite, if set, is called after each write.
	OnWrite func()

	mu     sync.Mutex
	values map[string][]byte
}

// Get implements state.Store.
func (s *Store) Get(_ context.Context, key string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.values[key], nil
}

// Load implements state.Store.
func (s *Store) Load(context.Context) (map[string][]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.values), nil
}

// Write implements state.Store.
func (s *Store) Write(ctx context.Context, values map[string][]byte) error {
	if s.Dice != nil {
		if err := s.Dice.Call(ctx, "write"); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	if s.values == nil {
		s.values = map[string][]byte{}
	}
	maps.Copy(s.values, values)
	maps.DeleteFunc(s.values, func(_ string, value []byte) bool { return value == nil })
	s.mu.Unlock()
	if s.OnWrite != nil {
		s.OnWrite()
	}
	return nil
}
