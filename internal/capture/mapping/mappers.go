package mapping

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
)

// maxMappers is how many pages of rows one stream turns into keys at once, however many rules it has.
const maxMappers = 2

// mappers are lent to batchers for one page at a time.
type mappers struct {
	rules *keymap.Map
	room  *semaphore.Weighted

	mu   sync.Mutex
	idle []*keymap.Mapper
}

func newMappers(rules *keymap.Map) *mappers {
	return &mappers{rules: rules, room: semaphore.NewWeighted(maxMappers)}
}

func (m *mappers) borrow(ctx context.Context) (*keymap.Mapper, error) {
	if err := wait.Acquire(ctx, m.room, 1); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.idle) == 0 {
		return m.rules.NewMapper(), nil
	}
	mapper := m.idle[len(m.idle)-1]
	m.idle = m.idle[:len(m.idle)-1]
	return mapper, nil
}

// giveBack takes a mapper that has been emptied.
func (m *mappers) giveBack(mapper *keymap.Mapper) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.idle = append(m.idle, mapper)
	m.room.Release(1)
}
