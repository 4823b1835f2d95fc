package capture

import (
	"context"
	"log/slog"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/queue/checkpoint"
	"github.com/invalidator/invalidator/internal/queue/watermark"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

// maxLateWrites is how many values may be on their way to the shelf before the stream waits.
const maxLateWrites = 16

// A lateShelf writes beside the stream. Deletes go on meanwhile, and the checkpoint
// waits, so no position is saved before the values that it names.
type lateShelf struct {
	sources.Shelf
	ctx    context.Context // of the writes, which outlast a connection to the source
	safe   *watermark.Tracker[checkpoint.Checkpoint]
	logger *slog.Logger
	writes errgroup.Group
}

func newLateShelf(ctx context.Context, shelf sources.Shelf, safe *watermark.Tracker[checkpoint.Checkpoint], logger *slog.Logger) *lateShelf {
	s := &lateShelf{Shelf: shelf, ctx: ctx, safe: safe, logger: logger}
	s.writes.SetLimit(maxLateWrites)
	return s
}

// Put implements sources.Shelf.
func (s *lateShelf) Put(ctx context.Context, id string, value []byte) error {
	if s.safe.Safe() == nil { // the first position is to be saved at once
		return s.Shelf.Put(ctx, id, value)
	}
	done := s.safe.Add()
	report := func(err error) {
		s.logger.Warn("cannot save the definitions of tables; the checkpoint waits", "error", err)
	}
	s.writes.Go(func() error {
		err := wait.Retry(s.ctx, report, func() error { return s.Shelf.Put(s.ctx, id, value) })
		if err == nil {
			done()
		}
		return err
	})
	return nil
}

// wait returns once every write is done or cut short.
func (s *lateShelf) wait() {
	_ = s.writes.Wait() // one that was cut short holds the checkpoint back
}
