package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
	"github.com/invalidator/invalidator/sources/postgres/internal/link"
	"github.com/invalidator/invalidator/sources/postgres/internal/row"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// A stream is what outlasts a connection.
type stream struct {
	*Source
	emit  func(sources.Batch) error
	until position
	// saved is nil unless the stream reads the source's own slot. Store may be nil.
	saved func() sources.Position
	store sources.SchemaStore
	// remainder is that of the sources.Range.
	remainder bool
	// temporary names the slot that is read, unless that is the source's own.
	temporary atomic.Pointer[string]
	// pulse is that with which the present session began, and faults is what was last found wrong with the publication.
	pulse  server.Pulse
	faults []sources.Problem

	// sent is the last position that was emitted, and known the catalogue that goes with it, or nil.
	sent  position
	known *catalog.Catalog
	// stuck, if set, is why the server cannot decode the log after sent.
	stuck string
}

// ownsSlot reports whether the stream reads the source's own slot, and not a temporary copy.
func (st *stream) ownsSlot() bool { return st.saved != nil }

// connect runs one session.
func (st *stream) connect(ctx context.Context) error {
	l, timeline, err := link.Dial(ctx, st.endpoint)
	if err != nil {
		return err
	}
	defer l.Close()
	st.pulse, err = st.pulseBeside(ctx, l)
	if err != nil {
		return err
	}
	if st.sent.brokenBy(st.pulse, timeline) != "" {
		st.lookups.Reset() // which may lead to the former server
	}
	newTimeline := st.sent.System == st.pulse.System && st.sent.Timeline != 0 && st.sent.Timeline != timeline
	if st.ownsSlot() && newTimeline {
		st.failedOver.Store(new(time.Now()))
	}
	st.catalog.Types.Forget()

	begun, err := opener{st, l, timeline}.open(ctx)
	if err != nil {
		return err
	}
	known, err := st.recall(ctx, &begun)
	if err != nil {
		return err
	}
	watcher := catalog.NewWatcher(st.catalog, st.db, st.watched(), known)
	if err := watcher.Look(ctx); err != nil {
		return err
	}
	if st.ownsSlot() {
		st.leaderWatcher.Store(watcher)
	}
	return st.follow(ctx, l, begun, watcher)
}

// follow runs a session and all that goes on beside it, until one of them fails.
func (st *stream) follow(ctx context.Context, l *link.Link, begun beginning, watcher *catalog.Watcher) error {
	k := &keeper{db: st.db, link: l, first: st.pulse, stream: st, epoch: begun.at.Epoch}
	k.pulse.Store(new(st.pulse))

	g, ctx := errgroup.WithContext(ctx)
	// The link is closed also while emit blocks, so that no shutdown of the server waits for this.
	keepOpen := context.AfterFunc(ctx, l.Close)
	defer keepOpen()
	g.Go(func() error { return k.run(ctx) })
	g.Go(func() error { return k.followAddress(ctx, st.endpoint) })
	g.Go(func() error { return watcher.Run(ctx) })
	g.Go(func() error { return keepWarm(ctx, st.lookups, st.opts.Watches.HaveJoins()) })
	var sessionErr error
	g.Go(func() error {
		layouts := row.NewLayouts(st.opts.Watches, st.opts.Location, st.catalog.Types, watcher)
		sessionErr = newSession(ctx, st, begun, l, k, watcher, layouts).run()
		return sessionErr
	})
	_ = g.Wait() // its error is the cause of ctx

	switch {
	case wait.IsFinal(sessionErr):
		return sessionErr
	case errors.Is(sessionErr, link.ErrUndecodable):
		st.stuck = sessionErr.Error() + ", as when the publication did not exist, or a value is not in its encoding"
		return errors.New(st.stuck)
	default:
		return context.Cause(ctx)
	}
}

// confirmable returns how far the slot may move, or 0.
func (st *stream) confirmable(epoch int) pglogrepl.LSN {
	if p, _ := decode(st.saved()); p.Epoch == epoch { // one that cannot be read is zero
		return p.LSN
	}
	return 0
}

// hasNewFaults reports whether Check would say other things of a catalogue than of the last.
func (st *stream) hasNewFaults(c *catalog.Catalog) bool {
	if !st.ownsSlot() {
		return false
	}
	before := st.faults
	st.faults = st.planFor(c, st.pulse).Problems()
	return !slices.Equal(before, st.faults)
}

// recall returns the catalogue with which a session's first is compared. Having none is a gap, unless there is one anyway.
func (st *stream) recall(ctx context.Context, b *beginning) (known catalog.News, _ error) {
	if b.lost != "" || st.sent.isZero() {
		return known, nil
	}
	if st.known == nil && st.store != nil && st.ownsSlot() {
		stored, err := st.store.Get(ctx, st.sent.Schema)
		if err != nil {
			return known, fmt.Errorf("read the definitions of tables: %w", err)
		}
		st.known = catalog.Decode(stored)
		if st.known == nil {
			b.lost = "what the tables were at the checkpoint is not known, so DDL since then cannot be seen"
		}
	}
	return catalog.News{Catalog: st.known, Horizon: st.sent.Horizon}, nil
}
