package capture

import (
	"context"
	"log/slog"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/queue/watermark"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

// maxLateWrites is how many values may be on their way to the store before the stream waits.
const maxLateWrites = 16

// lateSchemas writes beside the stream. Deletes go on meanwhile, and the checkpoint
// waits, so no position is saved before the values that it names.
type lateSchemas struct {
	store  sources.SchemaStore
	ctx    context.Context // of the writes, which outlast a connection to the source
	safe   *watermark.Tracker[mark]
	logger *slog.Logger
	writes errgroup.Group
}

func newLateSchemas(ctx context.Context, store sources.SchemaStore, safe *watermark.Tracker[mark], logger *slog.Logger) *lateSchemas {
	s := &lateSchemas{store: store, ctx: ctx, safe: safe, logger: logger}
	s.writes.SetLimit(maxLateWrites)
	return s
}

// Get implements sources.SchemaStore.
func (s *lateSchemas) Get(ctx context.Context, id string) ([]byte, error) {
	return s.store.Get(ctx, id)
}

// Put implements sources.SchemaStore.
func (s *lateSchemas) Put(ctx context.Context, id string, value []byte) error {
	// The first position is to be saved at once, but a full disk must not keep the stream from starting.
	if s.safe.Safe() == nil && s.store.Put(ctx, id, value) == nil {
		return nil
	}
	done := s.safe.Add()
	report := func(err error) {
		s.logger.Warn("cannot save the definitions of tables; the checkpoint waits", "error", err)
	}
	s.writes.Go(func() error {
		err := wait.Retry(s.ctx, report, func() error { return s.store.Put(s.ctx, id, value) })
		if err == nil {
			done()
		}
		return err
	})
	return nil
}

// wait returns once every write is done or cut short.
func (s *lateSchemas) wait() {
	_ = s.writes.Wait() // one that was cut short holds the checkpoint back
}
