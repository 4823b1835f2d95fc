package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
	"github.com/invalidator/invalidator/sources/postgres/internal/link"
	"github.com/invalidator/invalidator/sources/postgres/internal/plan"
	"github.com/invalidator/invalidator/sources/postgres/internal/row"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// oldestVersion is the first whose publications can be read as package catalog does.
const oldestVersion = 150000

// A stream is what outlasts a connection.
type stream struct {
	emit  func(sources.Batch) error
	until position
	// saved is nil unless the stream reads the source's own slot. Store may be nil.
	saved func() sources.Position
	store sources.SchemaStore
	// remainder is that of the sources.Range.
	remainder bool
	// temporary names the slot that is read, unless that is the source's own.
	temporary atomic.Pointer[string]
	// planFor judges the catalogues of the present session. Faults is what it last found wrong.
	planFor func(*catalog.Catalog) plan.Plan
	faults  []sources.Problem

	// sent is the last position that was emitted, and known the catalogue that goes with it, or nil.
	sent  position
	known *catalog.Catalog
	// stuck, if set, is why the server cannot decode the log after sent.
	stuck string
}

// brokenBy returns why a server may not have all that happened up to p, or "". The log cannot
// show that a write is gone which readers had seen and this worker had not.
func (p position) brokenBy(pulse server.Pulse, timeline int32) string {
	switch {
	case p.isZero():
		return ""
	case p.System != pulse.System:
		return "the position belongs to another cluster"
	case p.Timeline != 0 && p.Timeline != timeline:
		return "the server is on a new timeline: a failover or a restore may have lost writes"
	case p.Recovered != pulse.Recovered:
		return "the server has recovered from a crash or a backup, or is another one, and may have lost writes"
	case p.LSN > pulse.Flushed:
		return "the position lies past the end of the log: the server has been put back to an earlier state"
	}
	return ""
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
	if st.saved == nil {
		return false
	}
	before := st.faults
	st.faults = st.planFor(c).Problems()
	return !slices.Equal(before, st.faults)
}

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
	if st.saved != nil && st.sent.System == pulse.System && st.sent.Timeline != 0 && st.sent.Timeline != timeline {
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

	g, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, l.Close)() // also while emit blocks, so that no shutdown of the server waits for this
	k := &keeper{db: s.db, link: l, first: pulse, stream: st, epoch: begun.at.Epoch}
	k.pulse.Store(&pulse)
	g.Go(func() error { return k.run(ctx) })
	g.Go(func() error { return k.followAddress(ctx, s.endpoint) })
	g.Go(func() error { return watcher.Run(ctx) })
	g.Go(func() error { return keepWarm(ctx, s.lookups, s.opts.Watches.Joined()) })
	var own error
	g.Go(func() error {
		own = newSession(ctx, st, begun, l, k, watcher, row.NewLayouts(s.opts.Watches, s.opts.Location, s.catalog.Types, watcher)).run()
		return own
	})
	if err = g.Wait(); wait.IsFinal(own) {
		return own
	}
	if errors.Is(own, link.ErrUndecodable) {
		st.stuck = own.Error() + ", as when the publication did not exist, or a value is not in its encoding"
		return errors.New(st.stuck)
	}
	return cmp.Or(context.Cause(ctx), err)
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

// A beginning is where a session starts.
type beginning struct {
	at position
	// lost, if set, is the reason of a gap that comes first.
	lost string
	// expected, if set, is a transaction that has been read before, and must come first.
	expected commit
}

// start takes a slot, and has the server stream from it.
func (s *Source) start(ctx context.Context, st *stream, l *link.Link, pulse server.Pulse, timeline int32) (b beginning, err error) {
	from := st.sent
	name, err := s.takeSlot(ctx, st, l, pulse)
	if err != nil {
		return b, err
	}
	slot, err := server.ReadSlot(ctx, s.db, name)
	if err != nil {
		return b, err
	}
	b.at, b.lost = from, cmp.Or(st.stuck, from.brokenBy(pulse, timeline))
	switch {
	case st.stuck != "", from.isZero() && st.saved == nil:
		b.at.LSN = pulse.Flushed
	case b.lost != "", !from.Time.IsZero():
		b.at.LSN = 0
	case st.saved == nil, st.known == nil:
	case pulse.WouldWait && slot.Reader == 0 && st.confirmable(from.Epoch) > slot.Confirmed:
		slot.Confirmed = st.confirmable(from.Epoch)
		err = server.AdvanceSlot(ctx, s.db, name, slot.Confirmed)
	}
	if b.lost == "" && st.saved != nil && slot.Confirmed <= from.Last.LSN {
		b.expected = from.Last
	}
	if err != nil {
		return b, err
	}
	if err := l.Start(name, s.opts.Publication, cmp.Or(b.expected.LSN, b.at.LSN)); err != nil {
		return b, err
	}

	// Only now that the slot is held can nobody else move it.
	switch slot, err = server.ReadSlot(ctx, s.db, name); {
	case err != nil:
		return b, err
	case slot.Reader != l.PID():
		return b, errOtherServer
	case b.lost == "" && !from.isZero() && from.Time.IsZero() && slot.Confirmed > from.LSN && !st.remainder:
		b.lost = s.whyPassed(st)
	case slot.Confirmed > b.expected.LSN:
		b.expected = commit{}
	}
	b.at.Version = positionVersion
	b.at.Identity = pulse.Identity
	b.at.Timeline = timeline
	b.at.Slot = s.opts.Slot
	b.at.LSN = max(b.at.LSN, slot.Confirmed)
	b.at.Epoch = from.Epoch + 1
	if b.lost != "" {
		b.at.Last, b.expected = commit{}, commit{}
	}
	return b, nil
}

// recall returns the catalogue with which a session's first is compared. Having none is a gap, unless there is one anyway.
func (st *stream) recall(ctx context.Context, b *beginning) (known catalog.News, _ error) {
	if b.lost != "" || st.sent.isZero() {
		return known, nil
	}
	if st.known == nil && st.store != nil && st.saved != nil {
		stored, err := st.store.Get(ctx, st.sent.Schema)
		if err != nil {
			return known, fmt.Errorf("read the definitions of tables: %w", err)
		}
		if st.known = catalog.Decode(stored); st.known == nil {
			b.lost = "what the tables were at the checkpoint is not known, so DDL since then cannot be seen"
		}
	}
	return catalog.News{Catalog: st.known, Horizon: st.sent.Horizon}, nil
}
