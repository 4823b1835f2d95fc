package wait

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCallersShareARunThatBeginsAfterThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared Shared
		var runs atomic.Int64
		work := func(ctx context.Context) error {
			runs.Add(1)
			return For(ctx, time.Second)
		}
		var callers sync.WaitGroup
		for range 1000 {
			callers.Go(func() {
				called := time.Now()
				assert.NoError(t, shared.Do(t.Context(), work))
				assert.GreaterOrEqual(t, time.Since(called), time.Second)
			})
			time.Sleep(time.Microsecond)
		}
		callers.Wait()
		require.EqualValues(t, 2, runs.Load())
	})
}

func TestARunEndsWithItsLastCallerAndNotBefore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared Shared
		work := func(ctx context.Context) error { return For(ctx, time.Minute) }
		call := func(patience time.Duration) error {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			return shared.Do(ctx, work)
		}
		began := time.Now()
		var callers sync.WaitGroup
		callers.Go(func() { assert.Error(t, call(time.Second)) })
		synctest.Wait()
		callers.Go(func() { assert.Error(t, call(2*time.Second)) })
		require.NoError(t, call(time.Hour))
		require.Equal(t, time.Second+time.Minute, time.Since(began))
		callers.Wait()
	})
}
