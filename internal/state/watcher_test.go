package state

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A countingStore holds only how often it has been loaded.
type countingStore struct {
	Store
	loads byte
}

func (s *countingStore) Load(context.Context) (map[string][]byte, error) {
	s.loads++
	return map[string][]byte{"loads": {s.loads}}, nil
}

func TestAllWhoWaitShareOneReadThatBeginsAfterTheyAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &countingStore{}
		w := NewWatcher(store)
		_, err := w.Read(t.Context())
		require.NoError(t, err)

		var pollers sync.WaitGroup
		for range 100 {
			pollers.Go(func() {
				stored, err := w.Next(t.Context())
				assert.NoError(t, err)
				assert.Equal(t, []byte{2}, stored["loads"])
			})
		}
		synctest.Wait()
		_, err = w.Read(t.Context())
		require.NoError(t, err)
		pollers.Wait()
		require.EqualValues(t, 2, store.loads)
	})
}
