package apply

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
)

func TestAnEngineThatStaysFullHoldsUpItsCallerOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		buried, done := 0, 0
		bury := func(dead []retry.Dead, stored func()) {
			buried += len(dead)
			stored()
		}
		o := &overflow{engine: retry.New(&testbed.Sink{}, retry.Options{MaxBytes: 1, Bury: bury}), patience: time.Second, bury: bury}
		started := time.Now()
		for range 10 {
			require.NoError(t, o.submit(t.Context(), retry.Job{Deletes: []sinks.Delete{{Op: sinks.OpPattern, Key: "a*"}}, Done: func() { done++ }}))
		}
		require.Equal(t, []any{time.Second, 9, 9}, []any{time.Since(started), buried, done})
	})
}
