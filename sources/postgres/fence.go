package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// Fence implements sources.Fencer. Now is not enough, for three reasons:
//   - With synchronous_commit off, a commit is visible before it is flushed.
//   - After a failover, the old server's positions can lie past the end of the new one's log.
//   - A migration shows only in the catalogues.
func (s *Source) Fence(ctx context.Context) (passed func(sources.Position) bool, err error) {
	pulse, err := server.ReadPulse(ctx, s.db)
	if err != nil {
		return nil, err
	}
	end, err := s.endOfCommits(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.awaitMigrations(ctx); err != nil {
		return nil, err
	}
	return func(p sources.Position) bool {
		at, err := decode(p)
		return err == nil && at.Identity == pulse.Identity && at.Time.IsZero() && at.LSN >= end
	}, nil
}

// endOfCommits returns a place in the flushed log that no commit before the call lies behind.
// What an open transaction has written may never be flushed, but a commit is within three rounds of the WAL writer.
func (s *Source) endOfCommits(ctx context.Context) (pglogrepl.LSN, error) {
	first, err := server.ReadLogEnd(ctx, s.db)
	if err != nil || first.Flushed >= first.Inserted {
		return first.Inserted, err
	}
	began := time.Now()
	var now server.LogEnd
	err = wait.Eagerly(ctx, func() (bool, error) {
		overdue := time.Since(began) > 3*first.WriterDelay
		now, err = server.ReadLogEnd(ctx, s.db)
		return now.Flushed >= first.Inserted || overdue && now.Flushed >= now.Written, err
	})
	return min(first.Inserted, now.Flushed), err
}

var errReconnected = errors.New("the stream has reconnected")

// awaitMigrations returns once the stream has emitted the gaps of all that the catalogues show now.
func (s *Source) awaitMigrations(ctx context.Context) error {
	watcher := s.leaderWatcher.Load()
	if watcher == nil {
		return nil
	}
	if err := watcher.Refresh(ctx); err != nil {
		return err
	}
	return wait.Eagerly(ctx, func() (bool, error) {
		if s.leaderWatcher.Load() != watcher {
			return false, errReconnected
		}
		return !watcher.OwesGaps(), nil
	})
}
