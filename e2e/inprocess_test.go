//go:build e2e

package e2e

import (
	"context"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
	product "github.com/invalidator/invalidator/internal/worker"
)

// startInProcess runs w's configuration in the test's own process, which costs far less than
// to start the binary, and returns once the worker is ready. It has no page, and cannot be killed.
func (w worker) startInProcess() (stop func()) {
	w.t.Helper()
	log, err := w.OpenLog()
	require.NoError(w.t, err)
	running := product.New(w.open(log), product.All, "test")
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- running.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(w.t, <-ended)
		assert.NoError(w.t, running.Close())
		assert.NoError(w.t, log.Close())
	})
	w.t.Cleanup(stop)
	lab.Await(w.t, "the worker to be ready", func() error {
		require.Empty(w.t, ended, "it has ended")
		reasons := running.NotReady()
		return unless(len(reasons) == 0, "%q", reasons)
	})
	return stop
}
