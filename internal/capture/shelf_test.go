package capture

import (
	"context"
	"errors"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/queue/checkpoint"
	"github.com/invalidator/invalidator/internal/queue/watermark"
	"github.com/invalidator/invalidator/sources"
)

// A toldShelf ends each write as it is told.
type toldShelf struct {
	sources.Shelf
	outcomes chan error
}

func (s toldShelf) Put(ctx context.Context, _ string, _ []byte) error {
	select {
	case err := <-s.outcomes:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestNoPositionIsSafeBeforeItsValuesAreOnTheShelf(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var safe watermark.Tracker[checkpoint.Checkpoint]
	mark := func(text string) { safe.Mark(checkpoint.Checkpoint{Position: sources.Position{Text: text}}) }
	store, down := toldShelf{outcomes: make(chan error)}, errors.New("down")
	shelf := newLateShelf(ctx, store, &safe, slog.New(slog.DiscardHandler))

	go func() { store.outcomes <- down }()
	require.ErrorIs(t, shelf.Put(ctx, "1", nil), down, "the first is written at once")
	mark("first")

	require.NoError(t, shelf.Put(ctx, "2", nil))
	mark("second")
	store.outcomes <- down
	require.Equal(t, "first", safe.Safe().Position.Text)
	store.outcomes <- nil
	shelf.wait()
	require.Equal(t, "second", safe.Safe().Position.Text)

	require.NoError(t, shelf.Put(ctx, "3", nil))
	mark("third")
	stop()
	shelf.wait()
	require.Equal(t, "second", safe.Safe().Position.Text)
}
