package retry

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sinks"
)

type deleterFunc func([]sinks.Delete) sinks.Result

func (f deleterFunc) Delete(_ context.Context, batch []sinks.Delete) (sinks.Result, error) {
	return f(batch), nil
}

var obedient = deleterFunc(func([]sinks.Delete) sinks.Result { return sinks.Result{} })

func buryAtOnce(_ []Dead, stored func()) { stored() }

func TestNewRefusesOptionsThatCannotWork(t *testing.T) {
	require.PanicsWithValue(t, "retry.New: the cache is nil", func() { New(nil, Options{Bury: buryAtOnce}) })
	require.Panics(t, func() { New(obedient, Options{}) })
	for _, opts := range []Options{{MaxBatch: -1}, {MaxBytes: -1}, {Delays: []time.Duration{-time.Second}}} {
		opts.Bury = buryAtOnce
		require.Panics(t, func() { New(obedient, opts) }, "%+v", opts)
	}
}

func TestDelaysMayComeInAnyOrder(t *testing.T) {
	require.Contains(t, scenario(t, Options{Delays: []time.Duration{5 * time.Second, 2 * time.Second}}, never, nil), "2s k on a")
}

func TestAJobNeedsNoDoneButAKnownOp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var deleted []sinks.Delete
		e := New(deleterFunc(func(batch []sinks.Delete) sinks.Result { deleted = append(deleted, batch...); return sinks.Result{} }), Options{Bury: buryAtOnce})
		go func() { _ = e.Run(t.Context()) }()
		require.Error(t, e.Submit(t.Context(), Job{Deletes: []sinks.Delete{{Op: 7, Key: "a"}}}))
		require.NoError(t, e.Submit(t.Context(), Job{Deletes: []sinks.Delete{{Key: "b"}}}))
		synctest.Wait()
		require.Equal(t, []sinks.Delete{{Key: "b"}}, deleted)
	})
}

func TestAFailureOutsideItsBatchIsNoSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := New(deleterFunc(func([]sinks.Delete) sinks.Result { return sinks.Result{Failures: []sinks.Failure{{Index: 1}}} }), Options{Bury: buryAtOnce})
		go func() { _ = e.Run(t.Context()) }()
		var done atomic.Bool
		require.NoError(t, e.Submit(t.Context(), Job{Deletes: []sinks.Delete{{Key: "k"}}, Done: func() { done.Store(true) }}))
		time.Sleep(time.Second)
		require.False(t, done.Load())
	})
}
