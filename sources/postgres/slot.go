package postgres

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/link"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// takeSlot sees to it that the stream has one, and returns its name.
func (s *Source) takeSlot(ctx context.Context, st *stream, l *link.Link, pulse server.Pulse) (name string, _ error) {
	if st.sent.isZero() { // the server looks for the publication as of each change, so that must be older than the slot
		if err := s.needPublication(ctx); err != nil {
			return "", err
		}
	}
	own, err := server.ReadSlot(ctx, s.db, s.opts.Slot)
	if err != nil {
		return "", err
	}
	if st.saved != nil {
		return own.Name, s.ownSlot(ctx, st, l, pulse, own)
	}
	// A temporary one lasts as long as l. It begins at the place of the source's own, if there is that.
	name = fmt.Sprint("invalidator_temporary_", l.PID())
	st.temporary.Store(&name)
	if own.Usable() {
		return name, l.CopySlot(ctx, own.Name, name, true)
	}
	return name, s.createSlot(ctx, st, l, name)
}

// ownSlot keeps the source's slot if that can be read, and otherwise makes one.
func (s *Source) ownSlot(ctx context.Context, st *stream, l *link.Link, pulse server.Pulse, slot server.Slot) (err error) {
	from := st.sent
	switch {
	case slot.Foreign && !from.wasReadThrough(slot, pulse):
		return foreign(slot)
	case slot.Foreign: // another database has taken the name, as a restored copy does
		err = server.DropForeignSlot(ctx, s.db, slot.Name)
	case slot.Lost:
		err = server.DropSlot(ctx, s.db, slot.Name)
	case slot.Failover && slot.Reader == 0: // a failover is a gap in any case, and the flag stalls the stream while a standby is down
		return l.ClearFailover(ctx, slot.Name)
	case slot.Exists:
		return nil
	case from.isZero():
		err = s.needLimit(ctx)
	}
	if err != nil {
		return err
	}
	// If the checkpoint was read through another, as when the source has been renamed, the new one carries on from that.
	former, _ := server.ReadSlot(ctx, s.db, from.Slot) // one that cannot be had is a gap
	if !former.Usable() || from.System != pulse.System {
		return s.createSlot(ctx, st, l, slot.Name)
	}
	if err := l.CopySlot(ctx, former.Name, slot.Name, false); err != nil {
		return err
	}
	if err := server.DropSlot(ctx, s.db, former.Name); err != nil {
		s.opts.Logger.Warn("the former slot still holds the log back", "slot", former.Name, "error", err)
	}
	return nil
}

// wasReadThrough reports whether p came from that very slot. One that somebody has made since would be past it.
func (p position) wasReadThrough(slot server.Slot, pulse server.Pulse) bool {
	return p.Slot == slot.Name && p.System == pulse.System && slot.Reader == 0 && slot.Confirmed != 0 && slot.Confirmed <= p.LSN
}

func foreign(slot server.Slot) error {
	return fmt.Errorf("the slot %s belongs to another database or program; give the source another slot", slot.Name)
}

// While a slot is being made, the worker says every reportEvery for whom it waits. It repeats its gap after gapEvery.
const reportEvery, gapEvery = 3 * time.Second, time.Minute

// createSlot waits for the transactions that are writing. It does not give up, for a new attempt would wait for newer ones too.
func (s *Source) createSlot(ctx context.Context, st *stream, l *link.Link, name string) error {
	var reporting sync.WaitGroup
	defer reporting.Wait()
	waiting, done := context.WithCancel(ctx)
	defer done()
	pid := l.PID()
	reporting.Go(func() {
		var raised server.Pulse
		for wait.For(waiting, reportEvery) == nil {
			if st.saved != nil && !st.sent.isZero() && time.Since(raised.At) > gapEvery {
				raised = s.raiseUnread(waiting, st, raised)
			}
			if blockers, _ := server.Blockers(waiting, s.db, pid); blockers != "" { // the link reports an outage
				s.opts.OnError(fmt.Errorf("the slot %s cannot be made until the open transaction of %s has ended", name, blockers))
			}
		}
	})
	return l.CreateSlot(ctx, name, st.saved == nil)
}

// raiseUnread raises a gap for the changes that pass while there is no slot, if anything has been
// committed since the pulse of the last such gap. It returns that pulse, or a new one.
func (s *Source) raiseUnread(ctx context.Context, st *stream, last server.Pulse) server.Pulse {
	pulse, err := server.ReadPulse(ctx, s.db)
	if err != nil || pulse.Snapshot == last.Snapshot {
		return last
	}
	gap := sources.Gap{Kind: sources.GapHistory, Reason: "the slot " + s.opts.Slot + " is lost, and no change can be read until a new one has been made"}
	_ = st.emit(sources.Batch{Gaps: []sources.Gap{gap}}) // the session's first batch would fail in the same way
	return pulse
}

// Retention implements sources.Rewinder. A slot keeps nothing from before its position.
func (s *Source) Retention(ctx context.Context, p sources.Position, _ time.Time) (r sources.Retention, err error) {
	at, err := decode(p)
	if err != nil {
		return r, err
	}
	pulse, err := server.ReadPulse(ctx, s.db)
	if err != nil {
		return r, err
	}
	slot, err := server.ReadSlot(ctx, s.db, cmp.Or(at.Slot, s.opts.Slot))
	r.Held = &slot.Held
	r.Lost = at.brokenBy(pulse, at.Timeline)
	switch {
	case r.Lost != "":
	case slot.Foreign:
		r.Lost = "the slot " + slot.Name + " belongs to another database"
	case !slot.Exists:
		r.Lost = "the slot " + slot.Name + " has been dropped"
	case slot.Lost:
		r.Lost = "the server has removed log that the slot " + slot.Name + " needs"
	case slot.Reader == 0 && slot.Confirmed > at.LSN: // a reader may have stored a later position by now
		r.Lost = passed(slot.Name)
	}
	return r, err
}

func passed(slot string) string {
	return "the slot " + slot + " is past the position: it was dropped, invalidated or advanced, or the position is an old one"
}

// whyPassed returns the reason of the gap when a stream finds its slot past its position.
func (s *Source) whyPassed(st *stream) string {
	if st.saved != nil && s.overflowed.Swap(false) {
		return "the slot held more than max_held, and was dropped to spare the server's disk"
	}
	return passed(s.opts.Slot)
}

// Release implements sources.Holder.
func (s *Source) Release(ctx context.Context) error { return server.DropSlot(ctx, s.db, s.opts.Slot) }

// ReleaseFormer implements sources.Holder.
func (s *Source) ReleaseFormer(ctx context.Context, p sources.Position) error {
	at, _ := decode(p) // that of another kind of source has no slot
	if at.Slot == "" || at.Slot == s.opts.Slot {
		return nil
	}
	pulse, err := server.ReadPulse(ctx, s.db)
	if err != nil || pulse.System != at.System {
		return err
	}
	return server.DropSlot(ctx, s.db, at.Slot)
}
