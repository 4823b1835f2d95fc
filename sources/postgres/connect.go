package postgres

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
	"github.com/invalidator/invalidator/sources/postgres/internal/link"
	"github.com/invalidator/invalidator/sources/postgres/internal/plan"
	"github.com/invalidator/invalidator/sources/postgres/internal/row"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// oldestVersion is the first whose publications can be read as package catalog does.
const oldestVersion = 150000

// connect runs one session.
func (s *Source) connect(ctx context.Context, st *stream) error {
	l, timeline, err := link.Dial(ctx, s.endpoint)
	if err != nil {
		return err
	}
	defer l.Close()
	pulse, err := s.pulseBeside(ctx, l)
	if err != nil {
		return err
	}
	if st.sent.brokenBy(pulse, timeline) != "" {
		s.lookups.Reset() // which may lead to the former server
	}
	newTimeline := st.sent.System == pulse.System && st.sent.Timeline != 0 && st.sent.Timeline != timeline
	if st.saved != nil && newTimeline {
		s.failedOver.Store(new(time.Now()))
	}
	s.catalog.Types.Forget()
	st.planFor = func(c *catalog.Catalog) plan.Plan { return s.planFor(c, pulse) }
	begun, err := s.start(ctx, st, l, pulse, timeline)
	if err != nil {
		return err
	}
	known, err := st.recall(ctx, &begun)
	if err != nil {
		return err
	}
	watcher := catalog.NewWatcher(s.catalog, s.db, s.watched(), known)
	if err := watcher.Look(ctx); err != nil {
		return err
	}
	if st.saved != nil {
		s.leaderWatcher.Store(watcher)
	}
	k := &keeper{db: s.db, link: l, first: pulse, stream: st, epoch: begun.at.Epoch}
	k.pulse.Store(&pulse)
	return s.follow(ctx, begun, k, watcher)
}

// follow runs a session and all that goes on beside it, until one of them fails.
func (s *Source) follow(ctx context.Context, begun beginning, k *keeper, watcher *catalog.Watcher) error {
	st := k.stream
	g, ctx := errgroup.WithContext(ctx)
	// The link is closed also while emit blocks, so that no shutdown of the server waits for this.
	keepOpen := context.AfterFunc(ctx, k.link.Close)
	defer keepOpen()
	g.Go(func() error { return k.run(ctx) })
	g.Go(func() error { return k.followAddress(ctx, s.endpoint) })
	g.Go(func() error { return watcher.Run(ctx) })
	g.Go(func() error { return keepWarm(ctx, s.lookups, s.opts.Watches.Joined()) })
	var sessionErr error
	g.Go(func() error {
		layouts := row.NewLayouts(s.opts.Watches, s.opts.Location, s.catalog.Types, watcher)
		sessionErr = newSession(ctx, st, begun, k.link, k, watcher, layouts).run()
		return sessionErr
	})
	firstErr := g.Wait()

	switch {
	case wait.IsFinal(sessionErr):
		return sessionErr
	case errors.Is(sessionErr, link.ErrUndecodable):
		st.stuck = sessionErr.Error() + ", as when the publication did not exist, or a value is not in its encoding"
		return errors.New(st.stuck)
	default:
		return cmp.Or(context.Cause(ctx), firstErr)
	}
}

// pulseBeside returns the pulse of l's server, once it is sure that the other connections lead there too.
func (s *Source) pulseBeside(ctx context.Context, l *link.Link) (server.Pulse, error) {
	for _, db := range []*pgxpool.Pool{s.db, s.catalog.DB} {
		serves, err := server.Serves(ctx, db, l.PID())
		if err != nil {
			return server.Pulse{}, err
		}
		if !serves {
			return server.Pulse{}, errOtherServer
		}
	}
	pulse, err := server.ReadPulse(ctx, s.db)
	if err == nil && pulse.Version < oldestVersion {
		err = errors.New("the server is older than PostgreSQL 15")
	}
	return pulse, err
}
