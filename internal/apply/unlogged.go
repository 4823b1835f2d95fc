package apply

import (
	"context"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
)

// directLease is how far ahead direct deletes are announced. It also allows for
// the clocks of two machines.
const directLease = 3 * time.Second

// AnnounceUnloggedDeletes tells the workers of deletes that do not pass the queue, until done is called.
// No worker can repeat those, so a failover that may have undone them is a gap.
func (c *Cache) AnnounceUnloggedDeletes(ctx context.Context, checkpoints state.Store) (done func()) {
	ctx = context.WithoutCancel(ctx)
	announce := func() {
		ctx, cancel := context.WithTimeout(ctx, directLease)
		defer cancel()
		stored, err := checkpoints.Load(ctx)
		if err == nil && len(state.Snapshot(stored).Names(state.NodesKey)) > 0 { // else no worker has run here
			err = state.SaveDirectUntil(ctx, checkpoints, c.Name, time.Now().Add(directLease))
		}
		if err != nil {
			c.Logger.Warn("the workers cannot be told of these deletes; if the cache fails over now, repeat them", "error", err)
		}
	}
	announce()
	renewing, stop := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for wait.For(renewing, time.Second) == nil {
			announce()
		}
	})
	return func() {
		stop()
		renewer.Wait()
		announce()
	}
}
