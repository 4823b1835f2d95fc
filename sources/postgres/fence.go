package postgres

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// A fencer is the sources.Fencer of a database.
type fencer struct {
	*database
	// leaderWatcher is that of the latest connection of the stream whose positions are saved.
	leaderWatcher atomic.Pointer[catalog.Watcher]
}

// Fence implements sources.Fencer. Now is not enough, for three reasons:
//   - With synchronous_commit off, a commit is visible before it is flushed.
//   - After a failover, the old server's positions can lie past the end of the new one's log.
//   - A migration shows only in the catalogues.
func (f *fencer) Fence(ctx context.Context) (passed func(sources.Position) bool, err error) {
	pulse, err := server.ReadPulse(ctx, f.db)
	if err != nil {
		return nil, err
	}
	end, err := f.endOfCommits(ctx)
	if err != nil {
		return nil, err
	}
	if err := f.awaitMigrations(ctx); err != nil {
		return nil, err
	}
	return func(p sources.Position) bool {
		at, err := decode(p)
		return err == nil && at.Identity == pulse.Identity && at.Time.IsZero() && at.LSN >= end
	}, nil
}

// endOfCommits returns a place in the flushed log that no commit before the call lies behind.
// What an open transaction has written may never be flushed, but a commit is within three rounds of the WAL writer.
func (f *fencer) endOfCommits(ctx context.Context) (pglogrepl.LSN, error) {
	first, err := server.ReadLogEnd(ctx, f.db)
	if err != nil || first.Flushed >= first.Inserted {
		return first.Inserted, err
	}
	began := time.Now()
	var now server.LogEnd
	err = wait.Eagerly(ctx, func() (bool, error) {
		overdue := time.Since(began) > 3*first.WriterDelay
		now, err = server.ReadLogEnd(ctx, f.db)
		allFlushed := now.Flushed >= now.Written
		return now.Flushed >= first.Inserted || (overdue && allFlushed), err
	})
	return min(first.Inserted, now.Flushed), err
}

var errReconnected = errors.New("the stream has reconnected")

// awaitMigrations returns once the stream has emitted the gaps of all that the catalogues show now.
func (f *fencer) awaitMigrations(ctx context.Context) error {
	watcher := f.leaderWatcher.Load()
	if watcher == nil {
		return nil
	}
	if err := watcher.Refresh(ctx); err != nil {
		return err
	}
	return wait.Eagerly(ctx, func() (bool, error) {
		if f.leaderWatcher.Load() != watcher {
			return false, errReconnected
		}
		return !watcher.OwesGaps(), nil
	})
}
