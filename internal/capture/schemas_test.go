package capture

import (
	"context"
	"errors"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/queue/watermark"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/sources"
)

// A toldStore ends each write as it is told.
type toldStore struct {
	sources.SchemaStore
	outcomes chan error
}

func (s toldStore) Put(ctx context.Context, _ string, _ []byte) error {
	select {
	case err := <-s.outcomes:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestNoPositionIsSafeBeforeItsValuesAreStored(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var safe watermark.Tracker[mark]
	mark := func(text string) {
		safe.Mark(mark{Checkpoint: state.Checkpoint{Position: sources.Position{Text: text}}})
	}
	store, down := toldStore{outcomes: make(chan error)}, errors.New("down")
	schemas := newLateSchemas(ctx, store, &safe, slog.New(slog.DiscardHandler))

	go func() { store.outcomes <- down }()
	require.NoError(t, schemas.Put(ctx, "0", nil), "the stream starts though nothing can be written")
	mark("first")
	require.Nil(t, safe.Safe())
	store.outcomes <- nil
	schemas.wait()

	require.NoError(t, schemas.Put(ctx, "2", nil))
	mark("second")
	store.outcomes <- down
	require.Equal(t, "first", safe.Safe().Position.Text)
	store.outcomes <- nil
	schemas.wait()
	require.Equal(t, "second", safe.Safe().Position.Text)

	require.NoError(t, schemas.Put(ctx, "3", nil))
	mark("third")
	stop()
	schemas.wait()
	require.Equal(t, "second", safe.Safe().Position.Text)
}
