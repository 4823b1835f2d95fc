package postgres

import (
	"cmp"
	"context"
	"fmt"

	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
	"github.com/invalidator/invalidator/sources/postgres/internal/link"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// A beginning is where a session starts.
type beginning struct {
	at position
	// lost, if set, is the reason of a gap that comes first.
	lost string
	// expected, if set, is a transaction that has been read before, and must come first.
	expected commit
}

// start takes a slot, and has the server stream from it.
func (s *Source) start(ctx context.Context, st *stream, l *link.Link, pulse server.Pulse, timeline int32) (beginning, error) {
	b := beginning{at: st.sent}
	name, err := s.takeSlot(ctx, st, l, pulse)
	if err != nil {
		return b, err
	}
	b.lost = cmp.Or(st.stuck, st.sent.brokenBy(pulse, timeline))
	if err := s.aim(ctx, st, &b, name, pulse); err != nil {
		return b, err
	}
	if err := l.Start(name, s.opts.Publication, cmp.Or(b.expected.LSN, b.at.LSN)); err != nil {
		return b, err
	}

	// Only now that the slot is held can nobody else move it.
	slot, err := server.ReadSlot(ctx, s.db, name)
	if err != nil {
		return b, err
	}
	if slot.Reader != l.PID() {
		return b, errOtherServer
	}
	if b.lost == "" && st.isPassedBy(slot) {
		b.lost = s.whyPassed(st)
	}
	if b.lost != "" || slot.Confirmed > b.expected.LSN {
		b.expected = commit{}
	}
	if b.lost != "" {
		b.at.Last = commit{}
	}
	b.at.Version = positionVersion
	b.at.Identity = pulse.Identity
	b.at.Timeline = timeline
	b.at.Slot = s.opts.Slot
	b.at.LSN = max(b.at.LSN, slot.Confirmed)
	b.at.Epoch = st.sent.Epoch + 1
	return b, nil
}

// aim chooses the place from which to ask for the log:
//   - The end of the log, if the server cannot decode what comes next, or a temporary slot is to begin at the present.
//   - Wherever the slot is, after a gap or for a start by time.
//   - Otherwise the last position. If the slot still has the transaction before that, it is read again, which shows that the log is the same.
func (s *Source) aim(ctx context.Context, st *stream, b *beginning, slotName string, pulse server.Pulse) error {
	slot, err := server.ReadSlot(ctx, s.db, slotName)
	if err != nil {
		return err
	}
	from := st.sent
	ownSlot := st.saved != nil
	switch {
	case st.stuck != "", from.isZero() && !ownSlot:
		b.at.LSN = pulse.Flushed
	case b.lost != "", !from.Time.IsZero():
		b.at.LSN = 0
	case ownSlot && st.known != nil && pulse.WouldWait && slot.Reader == 0:
		if saved := st.confirmable(from.Epoch); saved > slot.Confirmed {
			slot.Confirmed = saved
			err = server.AdvanceSlot(ctx, s.db, slotName, saved)
		}
	}
	if b.lost == "" && ownSlot && slot.Confirmed <= from.Last.LSN {
		b.expected = from.Last
	}
	return err
}

// isPassedBy reports whether a slot has given up changes that the stream has yet to read.
func (st *stream) isPassedBy(slot server.Slot) bool {
	hasPlace := !st.sent.isZero() && st.sent.Time.IsZero()
	return hasPlace && slot.Confirmed > st.sent.LSN && !st.remainder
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
		st.known = catalog.Decode(stored)
		if st.known == nil {
			b.lost = "what the tables were at the checkpoint is not known, so DDL since then cannot be seen"
		}
	}
	return catalog.News{Catalog: st.known, Horizon: st.sent.Horizon}, nil
}
